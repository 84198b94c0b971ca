//! Runs a call's `verify` on the agent's work, in a jail of its own with nothing of the CLI's.
//!
//! An isolated run is verified in a second copy of the workspace that gets only what an apply would bring. So no ignored
//! or protected file of the agent's can make it pass, and nothing that it builds gets into the patch.

use crate::execute::Execution;
use crate::isolation::{Entered, Isolation};
use crate::listing;
use crate::recorder::Recorder;
use bridge_base::failure::{AtPath, Kind, OrFail, Result, invalid};
use bridge_base::{files, text};
use bridge_confine::Pipes;
use bridge_exec::cli_folder::Sessions;
use bridge_exec::{Plan, Work};
use bridge_manifest::Tier;
use bridge_policy::hidden::{HiddenFiles, Why};
use bridge_policy::rules::Rules;
use bridge_policy::{Grants, Policy, Program, Protected, Subject, Workplace, is_generated, program};
use bridge_store::journal::Journal;
use bridge_store::{Verified, cli_database};
use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const LONGEST_COMMAND: usize = 64 << 10;
/// More is read than is shown, so that a secret at the cut is still known as one.
const READ_BYTES: usize = 16 << 10;
const SHOWN_BYTES: usize = 2000;
const TICK: Duration = Duration::from_millis(50);

/// The words in a path that mark a test, or a test runner's settings.
#[rustfmt::skip]
const TEST_WORDS: &[&str] = &[
    "test", "tests", "testing", "testdata", "spec", "specs", "e2e", "fixtures", "snapshots", "snap", "conftest", "pytest", "tox",
    "noxfile", "jest", "vitest", "mocharc", "rspec", "phpunit", "nextest", "playwright", "cypress",
];
/// The files that tell these programs what to run.
#[rustfmt::skip]
const RECIPES: &[(&str, &[&str])] = &[
    ("Makefile", &["make"]), ("justfile", &["just"]), ("Rakefile", &["rake"]), ("package.json", &["npm", "pnpm", "yarn", "bun"]),
    ("pyproject.toml", &["pytest"]), ("setup.cfg", &["pytest"]),
];

/// Refuses a command that could never start, before any agent has worked for nothing.
pub fn check_command(command: &[String], policy: &Policy) -> Result<()> {
    let Some(name) = command.first() else { return Ok(()) };
    if command.iter().map(String::len).sum::<usize>() > LONGEST_COMMAND || command.iter().any(|it| it.contains('\0')) {
        return Err(invalid("`verify` holds a NUL or more than 64 KiB; put it in a script."));
    }
    let is_found = match name.contains('/') {
        // The agent may have yet to write it.
        true => command.len() > 1 || !name.contains(' ') || Path::new(name).exists(),
        false => program::search_path(&policy.places).iter().any(|folder| folder.join(name).is_file()),
    };
    is_found.then_some(()).ok_or_else(|| {
        let name = text::one_line(name, 60);
        invalid(format!("`verify` starts with `{name}`, which is no program on PATH; give the program and each argument as a word of its own."))
    })
}

/// Whether a change to `path` could change what `command` checks.
fn is_test(path: &Path, command: &[String]) -> bool {
    let (whole, name) = (path.to_string_lossy(), path.file_name().unwrap_or_default());
    let is_named_so = |word: &str| {
        TEST_WORDS.contains(&&*word.to_ascii_lowercase())
            || ["Test", "Tests", "Spec"].iter().any(|it| word.ends_with(it))
    };
    let mut words = command.iter().flat_map(|word| word.split(|c: char| c.is_whitespace() || ";&|'\"".contains(c)));
    let is_used = |word: &str| {
        word.trim_start_matches("./") == whole
            || RECIPES.iter().any(|(file, programs)| name == *file && programs.contains(&word))
    };
    whole.split(|c: char| !c.is_ascii_alphanumeric()).any(is_named_so) || words.any(is_used)
}

impl Execution<'_> {
    fn verify_tier(&self) -> Tier {
        self.request.tier.min(Tier::WorkspaceWrite)
    }

    /// This is made before the agent starts, so that the user's later edits have no part in the verdict.
    pub fn copy_for_verify(&self) -> Result<Option<Entered>> {
        if self.request.verify.is_empty() || self.intent.isolation.is_none() {
            return Ok(None);
        }
        let host = &self.engine.host;
        let hidden = HiddenFiles::of_workspace(&host.policy, self.root, &self.agent.settings.grants);
        let (copy, confined) = (Isolation::for_verify(&host.state, self.id), host.policy.confines(self.verify_tier())?);
        copy.enter(self.id, Some(&hidden), &self.intent.workspace, confined, host).map(Some)
    }

    /// `journal` is that of a run in the workspace itself, so that an undo takes back what the command wrote too.
    pub fn verify(
        &self,
        copy: Option<Entered>,
        journal: Option<Arc<Journal>>,
        recorder: &mut Recorder<'_>,
    ) -> Result<Verified> {
        let (start, mut verified) = (Instant::now(), Verified::default());
        recorder.note("Verifying the result.")?;
        let changed = journal.as_ref().map(|journal| journal.changed_so_far()).unwrap_or_default();
        let (policy, mut grants) = (&self.engine.host.policy, self.agent.settings.grants.clone());
        // The run could read the files that it made itself, whatever they look like.
        let hidden = HiddenFiles::of_workspace(policy, self.root, &grants);
        let made = changed.iter().filter(|(_, is_new)| *is_new).map(|(path, _)| self.intent.workspace.join(path));
        grants.read.extend(made.filter(|path| hidden.judge_path(path) == Some(Why::Secret)));
        let changed = changed.into_iter().map(|(path, _)| path).collect();
        let filled = copy.as_ref().map_or(Ok(changed), |copy| self.fill(&copy.work));
        let outcome = filled.and_then(|mut tests| {
            tests.retain(|path| !is_generated(path) && is_test(path, &self.request.verify));
            verified.changed_tests = listing::named(&tests);
            self.run_command(copy, journal, grants, recorder, &mut verified)
        });
        let output = outcome.unwrap_or_else(|failure| failure.message);
        let redactor = self.engine.host.policy.redactor(&self.agent.settings.grants);
        let hide = |text: &str| recorder.redact(&redactor.text(text)).into_owned();
        let output = text::printable(hide(&output).trim_end());
        verified.output = output[output.ceil_char_boundary(output.len().saturating_sub(SHOWN_BYTES))..].into();
        verified.command = self.request.verify.iter().filter(|_| self.intent.prompt.kept).map(|it| hide(it)).collect();
        verified.duration_ms = start.elapsed().as_millis() as u64;
        Ok(verified)
    }

    /// Gives the second copy the run's work. Returns the files that it changes.
    fn fill(&self, work: &Path) -> Result<Vec<PathBuf>> {
        let (host, workspace) = (&self.engine.host, &self.intent.workspace);
        let isolation = Isolation::of(&host.state, self.intent.isolation.as_ref().unwrap_or(self.id));
        let outcome = isolation.conclude(self.id, workspace, &self.folder.patch(), host)?;
        outcome.missed.iter().try_for_each(|missed| Err(invalid(missed)))?;
        let rules = Rules::new(&Protected::in_workspace(workspace, &self.intent.also_protected, &host.policy)?);
        isolation
            .repeat_in(work, self.id, workspace, &rules)
            .or_fail(Kind::Denied, "Cannot repeat the work for verify")?;
        Ok(outcome.changed.into_iter().map(|(path, _)| path).collect())
    }

    /// Returns the end of the command's output.
    fn run_command(
        &self,
        entered: Option<Entered>,
        journal: Option<Arc<Journal>>,
        mut grants: Grants,
        recorder: &mut Recorder<'_>,
        verified: &mut Verified,
    ) -> Result<String> {
        let mut host = self.engine.host.clone();
        host.policy.withhold_credentials(&mut grants);
        let (work, copy, journal) = match entered {
            Some(Entered { work, copy, journal, .. }) => (work, Some(copy), journal.map(Arc::new)),
            None => (self.intent.workspace.clone(), None, journal),
        };
        // It must not find what the agent left in its temporary folder.
        let (usual, own) = (&self.folder.tmp, &self.folder.path.join("verify"));
        let tmp = &bridge_exec::tmp::remove(usual).and_then(|()| bridge_exec::tmp::make(usual)).storing(usual)?;
        files::private_dir(own).storing(own)?;
        let words = Vec::from_iter(self.request.verify.iter().map(OsString::from));
        let [program, arguments @ ..] = &words[..] else { return Err(invalid("`verify` is empty.")) };
        let place = Workplace { folder: &work, root: self.root, copy: copy.as_ref(), tier: self.verify_tier() };
        let start = copy.as_ref().filter(|copy| copy.original_at.is_some()).map_or(&work, |copy| &copy.original);
        let (subject, program) = (
            Subject::Command { grants: &grants, place, start },
            &Program { path: program.into(), ..Program::default() },
        );
        let reach = host.policy.authorize(bridge_policy::Request { subject, program, tmp })?;
        let run = bridge_exec::Run {
            plan: Plan::Command(arguments),
            streams: Default::default(),
            tag: self.intent.tag,
            sessions: Sessions::Any(Vec::new()),
            databases: &cli_database::Sqlite,
            cli_folders: &own.join("cli"),
            folder: own,
            journal: journal.map(|journal| journal as _),
            warden: Default::default(),
            asker: None,
        };
        let (running, Pipes { stdin, stdout, stderr, .. }) = bridge_exec::start(&reach, Work::Run(run), &host)?;
        drop(stdin);
        let (began, tail, (ended, end)) = (Instant::now(), Mutex::default(), mpsc::channel());
        let (child, mut stopped) = (&running.child, false);
        let exit = std::thread::scope(|scope| {
            scope.spawn(|| keep_end(stdout, &tail));
            scope.spawn(|| keep_end(stderr, &tail));
            scope.spawn(move || ended.send(child.wait()));
            loop {
                match end.recv_timeout(TICK) {
                    Err(RecvTimeoutError::Timeout) if !stopped => {
                        verified.timed_out = began.elapsed() >= Duration::from_millis(self.request.timeout_ms);
                        stopped = verified.timed_out || self.folder.cancel_requested();
                        stopped.then(|| child.stop());
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    exit => break exit.ok().flatten().unwrap_or_default(),
                }
            }
        });
        let finished = running.finish(exit)?;
        recorder.add_child(finished.traffic, exit.used);
        verified.refused = finished.refused.into_iter().take(10).map(|it| recorder.cleaned(it)).collect();
        if let Some(limit) = exit.exceeded {
            return Err(host.policy.past_limit(limit));
        }
        verified.exit_code = exit.code.filter(|_| !stopped);
        verified.passed = verified.exit_code == Some(0);
        let tail = Vec::from(tail.into_inner().unwrap_or_else(PoisonError::into_inner));
        Ok(bridge_exec::without_proxy_notice(&String::from_utf8_lossy(&tail)))
    }
}

fn keep_end(mut from: impl Read, tail: &Mutex<VecDeque<u8>>) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend(&buffer[..length]);
        let excess = tail.len().saturating_sub(READ_BYTES);
        tail.drain(..excess);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_known_by_its_name_or_by_the_command_that_uses_it() {
        let command = ["sh", "-c", "make && ./check.sh"].map(String::from);
        let tests = [
            "tests/a.rs",
            "a_test.go",
            "src/a.spec.ts",
            "__tests__/a.js",
            "FooTest.java",
            "conftest.py",
            "check.sh",
            "Makefile",
        ];
        for path in tests {
            assert!(is_test(path.as_ref(), &command), "{path}");
        }
        for path in ["src/latest.rs", "contest.py", "inspect.js", "package.json", "lib/check.sh"] {
            assert!(!is_test(path.as_ref(), &command), "{path}");
        }
    }
}
