//! `bridge-host adapter new`, `build` and `test`: from nothing to a file that is ready to sign.

use super::Verdict;
use super::adapter::{packed, read, read_manifest, write_adapter};
use super::output::{self, row, say};
use crate::authoring::toolchain::{self, TARGET, Toolchain};
use crate::authoring::trial;
use bridge_adapter::built_in;
use bridge_base::failure::{Kind, OrFail, Result, invalid};
use bridge_base::text;
use bridge_config::Settings;
use bridge_manifest::Manifest;
use bridge_policy::{OffLimits, vet_manifest};
use serde_json::{Value, json};
use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

/// Paths with their content. `example` in them stands for the adapter's name.
static SCAFFOLD: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/scaffold.rs"));
/// The SDK is not published, so a new crate gets a copy, with the versions that it was tested with.
static SDK: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));

pub fn new(name: &str, folder: Option<&Path>, settings: &Settings) -> Result<()> {
    let shown = text::one_line(name, 60);
    if !bridge_manifest::is_name(name) {
        return Err(invalid(format!(
            "`{shown}` is not a name; start with a letter and use up to 40 of a-z, 0-9 and _."
        )));
    }
    let named = |text: &str| text.replace("example", name).replace("EXAMPLE", &name.to_uppercase());
    let own = SCAFFOLD.iter().map(|(path, text)| (path.trim_end_matches(".in"), named(text)));
    let files: Vec<_> = own
        .chain([(".gitignore", "/target\n*.wasm\n*.wasm.sig\n".into())])
        .chain(SDK.iter().map(|(path, text)| (*path, (*text).to_owned())))
        .collect();
    let vet = |text| match built_in(name).is_some() {
        true => Err("a built-in adapter has it".into()),
        false => vet_manifest(&Manifest::parse(text)?, &OffLimits::new(&settings.host.policy.places)),
    };
    let vetted = files.iter().filter(|(path, _)| *path == "adapter.toml").try_for_each(|(_, text)| vet(text));
    vetted.map_err(|problem| invalid(format!("The name `{name}` will not do: {problem}; pick another.")))?;

    let folder = folder.unwrap_or(name.as_ref());
    if folder.read_dir().map_or(folder.exists(), |mut entries| entries.next().is_some()) {
        return Err(invalid(format!("{} exists and is not an empty folder; pick another --output.", folder.display())));
    }
    for (path, text) in files {
        let path = folder.join(path);
        let mode = if text.starts_with("#!/") { 0o777 } else { 0o666 };
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::File::options().write(true).create_new(true).mode(mode).open(&path))
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .or_fail(Kind::InvalidInput, format_args!("Cannot write {}", path.display()))?;
    }
    say(format!("Wrote {}. In it, edit adapter.toml and src/lib.rs, then run:", folder.display()));
    say("  cargo test\n  bridge-host adapter build\n  bridge-host adapter test");
    Ok(())
}

pub fn build(folder: &Path, output: Option<&Path>, env: &bridge_base::Env) -> Result<()> {
    let variable = |name: &str| env.get(name).map(ToOwned::to_owned);
    let manifest = manifest_in(folder)?;
    read_manifest(&manifest)?;
    let toolchain = Toolchain::find(folder, &variable).ok_or_else(|| {
        Kind::CliMissing.because(format!(
            "There is no Rust with the {TARGET} target here; install Rust with rustup, then run `rustup target add {TARGET}`."
        ))
    })?;
    let flags = format!("target.{TARGET}.rustflags={}", json!([toolchain::hide_cargo_home(&variable)]));
    let mut cargo = toolchain.build(folder);
    cargo.args(["--release", "--lib", "--message-format=json-render-diagnostics", "--config", &flags]);
    let built = cargo.stderr(Stdio::inherit()).output().or_fail(Kind::CliMissing, "Cannot start cargo")?;
    if !built.status.success() {
        return Err(Kind::CliFailed.because("The adapter did not compile; see cargo's messages above."));
    }
    let module = module_in(&String::from_utf8_lossy(&built.stdout))
        .ok_or_else(|| invalid("The crate made no .wasm file; set crate-type = [\"cdylib\"] under [lib]."))?;
    let (name, bytes) = packed(&read(&module)?, &manifest)?;
    write_adapter(Some(output.unwrap_or(&folder.join(format!("{name}.wasm")))), &name, &bytes)
}

/// The last module that cargo's messages name: a crate is finished after all that it depends on.
fn module_in(messages: &str) -> Option<PathBuf> {
    messages.lines().rev().find_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str).map(PathBuf::from);
        files.find(|file| file.extension().is_some_and(|extension| extension == "wasm"))
    })
}

fn manifest_in(folder: &Path) -> Result<PathBuf> {
    Some(folder.join("adapter.toml")).filter(|file| file.is_file()).ok_or_else(|| {
        invalid(format!(
            "There is no adapter.toml in {}; go to a folder that `bridge-host adapter new` made.",
            if folder == Path::new(".") { "the current folder".into() } else { folder.display().to_string() }
        ))
    })
}

pub fn test(source: Option<&str>, recordings: &Path, settings: &Settings) -> Result<Verdict> {
    let source = match source {
        Some(source) => source.to_owned(),
        None => Some(format!("{}.wasm", read_manifest(&manifest_in(".".as_ref())?)?.0))
            .filter(|file| Path::new(file).exists())
            .ok_or_else(|| invalid("This adapter is not built yet; run `bridge-host adapter build`."))?,
    };
    let findings = trial::run(&source, recordings, settings)?;
    let rows = findings.iter().map(|finding| match &finding.result {
        Ok(summary) => row!["ok", finding.check, summary],
        Err(fault) => row!["FAULT", finding.check, fault],
    });
    output::table(&rows.collect::<Vec<_>>());
    Ok(findings.iter().all(|finding| finding.result.is_ok()).into())
}
