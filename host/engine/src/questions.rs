//! Asks the person whether a run may reach a host.
//!
//! The runner holds the connection and leaves the question in the run's folder. Whoever follows the run puts it to the
//! person and leaves the answer beside it. No jail reaches that folder, and no tool answers a question.

use crate::{Engine, Runs, audit_line};
use bridge_audit::Event;
use bridge_audit::event::About;
use bridge_base::failure::{AtPath, Result};
use bridge_base::outcome::Answer;
use bridge_base::{RunId, files};
use bridge_exec::{Asker, Host};
use bridge_manifest::hosts::Target;
use bridge_policy::Grants;
use bridge_store::{Intent, RunFolder};
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub run: RunId,
    /// Random, so that an answer counts only for the question that was shown.
    pub key: String,
    agent: String,
    target: String,
    workspace: PathBuf,
}

impl std::fmt::Display for Question {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (agent, target) = (&self.agent, &self.target);
        let workspace = bridge_base::text::one_line(&self.workspace.to_string_lossy(), 200);
        write!(
            f,
            "{agent} wants to reach {target} from {workspace}. It could send that host anything it can read. Allow it?"
        )
    }
}

fn question_file(folder: &RunFolder) -> PathBuf {
    folder.path.join("question.json")
}

fn answer_file(folder: &RunFolder, question: &Question) -> PathBuf {
    folder.path.join(format!("answer-{}", question.key))
}

/// The first answer stands.
fn leave(folder: &RunFolder, question: &Question, answer: Answer) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(&folder.path)?;
    write!(file, "{answer}")?;
    match file.persist_noclobber(answer_file(folder, question)) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

impl Runs {
    /// The question that holds a connection of this run now, or of a run of this team.
    pub fn question(&self, id: &RunId) -> Option<Question> {
        self.open_questions(id).next().map(|(_, question)| Question { run: id.clone(), ..question })
    }

    fn open_questions(&self, id: &RunId) -> impl Iterator<Item = (RunFolder, Question)> {
        // Without the database, only the run's own question is found.
        let steps = self.store(|store| store.active_steps(id)).unwrap_or_default();
        [id.clone()].into_iter().chain(steps).filter_map(|id| {
            let folder = self.folder(&id);
            let question = files::read_json(&question_file(&folder)).ok()?;
            (!answer_file(&folder, &question).exists() && folder.is_claimed()).then_some((folder, question))
        })
    }

    pub fn is_open(&self, question: &Question) -> bool {
        self.open_questions(&question.run).any(|(_, open)| open.key == question.key)
    }

    /// An answer that comes too late changes nothing.
    pub fn answer_question(&self, id: &RunId, key: &str, answer: Answer) -> Result<()> {
        let Some((folder, question)) = self.open_questions(id).find(|(_, it)| it.key == key) else { return Ok(()) };
        leave(&folder, &question, answer).storing(&folder.path)
    }
}

pub(crate) struct Questions {
    host: Host,
    folder: RunFolder,
    about: About,
    root: PathBuf,
    patience: Duration,
    closed: AtomicBool,
}

impl Questions {
    pub fn of(engine: &Engine, id: &RunId, intent: &Intent, root: &Path) -> Option<Arc<dyn Asker>> {
        let patience = Duration::from_secs(engine.limits.question_seconds.into());
        let (host, folder, about) = (engine.host.clone(), engine.runs.folder(id), audit_line::about_intent(id, intent));
        (!patience.is_zero())
            .then(|| Arc::new(Self { host, folder, about, root: root.into(), patience, closed: false.into() }) as _)
    }

    fn wait(&self, question: &Question) -> io::Result<Answer> {
        files::write_json(&question_file(&self.folder), question)?;
        let (file, start) = (answer_file(&self.folder, question), Instant::now());
        while !file.exists() && start.elapsed() < self.patience && !self.closed.load(Ordering::Relaxed) {
            std::thread::sleep(PAUSE);
        }
        leave(&self.folder, question, Answer::Silence)?;
        std::fs::read_to_string(file)?.parse().map_err(io::Error::other)
    }

    fn decide(&self, target: &Target) -> Result<bool> {
        let question = Question {
            run: self.about.run_id.clone(),
            key: uuid::Uuid::new_v4().simple().to_string(),
            agent: self.about.adapter.name.clone(),
            target: target.to_string(),
            workspace: self.root.clone(),
        };
        let answer = self.wait(&question).storing(&self.folder.path)?;
        let line = Event::Answer { about: self.about.clone(), target: question.target, answer };
        self.host.log(&self.about.adapter.name).append(&line)?;
        if answer == Answer::AllowForWorkspace {
            let grants = Grants { hosts: Vec::from_iter(target.as_setting().parse()), ..Grants::default() };
            self.host.policy.stored.change(&self.root, |allowed| allowed.grants.add_new(&grants))?;
        }
        Ok(matches!(answer, Answer::AllowForRun | Answer::AllowForWorkspace))
    }
}

impl Asker for Questions {
    fn ask(&self, target: &Target) -> bool {
        let refuse = |failure| {
            tracing::warn!("{target} stays refused: {failure}");
            false
        };
        !self.closed.load(Ordering::Relaxed) && self.decide(target).unwrap_or_else(refuse)
    }

    fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }
}
