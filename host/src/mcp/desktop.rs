//! The `workspace` and `desktop` tools.

use super::tool::Tool;
use crate::failure::Result;
use crate::run::Engine;

pub fn workspace_tools(_: &Engine) -> Result<Vec<Tool>> {
    Ok(Vec::new())
}

pub fn desktop_tools(_: &Engine) -> Result<Vec<Tool>> {
    Ok(Vec::new())
}
