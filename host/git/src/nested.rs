//! Repositories inside a work tree. git would normally record only their commit and none of their files.

use super::git::{self, Git, is_folder_entry};
use bridge_base::failure::Result;
use std::path::PathBuf;

const DEEPEST: usize = 8;

/// Makes the next `add --all` enter nested repositories. git enters any folder that has an entry in the index, so each
/// gets a dummy entry, which `add` then drops.
pub fn open(git: &Git) -> Result<()> {
    for _ in 0..DEEPEST {
        let mut nested = git.list(&["ls-files", "-z", "--full-name", "--others", "--exclude-standard"])?;
        nested.retain(|path| is_folder_entry(path));
        if nested.is_empty() {
            break;
        }
        let empty = git.text(&["hash-object", "--stdin"])?;
        let entry = |folder: &PathBuf| {
            let path = folder.join(uuid::Uuid::new_v4().to_string());
            [format!("100644 {empty}\t").into_bytes(), git::nul_separated([&path])].concat()
        };
        git.run(&["update-index", "-z", "--index-info"], &nested.iter().flat_map(entry).collect::<Vec<_>>())?;
    }
    Ok(())
}
