//! `bridge-host policy`: everything that a run could reach here, and why. It changes nothing.

use super::Verdict;
use super::output::{self, heading, row, say};
use bridge_base::failure::Result;
use bridge_base::text::listed;
use bridge_config::{Agent, Settings};
use bridge_exec::Host;
use bridge_manifest::Tier;
use bridge_policy::folders::Private;
use bridge_policy::{Cli, Grant, NetworkMode, Policy, Program, Reach, Request, Subject, Workplace};
use serde::Serialize;
use serde_json::Map;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// A built-in adapter's name, or a signed .wasm file
    name: String,
    /// [default: the adapter's]
    #[arg(long, value_parser = bridge_config::one_of::<Tier>())]
    tier: Option<Tier>,
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct PolicyReport<'a> {
    adapter: &'a str,
    digest: &'a str,
    program: Option<PathBuf>,
    workspace: &'a Path,
    tier: Tier,
    ceiling: Tier,
    confined: bool,
    administrator_policies: Vec<String>,
    policy_digest: &'a str,
    limits: bridge_confine::Limits,
    syslog: Vec<&'a PathBuf>,
    paths: &'a [Grant],
    tmp: &'a Path,
    cache: Option<&'a Path>,
    protected: Vec<PathBuf>,
    protected_at_any_depth: Vec<String>,
    except_in: Vec<String>,
    private_folders: Vec<PrivateFolder<'a>>,
    network: NetworkMode,
    upstream_proxy: Option<String>,
    variables: Vec<&'a String>,
    hosts: Vec<AllowedHost>,
    credentials: CredentialsReport,
    deny_read: Vec<&'a String>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct PrivateFolder<'a> {
    in_place_of: &'a Path,
    sign_in: Vec<&'a PathBuf>,
    sessions: &'a [String],
    database: Option<&'a String>,
}

impl<'a> From<&'a Private> for PrivateFolder<'a> {
    fn from(folder: &'a Private) -> Self {
        Self {
            in_place_of: &folder.users,
            sign_in: folder.sign_ins.iter().map(|(_, path)| path).collect(),
            sessions: &folder.crossing.sessions,
            database: folder.crossing.database.as_ref().map(|database| &database.file),
        }
    }
}

#[derive(Serialize)]
struct AllowedHost {
    host: String,
    why: &'static str,
}

/// Where a CLI's credentials are while it runs, each by the variable or the file that the user keeps it in.
#[derive(Serialize)]
pub struct CredentialsReport {
    outside: BTreeSet<String>,
    inside: Vec<String>,
}

impl CredentialsReport {
    pub fn of(reach: &Reach) -> Self {
        let credentials = reach.credentials();
        let inside =
            if reach.is_confined() { credentials.inside.clone() } else { vec!["all, since there is no jail".into()] };
        Self { outside: credentials.held.iter().map(|it| it.name.clone()).collect(), inside }
    }
}

impl std::fmt::Display for CredentialsReport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let outside = (!self.outside.is_empty()).then(|| format!("outside the jail: {}", listed(&self.outside)));
        let inside = (!self.inside.is_empty()).then(|| format!("INSIDE the jail: {}", listed(&self.inside)));
        let parts = Vec::from_iter(outside.into_iter().chain(inside));
        f.write_str(&if parts.is_empty() { "none found".into() } else { parts.join("; ") })
    }
}

/// What a run would get, with `RUN` for its id.
pub fn reach_of(agent: &Agent, program: &Program, (workspace, tier): (&Path, Tier), host: &Host) -> Result<Reach> {
    let cli = Cli { adapter: &agent.adapter, grants: &agent.settings.grants, folders: &host.state.join("tmp/RUN.cli") };
    let place = Workplace { folder: workspace, root: workspace, copy: None, tier };
    let subject = Subject::Run { cli, place, call: Default::default() };
    Ok(host.policy.authorize(Request { subject, program, tmp: &bridge_exec::tmp::short_root().join("RUN") })?)
}

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<Verdict> {
    let agent = Agent::find(&arguments.name, settings)?;
    let manifest = &agent.adapter.manifest;
    let tier = settings.host.policy.ceiling.choose(arguments.tier, manifest.default_tier, &Map::new(), manifest)?;
    let workspace = agent.workspace(&settings.host.policy)?;
    let found = agent.program(Some(&workspace), &settings.host.policy);
    let program = found.clone().unwrap_or_default();
    let reach = reach_of(&agent, &program, (&workspace, tier), &settings.host)?;
    let tmp = reach.tmp();
    let confined = reach.is_confined();
    let network = if confined { settings.host.policy.jail.network } else { NetworkMode::Open };
    let from_manifest = reach
        .hosts()
        .manifest
        .iter()
        .chain(&reach.hosts().side)
        .map(|host| (host, "the manifest; public addresses only"));
    let from_operator = reach.hosts().operator.iter().map(|host| (host, "--allow-host"));
    let from_setup =
        reach.hosts().providers.iter().map(|host| (host, "a base URL in a variable or in the CLI's config"));
    let hosts = from_manifest
        .chain(from_operator)
        .chain(from_setup)
        .filter(|(host, _)| network == NetworkMode::Allowlist && reach.hosts().within_ceilings(host));
    let hosts: Vec<_> = hosts.map(|(host, why)| AllowedHost { host: host.to_string(), why }).collect();
    let mut protected = reach.protected().listed();
    protected.extend(reach.protected().sign_ins.keys().cloned());
    let names = reach.protected().listed_names();
    let upstream = settings.host.upstream.as_ref().map(|upstream| format!("{upstream:?}"));
    let policies: Vec<_> =
        settings.host.policy.ceiling.admin.iter().map(|policy| policy.file.display().to_string()).collect();
    let Policy { jail, ceiling, .. } = &settings.host.policy;
    let deny_read = Vec::from_iter(ceiling.admin.iter().flat_map(|it| &it.deny_read).chain(&jail.deny_read));
    let variables: Vec<_> = reach.variables().keys().collect();

    let policy_digest = &settings.host.policy.digest(&agent.settings.grants, &workspace);
    let (limits, syslog) =
        (settings.host.policy.limits(), Vec::from_iter(settings.host.syslog.iter().map(|it| &it.socket)));

    if arguments.json {
        output::json(&PolicyReport {
            adapter: &manifest.name,
            digest: &agent.adapter.digest,
            program: found.ok().map(|it| it.path),
            workspace: &workspace,
            tier,
            ceiling: settings.host.policy.ceiling.tier(),
            confined,
            administrator_policies: policies,
            policy_digest,
            limits,
            syslog,
            paths: reach.grants(),
            tmp,
            cache: reach.cache(),
            protected,
            protected_at_any_depth: names.patterns,
            except_in: names.except_in,
            private_folders: reach.private_folders().iter().map(Into::into).collect(),
            network,
            upstream_proxy: upstream,
            variables,
            hosts,
            credentials: CredentialsReport::of(&reach),
            deny_read,
            warnings: reach.warnings(),
        });
        return Ok(Verdict::Passed);
    }
    output::table(&[
        row!["adapter", format!("{} {}, {}", manifest.name, manifest.version, agent.adapter.trusted_by)],
        row!["program", found.map_or_else(|failure| failure.message, |it| it.path.display().to_string())],
        row!["workspace", workspace.display()],
        row!["tier", format!("{tier} (the ceiling is {})", settings.host.policy.ceiling.tier())],
        row!["network", network.to_string()],
        row!["credentials", CredentialsReport::of(&reach)],
        row!["upstream proxy", listed(upstream)],
        row!["administrator's policy", listed(policies)],
        row!["policy digest", policy_digest],
        row![
            "limits",
            format!(
                "{} bytes of memory, {} processes, {} bytes in TMPDIR",
                limits.memory_bytes, limits.processes, limits.tmp_bytes
            )
        ],
        row!["syslog", listed(syslog.iter().map(|socket| socket.display()))],
    ]);
    if confined {
        heading("Files (all else is denied)");
        let mut rows: Vec<_> = reach
            .grants()
            .iter()
            .map(|it| row![format!("  {}", it.access.to_string()), it.path.display(), it.why])
            .collect();
        rows.push(row!["  write", tmp.display(), "the run's own TMPDIR"]);
        rows.extend(
            reach.cache().map(|cache| row!["  write", cache.display(), "the caches that are kept for this workspace"]),
        );
        output::table(&rows);
        heading("Protected, because they run code later");
        protected.iter().for_each(|path| say(format!("  {}", path.display())));
        if !names.patterns.is_empty() {
            heading("Protected in any folder of the workspace");
            say(format!("  {}\n  except in: {}", listed(&names.patterns), listed(&names.except_in)));
        }
        for it in reach.private_folders() {
            heading(&format!("Shared with {}, beside the config above", it.users.display()));
            let sessions = it.crossing.sessions.iter().chain(it.crossing.database.iter().map(|it| &it.file));
            output::table(&[
                row!["  sign-in", listed(it.sign_ins.iter().chain(&it.extracts).map(|(name, _)| name))],
                row!["  the run's own session", listed(sessions)],
            ]);
        }
        heading("Hidden in the workspace");
        say("  untracked files that look like secrets, such as .env and private keys");
        deny_read.iter().for_each(|pattern| say(format!("  {pattern}")));
        heading("Hosts");
        output::table(&hosts.iter().map(|it| row![format!("  {}", it.host), it.why]).collect::<Vec<_>>());
    } else {
        heading("This run is NOT confined: it reaches every file, process and host that you can.");
    }
    heading("Variables (values are not shown)");
    say(format!("  {}", listed(variables)));
    reach.warnings().iter().for_each(|warning| say(format!("\nwarning: {warning}")));
    Ok(Verdict::Passed)
}
