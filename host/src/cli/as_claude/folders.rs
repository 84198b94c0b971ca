//! `--add-dir`. The caller names a folder, and the operator's roots decide whether it can be read.

use crate::cli::output::note;
use bridge_base::paths::{self, Trail};
use bridge_config::{Agent, Settings};
use bridge_manifest::Tier;
use bridge_policy::{Grants, OffLimits};
use std::path::{Path, PathBuf};

const ROOTS: &str = "BRIDGE_HOST_ADD_DIR_ROOTS";
/// Paperclip's skills are links at `.claude/skills/NAME`.
const SKILLS: &str = ".claude/skills";

/// Adds to the agent's grants, and returns the folders that it can read. One that it cannot does not stop the run.
pub fn admit<'a>(
    asked: impl Iterator<Item = &'a str>,
    agent: &mut Agent,
    workspace: &Path,
    tier: Tier,
    settings: &Settings,
) -> Vec<PathBuf> {
    let real = |path: &Path| paths::resolve(&settings.host.typed(path));
    let listed = settings.host.env().get(ROOTS).unwrap_or_default();
    let roots = std::env::split_paths(&listed).filter(|root| root.is_absolute() || root.starts_with("~"));
    let roots: Vec<_> = roots.map(|root| real(&root)).collect();
    let grants = &mut agent.settings.grants;
    let written: Vec<_> = grants.write.iter().map(|it| real(it)).chain([workspace.into()]).collect();
    let open: Vec<_> = grants.read.iter().map(|it| real(it)).chain(written.clone()).collect();
    let written = [written, settings.host.policy.places.written()].concat();

    let mut admit = |path: &Path| {
        let objection = if !path.exists() {
            Some("it does not exist".into())
        } else if tier == Tier::FullAccess || paths::inside_any(path, &open) {
            return true;
        } else if !paths::inside_any(path, &roots) {
            Some(format!("it is in no folder of {ROOTS}"))
        } else {
            let wanted = Grants { read: vec![path.into()], ..Grants::default() };
            let refused =
                OffLimits::new(&settings.host.policy.places).against_reading(path).map(|why| format!("it {why}"));
            refused.or_else(|| settings.host.policy.check_grants(&wanted).err().map(|failure| failure.to_string()))
        };
        match &objection {
            Some(why) => note(format!("bridge-host: {} of --add-dir stays closed: {why}", path.display())),
            None => grants.read.push(path.into()),
        }
        objection.is_none()
    };
    let mut admitted = Vec::new();
    for named in asked {
        let Trail { links, end: folder, .. } = Trail::of(&settings.host.typed(named.as_ref()));
        if links.iter().any(|link| paths::inside_any(link, &written)) {
            note(format!(
                "bridge-host: {named} of --add-dir stays closed: it goes through a link that agents can change"
            ));
            continue;
        }
        if !admit(&folder) || folder == workspace {
            continue;
        }
        // Links in the workspace are an agent's, and open nothing.
        if !paths::inside_any(&folder, &written) {
            let skills = bridge_base::files::entries(&folder.join(SKILLS)).unwrap_or_else(|cause| {
                note(format!("bridge-host: the skills in {} of --add-dir stay closed: {cause}", folder.display()));
                Vec::new()
            });
            let skills = skills.iter().map(|entry| real(&entry.path()));
            skills.filter(|skill| !skill.starts_with(&folder)).for_each(|skill| _ = admit(&skill));
        }
        admitted.push(folder);
    }
    admitted
}
