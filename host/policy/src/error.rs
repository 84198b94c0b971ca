//! Each reason for which policy refuses.

use bridge_base::failure::{Failure, Kind};
use bridge_manifest::Tier;
use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("The administrator's policy {} does not allow {what}; do without, or ask for a change.", .policy.display())]
    Forbidden { policy: PathBuf, what: String },

    #[error("`{option}: {value}` picks {selected} but the call also picks {other}; give one.")]
    TwoTiers { option: String, value: String, selected: Tier, other: Tier },
    #[error("`{option}: {value}` needs the tier {needed}; pick that tier or leave it out.")]
    OptionNeedsTier { option: String, value: String, needed: Tier },
    #[error(
        "The tier {tier} is above this server's ceiling, {ceiling}; pick a lower one, or have the operator \
         start bridge-host with --max-tier {tier}."
    )]
    AboveCeiling { tier: Tier, ceiling: Tier },
    #[error(
        "This machine offers no sandbox, so nothing runs; enable Landlock (Linux 5.13 or newer), \
         or accept unconfined runs with --allow-unconfined."
    )]
    NoSandbox,
    #[error(
        "The write gate cannot run here, since another seccomp listener is in place, as under WSL 2 and in some \
         containers; use `isolate` (`--isolate`) to work in a private copy, then apply its patch."
    )]
    NoGate,
    #[error(
        "Only the write gate could protect {} from {cli}, and it does not run here; give the CLI a private folder \
         in its manifest, or drop the grant.", .path.display()
    )]
    NeedsGate { path: PathBuf, cli: String },

    #[error(
        "Only the broker can hide files by pattern (--deny-read), and it does not run here; use `isolate` (`--isolate`) \
         to work in a private copy without them."
    )]
    CannotHide,
    #[error("`{0}` is no pattern for --deny-read; write one as in a .gitignore, from the top of the workspace.")]
    BadPattern(String),

    #[error("The workspace {} cannot be opened ({cause}); create it or correct {setting}.", .folder.display())]
    NoWorkspace { folder: PathBuf, cause: io::Error, setting: String },
    #[error("The workspace {} {objection}; name a project's folder with {setting}.", .folder.display())]
    UnfitWorkspace { folder: PathBuf, objection: String, setting: String },
    #[error("The workspace {} now leads to {}; restart bridge-host if that is meant.", .folder.display(), .real.display())]
    WorkspaceMoved { folder: PathBuf, real: PathBuf },
    #[error("The folder {asked} cannot be opened ({cause}); name one that exists.")]
    NoSuchFolder { asked: String, cause: io::Error },
    #[error("{asked} is outside this server's workspaces ({roots}); the operator can add it with --workspace.")]
    OutsideWorkspaces { asked: String, roots: String },
    #[error("The folder {asked} leads out of the workspace {}; name one beneath it.", .root.display())]
    FolderLeadsOut { asked: String, root: PathBuf },
    #[error("The folder {} is protected, so no run may write there; name another, or use the tier read-only.", .0.display())]
    ProtectedFolder(PathBuf),
    #[error("Cannot tell which programs git would run, since {} does not parse ({cause}); correct it.", .config.display())]
    GitConfig { config: PathBuf, cause: String },
    #[error(
        "Cannot tell where the links in the protected folder {} lead, since it cannot be listed ({cause}); \
         make it readable.", .folder.display()
    )]
    Unlisted { folder: PathBuf, cause: String },

    #[error("Cannot look for secrets in {} ({cause}); let its owner list it.", .folder.display())]
    NotListed { folder: PathBuf, cause: io::Error },
    #[error("{flag} {} does not exist; create it or correct the path.", .path.display())]
    GrantMissing { flag: &'static str, path: PathBuf },
    #[error("{flag} {} reaches bridge-host's own {}; name a narrower path.", .path.display(), .own.display())]
    GrantReachesHost { flag: &'static str, path: PathBuf, own: PathBuf },
    #[error("{flag} {} goes through a link that agents can change; name its real path.", .path.display())]
    GrantThroughLink { flag: &'static str, path: PathBuf },
    #[error("--allow-socket {} is a folder; name the socket itself.", .0.display())]
    SocketIsFolder(PathBuf),
    #[error("--pass-env takes a variable's bare name, which `{0}…` is not; export the value instead.")]
    NotAVariable(String),

    #[error("The provider that the CLI is set up with{source_name} needs what this run may not have. {why}")]
    NotCarried { source_name: String, why: String },
    #[error("{} {objection}; allow it with --allow-read {}.", .path.display(), .path.display())]
    KeptOut { path: PathBuf, objection: String },
    #[error("{cli} cannot run here as it is set up: {why}")]
    SetUp { cli: String, why: String },

    #[error("{what}; install it{how} or set {variable} to its path.")]
    CliMissing { what: String, how: String, variable: String },
    #[error("`{program}` can run anything, so an adapter may not name it; set {variable} if you mean it.")]
    Launcher { program: String, variable: String },
    #[error("{} needs `{interpreter}`, which is not on PATH; install it.", .program.display())]
    NoInterpreter { program: PathBuf, interpreter: String },
    #[error("{} is not executable; run `chmod +x` on it.", .0.display())]
    NotExecutable(PathBuf),

    #[error(
        "The CLI's writable folder {} holds the workspace, so the run would not be read-only; keep the two apart.",
        .0.display()
    )]
    FolderHoldsWorkspace(PathBuf),
    #[error("The CLI's folder {} goes through a link that agents can change; name its real path.", .0.display())]
    FolderThroughLink(PathBuf),
    #[error("The CLI's folder {} {objection}; give the CLI a folder of its own.", .folder.display())]
    UnfitFolder { folder: PathBuf, objection: String },
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use Error::*;
        let kind = match error {
            TwoTiers { .. }
            | BadPattern(_)
            | NoWorkspace { .. }
            | NoSuchFolder { .. }
            | GrantMissing { .. }
            | SocketIsFolder(_)
            | NotAVariable(_) => Kind::InvalidInput,
            CliMissing { .. } | NoInterpreter { .. } | NotExecutable(_) => Kind::CliMissing,
            _ => Kind::Denied,
        };
        kind.because(error)
    }
}

impl From<crate::BadGrants> for Failure {
    fn from(error: crate::BadGrants) -> Self {
        Kind::InvalidInput.because(error)
    }
}
