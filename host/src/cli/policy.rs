//! `bridge-host policy`: everything that a run could reach here, and why. It changes nothing.

use super::Verdict;
use super::output::{self, heading, row, say};
use crate::failure::Result;
use crate::policy::{NetworkMode, Reach, Subject, Tier, workspace};
use crate::run::Agent;
use crate::settings::Settings;
use crate::text::{listed, name_of};
use serde_json::{Map, json};

#[derive(clap::Args)]
pub struct Arguments {
    /// A built-in adapter's name, or a signed .wasm file
    name: String,
    /// [default: the adapter's]
    #[arg(long)]
    tier: Option<Tier>,
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<Verdict> {
    let agent = Agent::find(&arguments.name, settings)?;
    let manifest = &agent.adapter.manifest;
    let tier = Tier::choose(arguments.tier, &Map::new(), manifest, settings)?;
    let workspace = workspace::of(&agent.settings, settings)?;
    let found = agent.program(Some(&workspace), settings);
    let program = found.clone().unwrap_or_default();
    let (confined, tmp) = (tier.confined(settings)?, settings.state.join("tmp/RUN"));
    let grants = &agent.settings.grants;
    let subject = Subject {
        manifest: Some(manifest),
        program: &program,
        grants,
        workspace: Some(&workspace),
        also_read: &[],
        tier,
        confined,
        tmp: &tmp,
    };
    let reach = Reach::of(subject, settings)?;

    let network = if confined { settings.network } else { NetworkMode::Open };
    let from_manifest = reach.hosts.manifest.iter().map(|host| (host, "the manifest; public addresses only"));
    let from_operator = reach
        .hosts
        .operator
        .iter()
        .map(|host| (host, if grants.hosts.contains(host) { "--allow-host" } else { "a base URL variable" }));
    let hosts = from_manifest
        .chain(from_operator)
        .filter(|(host, _)| network == NetworkMode::Allowlist && reach.hosts.within_ceilings(host));
    let hosts: Vec<_> = hosts.collect();
    let mut protected = reach.read_only();
    protected.extend(reach.protected.sign_ins.keys().cloned());
    let upstream = settings.upstream.as_ref().map(|upstream| format!("{upstream:?}"));
    let policies: Vec<_> = settings.admin.iter().map(|policy| policy.file.display().to_string()).collect();
    let variables: Vec<_> = reach.env.values.keys().collect();

    if arguments.json {
        output::json(&json!({
            "adapter": manifest.name, "digest": agent.adapter.digest, "program": found.ok().map(|it| it.path),
            "workspace": workspace, "tier": tier, "ceiling": settings.ceiling(), "confined": confined,
            "administrator_policies": policies, "paths": reach.grants, "tmp": tmp, "protected": protected,
            "network": network, "upstream_proxy": upstream, "variables": variables,
            "hosts": hosts.iter().map(|(host, why)| json!({"host": host, "why": why})).collect::<Vec<_>>(),
        }));
        return Ok(Verdict::Passed);
    }
    output::table(&[
        row!["adapter", format!("{} {}, {}", manifest.name, manifest.version, agent.adapter.voucher)],
        row!["program", found.map_or_else(|failure| failure.message, |it| it.path.display().to_string())],
        row!["workspace", workspace.display()],
        row!["tier", format!("{tier} (the ceiling is {})", settings.ceiling())],
        row!["network", name_of(network)],
        row!["upstream proxy", listed(upstream)],
        row!["administrator's policy", listed(policies)],
    ]);
    if confined {
        heading("Files (all else is denied)");
        let mut rows: Vec<_> = reach
            .grants
            .iter()
            .map(|it| row![format!("  {}", name_of(it.access)), it.path.display(), it.why])
            .collect();
        rows.push(row!["  write", tmp.display(), "the run's own TMPDIR"]);
        output::table(&rows);
        heading("Protected, because they run code later");
        protected.iter().for_each(|path| say(format!("  {}", path.display())));
        heading("Hosts");
        output::table(&hosts.iter().map(|(host, why)| row![format!("  {host}"), why]).collect::<Vec<_>>());
    } else {
        heading("This run is NOT confined: it reaches every file, process and host that you can.");
    }
    heading("Variables (values are not shown)");
    say(format!("  {}", listed(variables)));
    Ok(Verdict::Passed)
}
