//! `bridge-host adapter`: reading, making and signing adapter files. None of it starts a CLI.

use super::output::{self, row, say};
use super::{Verdict, author, inspect};
use bridge_adapter::{BUILT_IN, Source, pack, trust};
use bridge_base::failure::{Kind, OrFail, Result, invalid};
use bridge_base::text;
use bridge_config::{Agent, Agents, Settings};
use bridge_policy::OffLimits;
use serde::Serialize;
use ssh_key::{HashAlg, PrivateKey};
use std::fs;
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the built-in adapters and configured agents, or those named with --adapter
    List {
        #[arg(long)]
        json: bool,
    },
    /// Show everything that an adapter can reach, without running it
    Inspect {
        #[arg(value_name = "NAME|FILE")]
        source: String,
        #[arg(long)]
        json: bool,
    },
    /// Write a built-in adapter to a file
    Export {
        name: String,
        /// [default: NAME.wasm]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Make a Rust crate for a new adapter
    New {
        /// Lower-case letters, digits and _. The tool will be ask_NAME
        name: String,
        /// [default: NAME]
        #[arg(long, short, value_name = "DIR")]
        output: Option<PathBuf>,
    },
    /// Compile an adapter's crate and add its manifest
    Build {
        #[arg(value_name = "DIR", default_value = ".")]
        folder: PathBuf,
        /// [default: DIR/NAME.wasm]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Replay recordings through an adapter and check the contract; it need not be signed
    Test {
        /// [default: what `adapter build` made in this folder]
        #[arg(value_name = "NAME|FILE")]
        source: Option<String>,
        #[arg(long, value_name = "DIR", default_value = "recordings")]
        recordings: PathBuf,
    },
    /// Add a manifest to a component, or to a core module built with wit-bindgen
    Pack {
        code: PathBuf,
        #[arg(long, value_name = "FILE", default_value = "adapter.toml")]
        manifest: PathBuf,
        /// [default: NAME.wasm]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Write FILE.sig, an SSH signature in the namespace bridge-adapter
    Sign {
        file: String,
        /// An OpenSSH private key
        #[arg(long, short, value_name = "FILE")]
        key: PathBuf,
        /// Read the key's passphrase from this file instead of asking
        #[arg(long, value_name = "FILE")]
        passphrase_file: Option<PathBuf>,
    },
    /// Check that an adapter would load: its signature, imports and manifest
    Verify {
        #[arg(value_name = "NAME|FILE")]
        source: String,
    },
}

pub fn run(command: &Command, settings: &Settings) -> Result<Verdict> {
    match command {
        Command::List { json } => list(settings, *json)?,
        Command::Inspect { source, json } => return inspect::run(source, settings, *json),
        Command::Export { name, output } => {
            let found = bridge_adapter::built_in(name);
            let known = text::listed(BUILT_IN.iter().map(|(name, _)| name));
            let bytes = found.ok_or_else(|| invalid(format!("There is no built-in `{name}`; there are: {known}.")))?;
            write_adapter(output.as_deref(), name, bytes)?;
        }
        Command::New { name, output } => author::new(name, output.as_deref(), settings)?,
        Command::Build { folder, output } => author::build(folder, output.as_deref(), settings.host.env())?,
        Command::Test { source, recordings } => return author::test(source.as_deref(), recordings, settings),
        Command::Pack { code, manifest, output } => {
            let (name, bytes) = packed(&read(code)?, manifest)?;
            write_adapter(output.as_deref(), &name, &bytes)?;
        }
        Command::Sign { file, key, passphrase_file } => sign(
            file,
            &private_key(
                key,
                passphrase_file.as_deref(),
                "for a key in an agent use `ssh-keygen -Y sign -n bridge-adapter`",
            )?,
            settings,
        )?,
        Command::Verify { source } => {
            match Agent::verify(source, &OffLimits::new(&settings.host.policy.places), settings) {
                Ok(it) => say(format!(
                    "{} {} is good.\ndigest: {}\nsigner: {}",
                    it.manifest.name, it.manifest.version, it.digest, it.trusted_by
                )),
                Err(failure) => return Err(Kind::Denied.because(failure)),
            }
        }
    }
    Ok(Verdict::Passed)
}

#[derive(Serialize)]
struct AdapterList<'a> {
    adapters: Vec<ListedAdapter<'a>>,
}

#[derive(Serialize)]
struct ListedAdapter<'a> {
    name: &'a str,
    version: &'a str,
    digest: &'a str,
    signer: String,
    program: Option<PathBuf>,
}

fn list(settings: &Settings, as_json: bool) -> Result<()> {
    let agents = Agents::load(settings)?;
    let adapters = agents.iter().map(|agent| ListedAdapter {
        name: agent.name(),
        version: &agent.adapter.manifest.version,
        digest: &agent.adapter.digest,
        signer: agent.adapter.trusted_by.to_string(),
        program: agent.installed_program(&settings.host.policy).ok().map(|program| program.path),
    });
    if as_json {
        output::json(&AdapterList { adapters: adapters.collect() });
        return Ok(());
    }
    let mut rows = vec![row!["NAME", "VERSION", "SIGNER", "CLI"]];
    for ListedAdapter { name, version, signer, program, .. } in adapters {
        rows.push(row![
            name,
            version,
            signer,
            program.map_or("not installed".into(), |path| path.display().to_string())
        ]);
    }
    output::table(&rows);
    Ok(())
}

pub fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).or_fail(Kind::InvalidInput, format_args!("Cannot read {}", file.display()))
}

pub fn read_text(file: &Path) -> Result<String> {
    text::decode(&read(file)?).ok_or_else(|| invalid(format!("{} is not text; save it as UTF-8.", file.display())))
}

pub fn write(file: &Path, bytes: &[u8]) -> Result<()> {
    fs::write(file, bytes).or_fail(Kind::InvalidInput, format_args!("Cannot write {}", file.display()))?;
    say(format!("Wrote {}", file.display()));
    Ok(())
}

/// Writes an adapter file. An existing file is replaced only if it is an adapter, in case the path was mistyped.
pub fn write_adapter(output: Option<&Path>, name: &str, bytes: &[u8]) -> Result<()> {
    let file = output.map_or_else(|| format!("{name}.wasm").into(), Path::to_owned);
    if file.is_file() && fs::read(&file).is_ok_and(|old| !old.is_empty() && !old.starts_with(b"\0asm")) {
        return Err(invalid(format!(
            "{} exists and is not an adapter; remove it or pick another --output.",
            file.display()
        )));
    }
    write(&file, bytes)
}

/// Returns the adapter's name and the manifest's text.
pub fn read_manifest(manifest: &Path) -> Result<(String, String)> {
    let text = read_text(manifest)?;
    let name = bridge_manifest::Manifest::parse(&text)
        .or_fail(Kind::InvalidInput, format_args!("Cannot use {}", manifest.display()))?
        .name;
    Ok((name, text))
}

/// Returns the adapter's name and file.
pub fn packed(code: &[u8], manifest: &Path) -> Result<(String, Vec<u8>)> {
    let (name, text) = read_manifest(manifest)?;
    let bytes = pack::pack(code, &text).or_fail(Kind::InvalidInput, "The module does not make a component")?;
    bridge_adapter::read_contents(&bytes).map_err(|error| error.about(&name))?;
    Ok((name, bytes))
}

/// `without_file` says what to do about a key that only an agent holds.
pub fn private_key(file: &Path, passphrase_file: Option<&Path>, without_file: &str) -> Result<PrivateKey> {
    let shown = file.display();
    let key = PrivateKey::from_openssh(read_text(file)?.trim())
        .map_err(|cause| invalid(format!("{shown} is not an OpenSSH private key ({cause}); {without_file}.")))?;
    if !key.is_encrypted() {
        return Ok(key);
    }
    let passphrase = match passphrase_file {
        Some(file) => read_text(file)?.lines().next().unwrap_or_default().to_owned(),
        None => rpassword::prompt_password(format!("Passphrase for {shown}: ")).map_err(|_| {
            invalid(format!("{shown} has a passphrase and there is no terminal to ask on; give --passphrase-file."))
        })?,
    };
    key.decrypt(passphrase).map_err(|_| invalid(format!("The passphrase does not open {shown}; try again.")))
}

fn sign(file: &str, key: &PrivateKey, settings: &Settings) -> Result<()> {
    if !Path::new(file).is_file() {
        return Err(invalid(format!("There is no file {file}; a built-in needs `bridge-host adapter export` first.")));
    }
    let path = Path::new(".").join(file).display().to_string();
    let source = Source::read(&path, settings.limits.adapter_file_bytes).map_err(|error| error.about(file))?;
    bridge_adapter::read_contents(&source.bytes).map_err(|error| error.about(file))?;
    let signature = trust::sign(&source.bytes, trust::NAMESPACE, key)
        .or_fail(Kind::InvalidInput, "This kind of key cannot sign here")?;
    write(&trust::signature_path(file.as_ref()), signature.as_bytes())?;
    if trust::verify(&source.bytes, file.as_ref(), &settings.catalog.trust.signers).is_err() {
        let public = ssh_key::PublicKey::from(key.public_key().key_data().clone()).to_openssh().unwrap_or_default();
        let (fingerprint, list) = (key.fingerprint(HashAlg::Sha256), settings.catalog.trust.signers.display());
        say(format!(
            "To trust {fingerprint}, add this line to {list}:\nme namespaces=\"{}\" {public}",
            trust::NAMESPACE
        ));
    }
    Ok(())
}
