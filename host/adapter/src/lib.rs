//! Adapters: loading and trusting the file, running the component, and checking what it plans.

mod cache;
mod check;
mod component;
mod guest;
pub mod pack;
mod revocations;
mod signers;
mod source;
pub mod trust;

pub use bindings::exports::bridge::adapter::adapter as contract;
pub use check::{CheckedPlan, Conditions, PlanError, word};
pub use component::{Contents, read as read_contents};
pub use guest::{Fault, Guest, GuestLimits, Loading, Pending};
pub use source::{Approval, LoadError, Source, Trust, parse_digest};
pub use trust::TrustSource;

use bridge_manifest::{Manifest, Tier};
use serde::{Deserialize, Serialize};
use source::digest;
use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

#[allow(unsafe_code, reason = "generated bindings")]
mod bindings {
    wasmtime::component::bindgen!({ path: "../../wit", world: "cli-adapter" });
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

/// The cargo and the rustc that compiled the built-ins, for tests that compile an adapter.
pub const BUILT_WITH: (&str, &str) = include!(concat!(env!("OUT_DIR"), "/toolchain.rs"));

pub fn built_in(name: &str) -> Option<&'static [u8]> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, bytes)| *bytes)
}

/// The only kind of adapter whose CLI can be started.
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
    pub trusted_by: TrustSource,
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

    /// Checks the signature before it parses. `name` is a built-in's name, or else a path.
    pub fn load(name: &str, trust: &Trust) -> Result<Self, LoadError> {
        let source = Source::read(name, trust.largest_file)?;
        let trusted_by = source.verify(trust)?;
        Self::parse(source, trusted_by)
    }

    /// A generic adapter, with the manifest that `derive` makes of its own from the operator's entry.
    pub fn configured(
        name: &str,
        trust: &Trust,
        derive: impl FnOnce(&Manifest) -> Result<Manifest, String>,
    ) -> Result<Self, LoadError> {
        let source = Source::read(name, trust.largest_file)?;
        let trusted_by = source.verify_as(true, trust)?;
        let generic = Self::parse(source, trusted_by)?;
        if !generic.manifest.generic {
            return Err(LoadError::NotGeneric);
        }
        let manifest = derive(&generic.manifest).and_then(|it| it.validate().map(|()| it)).map_err(LoadError::Entry)?;
        Ok(Self { facts: Facts { manifest, ..Facts::clone(&generic) }.into(), ..generic })
    }

    /// For a runner, whose starter has verified these very bytes.
    pub fn handed_over(bytes: Cow<'static, [u8]>, facts: Facts) -> Result<Self, LoadError> {
        let is_built_in = |(name, known): &(&str, &[u8])| {
            std::ptr::eq(*known, &*bytes) && BUILT_IN_DIGESTS.contains(&(name, &facts.digest))
        };
        if !BUILT_IN.iter().any(is_built_in) && digest(&bytes) != facts.digest {
            return Err(LoadError::Damaged("in hand-over".into()));
        }
        Ok(Self::new(facts, bytes))
    }

    /// Whether `trust` accepts the adapter now. Its bytes are those that were verified, so only the lists are read again.
    pub fn check_trust(&self, trust: &Trust) -> Result<(), LoadError> {
        let signed = self
            .trusted_by
            .fingerprint()
            .map(|key| move |signers: &Path| trust::check_signer(key, trust::NAMESPACE, signers));
        trust.decide(&self.digest, self.manifest.generic, signed).map(drop)
    }

    fn parse(source: Source<'_>, trusted_by: TrustSource) -> Result<Self, LoadError> {
        let Contents { manifest, imports } = component::read(&source.bytes)?;
        Ok(Self::new(Facts { manifest, digest: source.digest, trusted_by, imports }, source.bytes))
    }
}
