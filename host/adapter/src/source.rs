//! Reads an adapter file's bytes, and decides whether they are trusted.

use crate::trust::{self, TrustError, TrustSource};
use crate::{BUILT_IN, BUILT_IN_DIGESTS, built_in};
use bridge_base::failure::{Failure, invalid};
use bridge_base::{files, text};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Which adapters may be loaded.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trust {
    /// The operator's `allowed_signers`.
    pub signers: PathBuf,
    pub revoked: Vec<PathBuf>,
    /// Each approval that applies must accept the adapter. If any applies, the operator's `signers` is not used.
    pub approvals: Vec<Approval>,
    pub largest_file: u64,
}

/// What one administrator's policy says of adapters.
#[derive(Clone, Serialize, Deserialize)]
pub struct Approval {
    pub policy: PathBuf,
    pub signers: Option<PathBuf>,
    pub digests: Option<Vec<String>>,
    pub trusts_built_ins: bool,
}

impl Approval {
    fn applies(&self, built_in: bool) -> bool {
        if built_in { !self.trusts_built_ins } else { self.signers.is_some() || self.digests.is_some() }
    }
}

impl Trust {
    /// `signed` checks the adapter's signer, if it can have one, against a list of signers.
    ///
    /// `configured` is set for an agent that the operator has configured on a generic adapter. Such an agent can start
    /// any program, so an administrator's list applies to it even if the adapter is built in.
    pub(crate) fn decide(
        &self,
        digest: &str,
        configured: bool,
        signed: Option<impl Fn(&Path) -> Result<TrustSource, TrustError>>,
    ) -> Result<TrustSource, LoadError> {
        let built_in = BUILT_IN_DIGESTS.iter().any(|(_, known)| *known == digest);
        let mut trusted_by = None;
        for listing in &self.approvals {
            if !(listing.applies(built_in) || configured && listing.applies(false)) {
                continue;
            }
            let approval = match (&listing.signers, &signed) {
                _ if listing.digests.iter().flatten().any(|listed| listed == digest) => TrustSource::Digest,
                (Some(signers), Some(signed)) => signed(signers)?,
                _ if configured => return Err(LoadError::GenericNotApproved(listing.policy.display().to_string())),
                _ => return Err(LoadError::NotApproved(listing.policy.display().to_string())),
            };
            trusted_by.get_or_insert(approval);
        }
        let trusted_by = match (trusted_by, signed) {
            (Some(trusted_by), _) => trusted_by,
            // A copy of a built-in needs no signature, but a valid signature is recorded if there is one.
            (None, signed) if built_in => {
                signed.and_then(|signed| signed(&self.signers).ok()).unwrap_or(TrustSource::BuiltIn)
            }
            (None, Some(signed)) => signed(&self.signers)?,
            (None, None) => return Err(LoadError::NoLongerListed),
        };
        self.revoked.iter().try_for_each(|list| trust::check_revocation(digest, &trusted_by, list))?;
        Ok(trusted_by)
    }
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
    #[error("the administrator's policy no longer lists its digest; restart bridge-host to have its signature checked")]
    NoLongerListed,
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
    #[error("it drives one CLI of its own; name a generic adapter, such as template")]
    NotGeneric,
    /// The operator's entry makes no valid manifest.
    #[error("{0}")]
    Entry(String),
}

impl LoadError {
    pub fn about(self, source: &str) -> Failure {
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

    pub fn verify(&self, trust: &Trust) -> Result<TrustSource, LoadError> {
        self.verify_as(false, trust)
    }

    pub(crate) fn verify_as(&self, configured: bool, trust: &Trust) -> Result<TrustSource, LoadError> {
        let signed = self.file.map(|file| move |signers: &Path| trust::verify(&self.bytes, file, signers));
        trust.decide(&self.digest, configured, signed)
    }
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", text::sha256(bytes))
}

/// Takes a digest as `adapter inspect` or `sha256sum` prints it.
pub fn parse_digest(text: &str) -> Option<String> {
    let hex = text.strip_prefix("sha256:").unwrap_or(text);
    (hex.len() == 64 && hex.bytes().all(|c| c.is_ascii_hexdigit())).then(|| format!("sha256:{}", hex.to_lowercase()))
}
