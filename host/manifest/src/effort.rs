//! One scale for how hard a model thinks. An adapter takes part by having a string option of this name.

use crate::Manifest;
use crate::parameter::{Parameter, Type};

pub const NAME: &str = "effort";
pub const SCALE: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

pub fn option(manifest: &Manifest) -> Option<&Parameter> {
    manifest.options.get(NAME).filter(|option| option.kind == Type::String)
}

/// The option's value that is nearest to `wanted` on the scale, and the higher of two. None if either is not on it.
pub fn nearest(option: &Parameter, wanted: &str) -> Option<&'static str> {
    let wanted = SCALE.iter().position(|step| *step == wanted)?;
    let offered = SCALE.into_iter().enumerate().filter(|(_, step)| option.values.iter().any(|value| value == step));
    offered.rev().min_by_key(|(at, _)| at.abs_diff(wanted)).map(|(_, step)| step)
}
