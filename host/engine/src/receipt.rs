//! What a receipt says of a run: an in-toto statement whose subject is the run's patch.

use crate::diff::sections;
use crate::{Engine, view};
use bridge_audit::event::{Adapter, Confinement};
use bridge_base::failure::{Result, denied};
use bridge_base::outcome::Status;
use bridge_base::{RunId, text};
use bridge_manifest::Tier;
use bridge_policy::is_generated;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

pub const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
pub const PREDICATE_TYPE: &str = "urn:bridge-host:receipt:v1";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement<Predicate = Facts> {
    #[serde(rename = "_type")]
    pub kind: String,
    pub subject: Vec<Subject>,
    pub predicate_type: String,
    pub predicate: Predicate,
}

#[derive(Serialize, Deserialize)]
pub struct Subject {
    pub name: String,
    pub digest: Digest,
}

#[derive(Serialize, Deserialize)]
pub struct Digest {
    pub sha256: String,
}

/// It holds no prompt, no output and no path of the machine, since it travels with the patch.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub run_id: RunId,
    pub run_status: Status,
    pub finished_at: Option<String>,
    pub base: Base,
    pub adapter: Adapter,
    pub model: Option<String>,
    pub prompt_sha256: String,
    pub policy_digest: Option<String>,
    pub tier: Tier,
    pub isolated: bool,
    pub confinement: Option<Confinement>,
    /// The patch may hold the user's own edits.
    pub from_comparison: bool,
    /// The changed files that the patch lacks, or names without their content.
    pub content_not_bound: Vec<String>,
    /// The files of dependencies and build output that the patch leaves out.
    pub files_left_out: usize,
    pub verification: Option<Verification>,
    pub host_version: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Base {
    pub git_commit: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub command: Vec<String>,
    pub passed: bool,
    pub exit_code: Option<i32>,
    pub changed_tests: Vec<String>,
}

pub struct Unsigned {
    pub statement: Statement,
    pub patch: Vec<u8>,
    /// Where the run's result says that the patch is.
    pub patch_file: Option<PathBuf>,
}

impl Engine {
    pub fn receipt(&self, id: &RunId) -> Result<Unsigned> {
        let run = self.run(&self.acted_on(id)?)?;
        let ((patch, files_left_out), ending) = (self.patch_of(&run, &[])?, run.ending.clone().unwrap_or_default());
        let (sha256, intent) = (text::sha256(&patch), &run.intent);
        if let Some(changed) = ending.patch.as_ref().filter(|it| it.sha256.as_ref().is_some_and(|left| *left != sha256))
        {
            return Err(denied(format!(
                "{} has been changed since the run ended, so no receipt can vouch for it; put it back as it was.",
                changed.path.display()
            )));
        }
        let in_patch =
            HashMap::<_, _>::from_iter(sections::of(&patch).iter().map(|it| (text::path(&it.path), it.has_content)));
        let only_named = in_patch.iter().filter(|(_, has_content)| !**has_content).map(|(path, _)| path);
        let is_lacking =
            |path: &&String| !in_patch.contains_key(*path) && (files_left_out == 0 || !is_generated(path.as_ref()));
        let lacking = ending.changed_files.iter().flatten().map(|it| &it.path).filter(is_lacking);
        let unbound = BTreeSet::from_iter(only_named.chain(lacking).map(PathBuf::from));
        let facts = Facts {
            run_status: run.status,
            finished_at: run.finished_at.clone(),
            base: Base { git_commit: run.progress.base.clone() },
            adapter: intent.adapter.audited(),
            model: intent.task.model.clone(),
            prompt_sha256: intent.prompt.sha256.clone(),
            policy_digest: run.terms().policy_digest.clone(),
            tier: intent.tier,
            isolated: intent.isolation.is_some(),
            confinement: view::confinement(&run),
            from_comparison: ending.were_compared,
            content_not_bound: crate::listing::named(&Vec::from_iter(unbound)),
            files_left_out,
            verification: ending.verified.map(|it| Verification {
                command: it.command,
                passed: it.passed,
                exit_code: it.exit_code,
                changed_tests: it.changed_tests,
            }),
            host_version: env!("CARGO_PKG_VERSION").into(),
            run_id: run.id,
        };
        let statement = Statement {
            kind: STATEMENT_TYPE.into(),
            subject: vec![Subject { name: "changes.patch".into(), digest: Digest { sha256 } }],
            predicate_type: PREDICATE_TYPE.into(),
            predicate: facts,
        };
        Ok(Unsigned { statement, patch, patch_file: ending.patch.map(|patch| patch.path) })
    }
}
