//! `bridge-host allow`: grants that are stored for one workspace.

use super::Verdict;
use super::output::{note, say};
use bridge_audit::Event;
use bridge_base::failure::{Result, denied, invalid};
use bridge_base::paths;
use bridge_config::Settings;
use bridge_manifest::hosts::HostPattern;
use bridge_policy::{Allowed, Error, Grants, env, tools};
use clap::builder::PossibleValuesParser;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// A host, *.suffix or loopback port; without a port, 443 and 80
    #[arg(id = "host", long, value_name = "HOST[:PORT]")]
    hosts: Vec<HostPattern>,
    /// The hosts of a package registry
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = PossibleValuesParser::new(tools::presets()))]
    preset: Vec<String>,
    /// A file or folder to read
    #[arg(id = "to_read", long = "read", value_name = "PATH")]
    read: Vec<PathBuf>,
    /// A file or folder to write
    #[arg(id = "to_write", long = "write", value_name = "PATH")]
    write: Vec<PathBuf>,
    /// A unix socket to connect to
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// A variable to pass on
    #[arg(id = "variable", long = "env", value_name = "NAME")]
    env: Vec<String>,
    /// Let agents commit
    #[arg(long)]
    commits: bool,
    /// Show this workspace's grants
    #[arg(long, conflicts_with_all = ["host", "preset", "to_read", "to_write", "socket", "variable", "commits", "revoke"])]
    list: bool,
    /// Take back the grants that are named, or with none named, all of this workspace's
    #[arg(long)]
    revoke: bool,
}

/// Each grant as the flags that make it.
fn lines(allowed: &Allowed) -> Vec<String> {
    let quoted = |grant: &Grants| shlex::try_join(grant.words().iter().map(String::as_str)).unwrap_or_default();
    allowed.grants.each().iter().map(quoted).chain(allowed.commits.then(|| "--commits".into())).collect()
}

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<Verdict> {
    let (host, policy) = (&settings.host, &settings.host.policy);
    if env::is_confined(host.env()) || env::depth(host.env()) > 0 {
        return Err(denied("An agent cannot use `allow`; ask the person to run this command in their own shell."));
    }
    if settings.workspaces.from_flag && settings.workspaces.named.len() > 1 {
        return Err(invalid("A grant is stored for one workspace; give --workspace once."));
    }
    let workspace = super::current_workspace(settings)?;
    let stored = policy.stored.workspaces.get(&workspace).cloned().unwrap_or_default();
    if arguments.list {
        list(&stored, &workspace, settings);
        return Ok(Verdict::Passed);
    }
    let named = arguments.named(settings, &workspace)?;
    let changed = match (arguments.revoke, named == Allowed::default()) {
        (false, true) => {
            return Err(invalid(
                "Say what to allow, with --host, --preset, --read or --write; or use --list or --revoke.",
            ));
        }
        (false, false) => policy.check_grants(&named.grants).map(|()| named).map_err(in_own_words)?,
        (true, true) => stored,
        (true, false) => match lines(&named)
            .iter()
            .find(|line| !lines(&stored).contains(line))
            .filter(|_| arguments.preset.is_empty())
        {
            Some(absent) => {
                return Err(invalid(format!(
                    "{} has no grant {absent}; `bridge-host allow --list` shows what it has.",
                    workspace.display()
                )));
            }
            None => named,
        },
    };
    host.log("allow").append(&Event::Allow {
        workspace: workspace.clone(),
        revoked: arguments.revoke,
        grants: lines(&changed),
    })?;
    policy.stored.change(&workspace, |allowed| {
        if arguments.revoke {
            let kept = std::mem::take(&mut allowed.grants).each();
            kept.iter().filter(|it| !changed.grants.each().contains(it)).for_each(|it| allowed.grants.add_new(it));
            allowed.commits &= !changed.commits;
        } else {
            allowed.grants.add_new(&changed.grants);
            allowed.commits |= changed.commits;
        }
    })?;
    let verb = if arguments.revoke { "Revoked" } else { "Allowed" };
    say(format!("{verb} for {}: {}.", workspace.display(), bridge_base::text::listed(lines(&changed))));
    Ok(Verdict::Passed)
}

fn list(stored: &Allowed, workspace: &Path, settings: &Settings) {
    lines(stored).iter().for_each(say);
    if *stored == Allowed::default() {
        note(format!("{} has no stored grant.", workspace.display()));
    }
    for error in stored.grants.each().iter().filter_map(|it| settings.host.policy.check_grants(it).err()) {
        note(format!("warning: Runs do without one of these. {}", in_own_words(error)));
    }
}

/// The policy's errors name the server's flags.
fn in_own_words(error: Error) -> bridge_base::failure::Failure {
    let failure = bridge_base::failure::Failure::from(error);
    let flags = [
        ("--allow-host", "--host"),
        ("--allow-read", "--read"),
        ("--allow-write", "--write"),
        ("--allow-socket", "--socket"),
        ("--pass-env", "--env"),
    ];
    failure
        .kind
        .because(flags.iter().fold(failure.message.clone(), |text, (theirs, ours)| text.replacen(theirs, ours, 1)))
}

impl Arguments {
    /// A path is stored as it leads now, so that no link can move the grant later.
    fn named(&self, settings: &Settings, workspace: &Path) -> Result<Allowed> {
        let written = [settings.host.policy.places.written(), vec![workspace.into()]].concat();
        let real = |flag, paths: &[PathBuf]| -> Result<Vec<_>> {
            let follow = |path: &PathBuf| match paths::Trail::of(&settings.host.typed(path)) {
                trail if !self.revoke && trail.links.iter().any(|link| paths::inside_any(link, &written)) => {
                    Err(Error::GrantThroughLink { flag, path: path.clone() }.into())
                }
                trail if trail.end.to_str().is_none() => {
                    Err(invalid(format!("{flag} {} is not UTF-8; name the folder around it.", path.display())))
                }
                trail => Ok(trail.end),
            };
            paths.iter().map(follow).collect()
        };
        let grants = Grants {
            hosts: self.hosts.iter().cloned().chain(self.preset.iter().flat_map(|name| tools::preset(name))).collect(),
            read: real("--read", &self.read)?,
            write: real("--write", &self.write)?,
            sockets: real("--socket", &self.socket)?,
            env: self.env.clone(),
        };
        Ok(Allowed { grants, commits: self.commits })
    }
}
