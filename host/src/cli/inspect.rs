//! `bridge-host adapter inspect`: an adapter's whole reach, read from its file.
//!
//! A reviewer looks before trusting, so this also shows a file that would be refused, and says why.

use super::Verdict;
use super::output::{self, heading, row, say};
use bridge_adapter::{Contents, LoadError, Source, read_contents};
use bridge_base::failure::{Kind, Result};
use bridge_base::text::listed;
use bridge_config::Settings;
use bridge_manifest::parameter::Parameter;
use bridge_manifest::{Argument, Folder, Manifest};
use bridge_policy::{OffLimits, vet_manifest};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
struct Inspection<'a> {
    digest: &'a str,
    signer: Option<&'a String>,
    /// Why the adapter would not load.
    refused: Option<&'a String>,
    imports: &'a [String],
    manifest: &'a Manifest,
}

pub fn run(name: &str, settings: &Settings, as_json: bool) -> Result<Verdict> {
    let source = Source::read(name, settings.limits.adapter_file_bytes).map_err(|error| error.about(name))?;
    let Contents { manifest, imports } =
        read_contents(&source.bytes).map_err(|error| Kind::Denied.because(error.about(name)))?;
    let vetted = vet_manifest(&manifest, &OffLimits::new(&settings.host.policy.places)).map_err(LoadError::Manifest);
    let signer = vetted.and_then(|()| source.verify(&settings.catalog.trust));
    let signer = signer.map(|trusted_by| trusted_by.to_string()).map_err(|error| error.to_string());
    if as_json {
        let (signer, refused) = (signer.as_ref().ok(), signer.as_ref().err());
        output::json(&Inspection { digest: &source.digest, signer, refused, imports: &imports, manifest: &manifest });
        return Ok(Verdict::Passed);
    }
    let mut rows = vec![
        row![
            "adapter",
            format!(
                "{} {} ({}), contract {}",
                manifest.name, manifest.version, manifest.description, manifest.contract
            )
        ],
        row!["digest", source.digest],
        row!["signer", signer.unwrap_or_else(|why| format!("WOULD BE REFUSED: {why}"))],
        row!["imports", listed(imports)],
    ];
    rows.extend(manifest.caveat.as_ref().map(|caveat| row!["caveat", caveat]));
    rows.extend(summary(&manifest));
    output::table(&rows);

    heading("Arguments");
    output::table(&manifest.arguments.iter().map(argument).collect::<Vec<_>>());
    parameters("Options", &manifest.options);
    parameters("Settings", &manifest.settings);
    for (name, it) in &manifest.folders {
        heading(&format!("Folder {name}: {}", it.path));
        output::table(&folder(it));
    }
    if !manifest.setup.is_empty() {
        heading("What it takes from the CLI's own set-up");
        say(toml::to_string(&manifest.setup).unwrap_or_else(|cause| cause.to_string()).trim_end());
    }
    Ok(Verdict::Passed)
}

fn summary(manifest: &Manifest) -> Vec<[String; 2]> {
    let mut rows = vec![
        row!["program", manifest.program],
        row!["default tier", manifest.default_tier],
        row!["session", manifest.session.style.to_string()],
        row!["hosts", listed(manifest.hosts.iter().chain(&manifest.side_hosts))],
        row!["variables passed", listed(&manifest.env.pass)],
        row!["variables set", listed(&manifest.env.set)],
        row!["keyring", if manifest.keyring { "yes, on macOS" } else { "no" }],
        row!["protects", listed(&manifest.workspace_protected)],
        row!["doctor starts it with", manifest.version_arguments.join(" ")],
    ];
    if manifest.folders.values().any(|folder| folder.unpacked) {
        rows.push(row!["unpacked with", manifest.unpack_arguments.join(" ")]);
    }
    rows
}

fn argument(argument: &Argument) -> [String; 2] {
    let values: Vec<_> = argument.then.iter().map(ToString::to_string).collect();
    let conditions = [
        argument.tier.map(|tier| format!("from {tier} up")),
        argument.confined.then(|| "only when confined".into()),
        argument.option.as_ref().map(|option| format!("only with {option}")),
    ];
    row![
        format!("  {} {}", argument.word, values.join(" | ")),
        conditions.into_iter().flatten().collect::<Vec<_>>().join(", ")
    ]
}

fn parameters(title: &str, parameters: &BTreeMap<String, Parameter>) {
    if !parameters.is_empty() {
        heading(title);
    }
    for (name, it) in parameters {
        let kind = if it.values.is_empty() { it.kind.to_string() } else { it.values.join(" | ") };
        let default = it.default.as_ref().map(|default| format!(", default {default}")).unwrap_or_default();
        say(format!("  {name} ({kind}{default}): {}", it.description));
        it.selects.iter().for_each(|(value, tier)| say(format!("    {value} picks {tier}")));
        it.needs.iter().for_each(|(value, tier)| say(format!("    {value} needs {tier}")));
    }
}

fn folder(folder: &Folder) -> Vec<[String; 2]> {
    let moved =
        folder.moved_by.iter().map(|name| format!("${name}/{}", folder.moved_suffix.as_deref().unwrap_or_default()));
    let crossing = folder.private.clone().unwrap_or_default();
    let extracts = crossing
        .extracts
        .iter()
        .map(|(name, it)| format!("{} of {}", it.keys.join(" and "), it.unmoved.as_ref().unwrap_or(name)));
    let rows = crossing.database.iter().map(|it| format!("its rows in {}", it.file));
    let lists: [(&str, Vec<String>); 11] = [
        (
            "reads",
            if folder.private.is_some() {
                crossing.config.iter().chain(&crossing.caches).cloned().chain(extracts).collect()
            } else {
                vec!["all of it".into()]
            },
        ),
        ("reads and refreshes", crossing.sign_in.clone()),
        ("locks", crossing.locks.clone()),
        ("saves its own session", crossing.sessions.iter().cloned().chain(rows).collect()),
        ("on macOS", Vec::from_iter(folder.macos.clone())),
        ("or at", moved.collect()),
        ("writes", [&folder.write[..], &folder.create].concat()),
        ("protected", folder.protected.clone()),
        ("read-only", folder.read_only.clone()),
        ("may gain no command", folder.command_prefix.keys().cloned().collect()),
        ("unpacks", Vec::from_iter(folder.unpacked.then(|| "all of it is writable while it does".into()))),
    ];
    lists
        .into_iter()
        .filter(|(_, list)| !list.is_empty())
        .map(|(what, list)| row![format!("  {what}"), list.join(", ")])
        .collect()
}
