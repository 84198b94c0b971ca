//! SSH signatures on adapter files, compatible with `ssh-keygen -Y`.

use super::{revocations, signers};
use bridge_base::files::typed_text;
use serde::{Deserialize, Serialize};
use ssh_key::{HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};
use std::fmt;
use std::path::{Path, PathBuf};

pub const NAMESPACE: &str = "bridge-adapter";

/// Why an adapter was trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrustSource {
    BuiltIn,
    /// The administrator's policy lists its digest.
    Digest,
    Key {
        principals: String,
        fingerprint: String,
    },
}

impl TrustSource {
    pub fn fingerprint(&self) -> Option<&str> {
        if let Self::Key { fingerprint, .. } = self { Some(fingerprint) } else { None }
    }
}

impl fmt::Display for TrustSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn => f.pad("built-in"),
            Self::Digest => f.pad("administrator's digest list"),
            Self::Key { principals, fingerprint } => f.pad(&format!("{principals} ({fingerprint})")),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("it is unsigned: {} is missing; sign it with `bridge-host adapter sign`", .0.display())]
    Unsigned(PathBuf),
    #[error("{} is not an SSH signature ({}); sign the file again", .0.display(), .1)]
    Unreadable(PathBuf, String),
    #[error("it is signed for the namespace `{0}`; sign it for `{1}`")]
    Namespace(String, &'static str),
    #[error("it does not match its signature, so it was altered or cut short after signing; get a fresh copy")]
    Altered,
    #[error("it is signed by {}, a key that is not trusted; to trust it, add it to {}", .0, .1.display())]
    Stranger(String, PathBuf),
    #[error("its signer {} {}; see {}", .0, .1, .2.display())]
    Limited(String, String, PathBuf),
    #[error("{} cannot be used: {}", .0.display(), .1)]
    List(PathBuf, String),
    #[error("{} is revoked in {}; get a newer one", .0, .1.display())]
    Revoked(String, PathBuf),
}

pub fn signature_path(adapter: &Path) -> PathBuf {
    adapter.with_added_extension("sig")
}

pub fn sign(bytes: &[u8], namespace: &str, key: &PrivateKey) -> ssh_key::Result<String> {
    key.sign(namespace, HashAlg::Sha512, bytes)?.to_pem(LineEnding::LF)
}

/// Checks the signature beside `adapter` against `bytes`, and its key against `allowed_signers`.
pub fn verify(bytes: &[u8], adapter: &Path, allowed_signers: &Path) -> Result<TrustSource, TrustError> {
    let path = signature_path(adapter);
    let pem = match typed_text(&path) {
        Ok(Some(pem)) => pem,
        Ok(None) => return Err(TrustError::Unsigned(path)),
        Err(cause) => return Err(TrustError::Unreadable(path, cause)),
    };
    let signature = SshSig::from_pem(pem.trim()).map_err(|cause| TrustError::Unreadable(path, cause.to_string()))?;
    check_signature(bytes, &signature, NAMESPACE, allowed_signers)
}

pub fn check_signature(
    bytes: &[u8],
    signature: &SshSig,
    namespace: &'static str,
    allowed_signers: &Path,
) -> Result<TrustSource, TrustError> {
    if signature.namespace() != namespace {
        return Err(TrustError::Namespace(bridge_base::text::one_line(signature.namespace(), 60), namespace));
    }
    let key = PublicKey::from(signature.public_key().clone());
    key.verify(namespace, bytes, signature).map_err(|_| TrustError::Altered)?;

    check_signer(&key.fingerprint(HashAlg::Sha256).to_string(), namespace, allowed_signers)
}

/// Whether `allowed_signers` trusts the key with this fingerprint now.
pub fn check_signer(fingerprint: &str, namespace: &str, allowed_signers: &Path) -> Result<TrustSource, TrustError> {
    let unusable = |problem| TrustError::List(allowed_signers.into(), problem);
    let text = typed_text(allowed_signers).map_err(unusable)?.unwrap_or_default();
    let (mut limited, mut faulty) = (None, None);
    for entry in signers::parse(&text) {
        match entry {
            Err(problem) => drop(faulty.get_or_insert(problem)),
            Ok(signer) if signer.key.fingerprint(HashAlg::Sha256).to_string() != fingerprint => {}
            Ok(signer) => match signer.objection(namespace, jiff::Timestamp::now()) {
                None => return Ok(TrustSource::Key { principals: signer.principals, fingerprint: fingerprint.into() }),
                Some(objection) => {
                    limited = Some(TrustError::Limited(signer.principals, objection, allowed_signers.into()))
                }
            },
        }
    }
    // A line that cannot be read may be the one that was meant for this key.
    let stranger = || TrustError::Stranger(fingerprint.into(), allowed_signers.into());
    Err(limited
        .or(faulty.map(|problem| unusable(format!("{problem}; no other line trusts {fingerprint}"))))
        .unwrap_or_else(stranger))
}

pub fn check_revocation(digest: &str, trusted_by: &TrustSource, list: &Path) -> Result<(), TrustError> {
    let entries = typed_text(list).and_then(|text| revocations::parse(&text.unwrap_or_default()));
    let mut entries = entries.map_err(|problem| TrustError::List(list.into(), problem))?.into_iter();
    let revoked = entries.find(|entry| entry == digest || Some(entry.as_str()) == trusted_by.fingerprint());
    revoked.map_or(Ok(()), |entry| Err(TrustError::Revoked(entry, list.into())))
}
