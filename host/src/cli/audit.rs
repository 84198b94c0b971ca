//! `bridge-host audit`.

use super::Verdict;
use super::output::{self, row, say};
use bridge_base::failure::{Kind, OrFail, Result};
use bridge_config::Settings;
use serde::Serialize;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check that no audit line was changed, added, removed or reordered
    Verify {
        /// [default: the log folder]
        folder: Option<PathBuf>,
        #[arg(long)]
        json: bool,
    },
}

#[derive(Serialize)]
struct Verification<'a, Finding> {
    intact: bool,
    files: &'a [Finding],
}

pub fn run(Command::Verify { folder, json }: &Command, settings: &Settings) -> Result<Verdict> {
    let never_used =
        folder.is_none() && settings.host.log_dir == settings.host.state.join("logs") && !settings.host.state.exists();
    let folder = folder.as_ref().unwrap_or(&settings.host.log_dir);
    let findings = if never_used {
        Vec::new()
    } else {
        bridge_audit::verify(folder)
            .or_fail(Kind::InvalidInput, format_args!("Cannot read the log folder {}", folder.display()))?
    };
    let intact = findings.iter().all(|finding| finding.problem.is_none());
    if *json {
        output::json(&Verification { intact, files: &findings });
    } else if findings.is_empty() {
        say(format!("There are no audit logs in {}.", folder.display()));
    } else {
        let rows = findings.iter().map(|it| match (&it.problem, it.foreign_lines) {
            (Some(problem), _) => row![it.file, format!("BROKEN: {problem}")],
            (None, 0) => row![it.file, format!("ok, {} lines, head {}", it.lines, it.head)],
            (None, foreign) => row![
                it.file,
                format!("ok, {} lines ({foreign} not written by bridge-host), head {}", it.lines, it.head)
            ],
        });
        output::table(&rows.collect::<Vec<_>>());
    }
    Ok(intact.into())
}
