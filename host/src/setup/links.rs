//! The commands `second-opinion` and `forum`, as links to the binary.

use super::{Machine, Plan, document};
use bridge_base::failure::AtPath;
use bridge_base::paths;

const NAMES: [&str; 2] = ["second-opinion", "forum"];

pub fn plan(machine: &Machine<'_>, plan: &mut Plan) {
    let (folder, mut made) = (machine.settings.host.home().join(".local/bin"), false);
    for name in NAMES {
        let (link, binary) = (folder.join(name), machine.binary.clone());
        let shown = machine.shown(&link);
        if paths::resolve(&link) == paths::resolve(&binary) {
            continue;
        }
        let ours = link.read_link().is_ok_and(|target| machine.record.links.get(&link) == Some(&target));
        if !ours && link.symlink_metadata().is_ok() {
            plan.notes.push(format!("{shown} is someone else's and stays; use `bridge-host {name}`, or remove it."));
            continue;
        }
        made = true;
        let folder = folder.clone();
        plan.step(vec![format!("Link {shown} to {}", machine.shown(&binary))], move |record| {
            record.make(&folder)?;
            if ours {
                document::remove(&link).storing(&link)?;
            }
            record.links.insert(link.clone(), binary.clone());
            record.save()?;
            std::os::unix::fs::symlink(&binary, &link).storing(&link)
        });
    }
    let path = machine.settings.host.env().get("PATH").unwrap_or_default();
    if made && !std::env::split_paths(&path).any(|known| paths::resolve(&known) == paths::resolve(&folder)) {
        plan.notes.push(format!("{} is not on your PATH; add it to use the links.", machine.shown(&folder)));
    }
}
