//! bridge-host hands work to coding CLIs. This binary only translates: `cli` and `mcp` turn requests into calls on the engine.

mod authoring;
mod cli;
mod desktop;
mod mcp;
mod review;
mod setup;
mod terminal;

use bridge_base::Env;
use std::process::ExitCode;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|role| role == bridge_exec::WARDEN) {
        bridge_confine::warden_main();
    }
    cli::main(&capture_env())
}

#[allow(clippy::disallowed_methods, reason = "this is the one place that reads them")]
fn capture_env() -> Env {
    // A current folder that has been removed is no workspace, and nor is the root.
    Env::new(
        std::env::vars_os().collect(),
        std::env::current_dir().unwrap_or_else(|_| "/".into()),
        std::env::home_dir(),
    )
}
