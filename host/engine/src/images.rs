//! The workspace's images that a call attaches. The host reads them, so it applies the jail's rules itself.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bridge_base::failure::{AtPath, Result, denied, invalid};
use bridge_base::tree::Tree;
use bridge_base::{files, paths, text};
use bridge_config::Agent;
use bridge_policy::Policy;
use bridge_policy::hidden::HiddenFiles;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// The most that every provider takes.
const LARGEST: u64 = 5 << 20;
const MOST_BYTES: usize = 20 << 20;

pub struct Image {
    format: &'static str,
    bytes: Vec<u8>,
}

fn format_of(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("webp"),
        _ => None,
    }
}

pub fn check_count(count: usize, agent: &Agent) -> Result<()> {
    match (agent.adapter.manifest.images.map_or(0, |images| images.most), agent.name()) {
        (most, _) if count <= most => Ok(()),
        (0, name) => Err(invalid(format!("{name} cannot take images; leave out `images`, or pick another agent."))),
        (most, name) => Err(invalid(format!("`images` has {count} files, and {name} takes at most {most}."))),
    }
}

/// `root` is the operator's workspace, at or above the run's.
pub fn read(names: &[String], workspace: &Path, root: &Path, agent: &Agent, policy: &Policy) -> Result<Vec<Image>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let (tree, hidden) =
        (Tree::open(workspace).storing(workspace)?, HiddenFiles::of_workspace(policy, root, &agent.settings.grants));
    let read = |name: &String| {
        let (shown, named) = (text::one_line(name, 200), workspace.join(name));
        let real = paths::resolve(&named);
        let Ok(inside) = real.strip_prefix(workspace) else {
            return Err(denied(format!("The image {shown} is outside the workspace; copy it in first.")));
        };
        if paths::inside_any(&real, &policy.jail.unreadable)
            || [&named, &real].iter().any(|it| hidden.judge_path(it).is_some())
        {
            return Err(denied(format!("The image {shown} is hidden from agents; leave it out.")));
        }
        let bytes = tree.read(inside).and_then(|file| files::read_at_most(file, LARGEST)).map_err(|cause| {
            invalid(format!("Cannot read the image {shown} ({cause}); name a file of at most 5 MiB in the workspace."))
        })?;
        let unknown = || invalid(format!("{shown} is not a PNG, JPEG, GIF or WebP image; convert it first."));
        Ok(Image { format: format_of(&bytes).ok_or_else(unknown)?, bytes })
    };
    let images = names.iter().map(read).collect::<Result<Vec<_>>>()?;
    if images.iter().map(|image| image.bytes.len()).sum::<usize>() > MOST_BYTES {
        return Err(invalid("The images have more than 20 MiB together; attach fewer."));
    }
    Ok(images)
}

impl Image {
    pub fn for_adapter(&self, inline: bool) -> Value {
        json!({"type": format!("image/{}", self.format), "data": inline.then(|| BASE64_STANDARD.encode(&self.bytes))})
    }

    /// The CLI gets a copy, so that the file which was checked is the one that is sent.
    pub fn copy_to(&self, tmp: &Path, number: usize) -> Result<PathBuf> {
        let file = tmp.join(format!("image-{number}.{}", self.format));
        files::replace(&file, &self.bytes).storing(tmp).map(|()| file)
    }
}
