//! `as-claude`.

use std::process::ExitCode;

/// None unless this process was started as `bridge-host as-claude`, or through a link named `claude`.
pub fn main() -> Option<ExitCode> {
    None
}
