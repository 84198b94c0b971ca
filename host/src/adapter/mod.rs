//! Adapters: loading and trusting the file, running the component, and checking what it plans.

mod cache;
mod check;
mod component;
pub mod configured;
mod guest;
pub mod manifest;
pub mod pack;
pub mod parameter;
mod signers;
pub mod toolchain;
pub mod trial;
pub mod trust;
mod word;

pub use bindings::exports::bridge::adapter::adapter as contract;
pub use check::{CheckedPlan, Conditions};
pub use component::{Contents, read as read_contents};
pub(crate) use guest::{Guest, Pending};
pub use manifest::Manifest;

use crate::failure::{Failure, Result, invalid};
use crate::policy::{Refusals, Tier, vet_manifest};
use crate::settings::{AgentOptions, Settings};
use crate::{files, text};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};
use trust::{TrustError, Voucher};

#[allow(unsafe_code, reason = "generated bindings")]
mod bindings {
    wasmtime::component::bindgen!({ path: "../wit", world: "cli-adapter" });
}

impl From<Tier> for contract::Tier {
    fn from(tier: Tier) -> Self {
        match tier {
            Tier::ReadOnly => Self::ReadOnly,
            Tier::WorkspaceWrite => Self::WorkspaceWrite,
            Tier::FullAccess => Self::FullAccess,
        }
    }
}

pub static BUILT_IN: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/builtin.rs"));
static BUILT_IN_DIGESTS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/digests.rs"));
/// The `workspace_protected` of every built-in.
pub static BUILT_IN_PROTECTED: &[&str] = include!(concat!(env!("OUT_DIR"), "/protected.rs"));

pub fn built_in(name: &str) -> Option<&'static [u8]> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, bytes)| *bytes)
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it is no built-in ({}) and no file", text::listed(BUILT_IN.iter().map(|(name, _)| name)))]
    Unknown,
    #[error("it cannot be read ({0})")]
    Unreadable(io::Error),
    #[error("it is larger than {0} bytes (limits.adapter_file_bytes)")]
    TooLarge(u64),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error("the administrator's policy {0} lists neither its digest nor a signer for it")]
    NotApproved(String),
    #[error(
        "it can start any program, and the administrator's policy {0} lists neither its digest nor a signer for it"
    )]
    GenericNotApproved(String),
    #[error("it is not a WebAssembly file")]
    NotWasm,
    #[error("it is truncated or damaged ({0}); get a fresh copy")]
    Damaged(String),
    #[error("it is a core module, not a component; run it through `bridge-host adapter pack`")]
    CoreModule,
    #[error("it imports {0}, and an adapter may import only WASI's io, clocks, random and cli")]
    Imports(String),
    #[error("it has {0} manifest sections and needs one; see `bridge-host adapter pack`")]
    ManifestCount(usize),
    #[error("its manifest is not acceptable: {0}")]
    Manifest(String),
    #[error("it does not export bridge:adapter/adapter@1.0.0")]
    NoExport,
}

impl LoadError {
    pub(crate) fn about(self, source: &str) -> Failure {
        invalid(format!("The adapter {source} is refused: {self}."))
    }
}

/// An adapter file's bytes, read once and not yet parsed.
pub struct Source<'a> {
    pub bytes: Cow<'static, [u8]>,
    pub digest: String,
    file: Option<&'a Path>,
}

impl<'a> Source<'a> {
    /// `name` is a built-in's name, or else a path.
    pub fn read(name: &'a str, limit: u64) -> Result<Self, LoadError> {
        let (bytes, file) = match built_in(name) {
            Some(bytes) => (Cow::Borrowed(bytes), None),
            None => match fs::File::open(name).and_then(|file| files::read_at_most(file, limit)) {
                Ok(bytes) => (Cow::Owned(bytes), Some(Path::new(name))),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(LoadError::Unknown),
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(LoadError::TooLarge(limit)),
                Err(error) => return Err(LoadError::Unreadable(error)),
            },
        };
        let known = BUILT_IN_DIGESTS.iter().find(|(built_in, _)| *built_in == name);
        Ok(Self { digest: known.map_or_else(|| digest(&bytes), |(_, digest)| (*digest).into()), bytes, file })
    }

    /// An administrator's list of signers or digests replaces the operator's trust file.
    pub(crate) fn vouch(&self, settings: &Settings) -> Result<Voucher, LoadError> {
        self.vouch_as(false, settings)
    }

    /// A configured agent is as good as a new adapter, so being built in does not get it past such a list.
    fn vouch_as(&self, configured: bool, settings: &Settings) -> Result<Voucher, LoadError> {
        let built_in = BUILT_IN_DIGESTS.iter().any(|(_, digest)| *digest == self.digest);
        let mut voucher = None;
        for policy in &settings.admin {
            if !(policy.restricts_adapters(built_in) || configured && policy.restricts_adapters(false)) {
                continue;
            }
            let approval = match (&policy.signers, self.file) {
                _ if policy.digests.iter().flatten().any(|listed| *listed == self.digest) => Voucher::Digest,
                (Some(signers), Some(file)) => trust::verify(&self.bytes, file, signers)?,
                _ if configured => return Err(LoadError::GenericNotApproved(policy.file.display().to_string())),
                _ => return Err(LoadError::NotApproved(policy.file.display().to_string())),
            };
            voucher.get_or_insert(approval);
        }
        let voucher = match (voucher, self.file) {
            (Some(voucher), _) => voucher,
            (None, Some(file)) if !built_in => trust::verify(&self.bytes, file, &settings.trust)?,
            // A copy of a built-in needs no signature, but a good one is worth recording.
            (None, file) => {
                file.and_then(|file| trust::verify(&self.bytes, file, &settings.trust).ok()).unwrap_or(Voucher::BuiltIn)
            }
        };
        for list in settings.admin.iter().filter_map(|policy| policy.revoked.as_ref()).chain([&settings.revoked]) {
            trust::check_revocation(&self.digest, &voucher, list)?;
        }
        Ok(voucher)
    }
}

/// The only kind of adapter that can be instantiated.
#[derive(Clone)]
pub struct VerifiedAdapter {
    facts: Arc<Facts>,
    bytes: Arc<Cow<'static, [u8]>>,
}

/// What verifying an adapter's bytes found.
#[derive(Clone, Serialize, Deserialize)]
pub struct Facts {
    /// A configured agent's is not the one in the bytes.
    pub manifest: Manifest,
    pub digest: String,
    pub voucher: Voucher,
    imports: Vec<String>,
}

impl std::ops::Deref for VerifiedAdapter {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.facts
    }
}

impl VerifiedAdapter {
    fn new(facts: Facts, bytes: Cow<'static, [u8]>) -> Self {
        Self { facts: facts.into(), bytes: bytes.into() }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Verifies before it parses.
    pub(crate) fn load(name: &str, refusals: &Refusals, settings: &Settings) -> Result<Self> {
        let load = || {
            let source = Source::read(name, settings.limits.adapter_file_bytes)?;
            let voucher = source.vouch(settings)?;
            let facts = Facts::of(&source, voucher)?;
            vet_manifest(&facts.manifest, refusals).map_err(LoadError::Manifest)?;
            Ok(Self::new(facts, source.bytes))
        };
        load().map_err(|error: LoadError| error.about(name))
    }

    /// A generic adapter, with the manifest that the operator's entry makes of its own.
    pub(crate) fn configured(id: &str, entry: &AgentOptions, settings: &Settings) -> Result<Self> {
        let wrong = |problem: String| invalid(format!("Cannot use [agents.{id}]: {problem}."));
        if built_in(id).is_some() {
            return Err(wrong("a built-in adapter has that name; pick another".into()));
        }
        let name = settings.adapter_in_file(&entry.adapter);
        let load = || {
            let source = Source::read(&name, settings.limits.adapter_file_bytes)?;
            let voucher = source.vouch_as(true, settings)?;
            Ok((Facts::of(&source, voucher)?, source.bytes))
        };
        let (generic, bytes) =
            load().map_err(|error: LoadError| wrong(format!("the adapter {name} is refused: {error}")))?;
        let manifest = configured::derive(&generic.manifest, id, entry, settings).map_err(wrong)?;
        vet_manifest(&manifest, &Refusals::new(settings)).map_err(wrong)?;
        Ok(Self::new(Facts { manifest, ..generic }, bytes))
    }

    /// For the runner, whose starter has verified these very bytes.
    pub(crate) fn handed_over(bytes: Cow<'static, [u8]>, facts: Facts) -> Result<Self> {
        if digest(&bytes) != facts.digest {
            return Err(LoadError::Damaged("in hand-over".into()).about(&facts.digest));
        }
        Ok(Self::new(facts, bytes))
    }
}

impl Facts {
    fn of(source: &Source<'_>, voucher: Voucher) -> Result<Self, LoadError> {
        let Contents { manifest, imports } = component::read(&source.bytes)?;
        Ok(Self { manifest, digest: source.digest.clone(), voucher, imports })
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", text::sha256(bytes))
}

/// Takes a digest as `adapter inspect` or `sha256sum` prints it.
pub(crate) fn parse_digest(text: &str) -> Option<String> {
    let hex = text.strip_prefix("sha256:").unwrap_or(text);
    (hex.len() == 64 && hex.bytes().all(|c| c.is_ascii_hexdigit())).then(|| format!("sha256:{}", hex.to_lowercase()))
}
