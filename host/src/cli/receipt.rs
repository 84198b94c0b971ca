//! `bridge-host runs receipt` and `receipt verify`: a run's statement in a DSSE envelope, under an SSH signature.

use super::adapter::{private_key, read, write};
use super::output::{self, row, say};
use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use bridge_adapter::TrustSource;
use bridge_adapter::trust::{self, TrustError};
use bridge_base::failure::{Kind, OrFail, Result, denied, invalid};
use bridge_base::{RunId, files, text};
use bridge_config::PolicyFlags;
use bridge_engine::Engine;
use bridge_engine::receipt::{Facts, PREDICATE_TYPE, STATEMENT_TYPE, Statement, Unsigned};
use serde::{Deserialize, Serialize};
use ssh_key::{HashAlg, SshSig};
use std::path::{Path, PathBuf};

const NAMESPACE: &str = "bridge-receipt";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const LARGEST_RECEIPT: u64 = 4 << 20;
const LARGEST_PATCH: u64 = 1 << 30;
const MOST_SIGNATURES: usize = 16;

#[derive(clap::Args)]
pub struct Signing {
    /// An OpenSSH private key
    #[arg(long, short, value_name = "FILE")]
    key: PathBuf,
    /// Read the key's passphrase from this file instead of asking
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// Where the receipt goes
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Where the patch goes [default: an isolated run's stays where it is, and any other's is OUTPUT.patch]
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a receipt against its patch and the allowed_signers file that --trust names
    Verify {
        file: PathBuf,
        #[arg(long, value_name = "FILE")]
        patch: PathBuf,
        /// Print the signer and the statement
        #[arg(long)]
        json: bool,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Serialize, Deserialize)]
struct Signature {
    /// Only a hint. The signature holds its key.
    #[serde(default)]
    keyid: String,
    sig: String,
}

/// What DSSE has signed: its pre-authentication encoding.
fn signed_bytes(payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len()).as_bytes(), payload].concat()
}

pub fn sign(engine: &Engine, id: &RunId, Signing { key, passphrase_file, output, patch }: &Signing) -> Result<()> {
    let Unsigned { statement, patch: bytes, patch_file } = engine.receipt(id)?;
    let copy = patch.clone().or_else(|| patch_file.is_none().then(|| output.with_added_extension("patch")));
    if copy.as_ref() == Some(output) {
        return Err(invalid("--output and --patch name the same file; give each its own."));
    }
    check_replaceable(output, |old| serde_json::from_slice::<Envelope>(old).is_ok())?;
    copy.iter().try_for_each(|file| check_replaceable(file, |old| old == bytes))?;

    let key = private_key(key, passphrase_file.as_deref(), "name the file without .pub")?;
    let payload = serde_json::to_vec(&statement).or_fail(Kind::Interrupted, "Cannot write the statement")?;
    let pem = trust::sign(&signed_bytes(&payload), NAMESPACE, &key);
    let sig = BASE64_STANDARD.encode(pem.or_fail(Kind::InvalidInput, "This kind of key cannot sign here")?);
    let envelope = Envelope {
        payload_type: PAYLOAD_TYPE.into(),
        payload: BASE64_STANDARD.encode(payload),
        signatures: vec![Signature { keyid: key.fingerprint(HashAlg::Sha256).to_string(), sig }],
    };
    let envelope = serde_json::to_string(&envelope).or_fail(Kind::Interrupted, "Cannot write the envelope")?;
    copy.iter().try_for_each(|file| write(file, &bytes))?;
    write(output, (envelope + "\n").as_bytes())?;
    patch_file.filter(|_| copy.is_none()).inspect(|file| say(format!("It is for the patch {}", file.display())));
    Ok(())
}

/// A mistyped path, such as the key's, must cost nothing.
fn check_replaceable(file: &Path, is_ours: impl Fn(&[u8]) -> bool) -> Result<()> {
    if file.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) && !is_ours(&read(file)?) {
        return Err(invalid(format!("{} exists and holds something else; name another file.", file.display())));
    }
    Ok(())
}

#[derive(Serialize)]
struct Verified<'a> {
    signer: String,
    statement: &'a Statement,
}

/// It reads only the files that it is given, so it needs no settings.
pub fn verify(Command::Verify { file, patch, json }: &Command, flags: &PolicyFlags) -> Result<()> {
    let signers = flags.trust.as_ref().ok_or_else(|| invalid("Name the allowed_signers file with --trust FILE."))?;
    if let Some(missing) = [signers].into_iter().chain(&flags.revoked).find(|list| !list.exists()) {
        return Err(denied(format!("The file {} does not exist.", missing.display())));
    }
    let (statement, signer) = open(&read_within(file, LARGEST_RECEIPT)?, signers, flags.revoked.as_deref())
        .map_err(|why| denied(format!("The receipt {} does not verify: {why}.", file.display())))?;
    let bytes = read_within(patch, LARGEST_PATCH)?;
    let is_bound = |bytes: &[u8]| statement.subject.iter().any(|it| it.digest.sha256 == text::sha256(bytes));
    if !is_bound(&bytes) {
        let as_saved = text::decode(&bytes).is_some_and(|text| is_bound(text.replace("\r\n", "\n").as_bytes()));
        let why = if as_saved {
            "its line ends or encoding were changed; copy it byte for byte"
        } else {
            "its SHA-256 digest differs"
        };
        return Err(denied(format!("{} is not the patch that the receipt is for: {why}.", patch.display())));
    }
    match json {
        true => output::json(&Verified { signer: signer.to_string(), statement: &statement }),
        false => describe(&statement.predicate, &signer),
    }
    Ok(())
}

fn read_within(file: &Path, limit: u64) -> Result<Vec<u8>> {
    let bytes = std::fs::File::open(file).and_then(|open| files::read_at_most(open, limit));
    bytes.or_fail(Kind::Denied, format_args!("Cannot read {} within {limit} bytes", file.display()))
}

/// The statement is parsed only once a trusted key is known to have signed it.
fn open(receipt: &[u8], signers: &Path, revoked: Option<&Path>) -> Result<(Statement, TrustSource), String> {
    let envelope: Envelope = serde_json::from_str(&text::decode(receipt).ok_or("it is not text")?)
        .map_err(|cause| format!("it is no DSSE envelope ({cause})"))?;
    if envelope.payload_type != PAYLOAD_TYPE {
        return Err(format!("its payload is not of the type {PAYLOAD_TYPE}"));
    }
    // DSSE allows both alphabets.
    let decode = |text: &str| BASE64_STANDARD.decode(text).or_else(|_| BASE64_URL_SAFE.decode(text)).ok();
    let payload = decode(&envelope.payload).ok_or("its payload is not base64")?;
    let check = |Signature { sig, .. }: &Signature| {
        let signature =
            decode(sig).and_then(|pem| SshSig::from_pem(pem).ok()).ok_or("its signature is no SSH signature")?;
        let is_current =
            |signer| revoked.map_or(Ok(()), |list| trust::check_revocation("", &signer, list)).map(|()| signer);
        let signer = trust::check_signature(&signed_bytes(&payload), &signature, NAMESPACE, signers);
        signer.and_then(is_current).map_err(|error: TrustError| error.to_string())
    };
    let checked = envelope.signatures.iter().take(MOST_SIGNATURES).map(check);
    let signer = checked.reduce(Result::or).unwrap_or(Err("it is not signed".to_owned()))?;

    let unreadable = |cause| format!("its statement cannot be read ({cause})");
    let outline: Statement<serde::de::IgnoredAny> = serde_json::from_slice(&payload).map_err(unreadable)?;
    if outline.kind != STATEMENT_TYPE || outline.predicate_type != PREDICATE_TYPE {
        let kind = text::one_line(&outline.predicate_type, 100);
        return Err(format!("it is of the type {kind}, and this bridge-host reads {PREDICATE_TYPE}; try a newer one"));
    }
    Ok((serde_json::from_slice(&payload).map_err(unreadable)?, signer))
}

fn describe(facts: &Facts, signer: &TrustSource) {
    let known = |value: &Option<String>| value.clone().unwrap_or("not recorded".into());
    let confinement = facts.confinement.as_ref().map(|it| &it.report).filter(|report| !report.layers.is_empty());
    let verification = facts.verification.as_ref().map_or("none".into(), |it| {
        format!("{}: {}", if it.passed { "passed" } else { "FAILED" }, text::one_line(&it.command.join(" "), 200))
    });
    let mut rows = vec![
        row!["signed by", signer],
        row!["run", format!("{}, {}, at {}", facts.run_id, facts.run_status, facts.tier)],
        row!["adapter", format!("{} {} {}", facts.adapter.name, facts.adapter.version, facts.adapter.digest)],
        row!["base", known(&facts.base.git_commit)],
        row!["policy", known(&facts.policy_digest)],
        row!["confined by", confinement.map_or("NOTHING".into(), |it| text::listed(&it.layers))],
        row!["verify", verification],
    ];
    let mut add = |label: &str, list: Vec<String>| {
        rows.extend((!list.is_empty()).then(|| row![label, text::some_of(list.into_iter())]))
    };
    add("not enforced", confinement.iter().flat_map(|it| &it.unenforced).map(ToString::to_string).collect());
    add("changed tests", facts.verification.iter().flat_map(|it| it.changed_tests.clone()).collect());
    add("content not bound", facts.content_not_bound.clone());
    add(
        "left out",
        Vec::from_iter((facts.files_left_out > 0).then(|| format!("{} generated files", facts.files_left_out))),
    );
    add("may also hold", Vec::from_iter(facts.from_comparison.then(|| "the user's own edits".into())));
    say("The receipt verifies.");
    output::table(&rows);
}
