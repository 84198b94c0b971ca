//! Nous Research's Hermes Agent, through `hermes chat --quiet`.
//!
//! hermes writes plain text. The lines that it draws for a terminal (notices, diffs, reasoning) end in CRLF.
//! The answer or the provider's error comes last, in one piece, with the model's own line endings.

use bridge_sdk::{Adapter, Ending, Failure, FailureKind, Invocation, MAX_ANSWER_BYTES, Outcome, Request, Tier, Turn};

/// The default toolsets. They need no user to answer questions, and write neither memories nor scheduled jobs.
const TOOLSETS: &str = "--toolsets=terminal,file,web,vision,todo,skills,session_search";

/// The starts of the texts that hermes prints in the place of an answer, though it exits with 0.
const NO_ANSWER: &[&str] = &[
    "Codex response remained incomplete after ",
    "I apologize, but I encountered an error while processing the model response: ",
    "I apologize, but I encountered repeated errors: ",
    "Incomplete REASONING_SCRATCHPAD after ",
    "Model generated invalid tool call: ",
    "Operation interrupted: ",
    "Response truncated due to output length limit",
    "⚠️ **Thinking Budget Exhausted**",
    "⚠️ No reply: ",
];
const NO_PROVIDER: &str = "no API keys or providers found";
/// hermes prints this when it runs out of turns, and then a summary of its unfinished work.
const OUT_OF_TURNS: &str = "⚠️  Reached maximum iterations";

#[derive(Default)]
struct Hermes {
    printed: String,
    /// A box of reasoning has opened. hermes never closes it.
    reasoning: bool,
    /// A line of the answer looked like reasoning, and was left out.
    dropped_line: bool,
    out_of_turns: bool,
    /// The session id has arrived. hermes writes it last.
    ended: bool,
}
bridge_sdk::export!(Hermes);

impl Adapter for Hermes {
    const KEEP_LINE_ENDINGS: bool = true;

    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        let read_only = request.tier == Tier::ReadOnly;
        let toolsets = match request.has("toolsets") {
            true if read_only => {
                let message = "At read-only hermes has its file tools alone; leave out toolsets or raise the tier.";
                return Err(Failure::new(FailureKind::InvalidInput, message));
            }
            true => "--toolsets={option:toolsets}",
            false if read_only => "--toolsets=file",
            false => TOOLSETS,
        };
        // Without `--yolo`, hermes waits a minute for approval of each risky command, and nobody can give it.
        let mut invocation = Invocation::new()
            .args(["chat", "--cli", "--quiet", "--source=tool", toolsets])
            .args_if(!read_only, ["--yolo"])
            .args_if(request.model.is_some(), ["--model={model}"])
            .args_if(request.has("provider"), ["--provider={option:provider}"])
            .args_if(request.resume, ["--resume={session}", "--no-restore-cwd"])
            .args_per_image(request, ["--image={image}"])
            .arg("--query={prompt}")
            .prompt(as_plain_text(request.full_prompt()));
        if read_only {
            invocation = invocation.env("HERMES_WRITE_SAFE_ROOT", "{tmp}");
        }
        if request.confined {
            // hermes would try to install packages and a command scanner, which the jail does not allow.
            invocation = invocation.env("HERMES_DISABLE_LAZY_INSTALLS", "1").env("TIRITH_ENABLED", "false");
        }
        Ok((Self::default(), invocation))
    }

    fn stdout(&mut self, line: &str, turn: &mut Turn) {
        let (drawn, answer_started) = (line.ends_with("\r\n"), !self.printed.is_empty());
        if line.starts_with(OUT_OF_TURNS) && !answer_started && !(drawn && self.reasoning) {
            self.out_of_turns = true;
        } else if drawn && line.starts_with("┌─ Reasoning ") {
            turn.progress();
            *self = Self { reasoning: true, ended: self.ended, out_of_turns: self.out_of_turns, ..Self::default() };
        } else if drawn && self.reasoning {
            self.dropped_line |= answer_started;
        } else if drawn && !answer_started {
            match line.trim_start().strip_prefix('⚠') {
                Some(notice) => turn.warning(notice),
                None => turn.prose(line),
            }
        } else if self.printed.len() + line.len() > MAX_ANSWER_BYTES {
            turn.fail(Failure::new(FailureKind::BadOutput, "The answer is longer than 32 MiB."));
        } else if answer_started || !line.trim().is_empty() {
            self.printed.push_str(line);
        }
    }

    fn stderr(&mut self, line: &str, turn: &mut Turn) {
        if let Some(id) = line.strip_prefix("session_id: ") {
            self.ended = true;
            turn.session(id.trim());
        } else if line.starts_with("Session not found: ") {
            turn.fail(Failure::new(FailureKind::SessionNotFound, line));
        }
    }

    fn finish(self, mut turn: Turn, ending: &Ending) -> Outcome {
        // A line without its ending may be the start of a line of reasoning.
        let whole = self.printed.ends_with('\n');
        let text = if whole || !self.reasoning { self.printed.trim_end() } else { "" };
        if text.is_empty() || turn.has_failed() {
            return turn.outcome(ending);
        }
        // Mostly, only the exit code tells an answer from an error.
        match (ending.stopped.as_deref(), ending.exit_code) {
            (None, Some(0)) if text == "(empty)" || NO_ANSWER.iter().any(|start| text.starts_with(start)) => {
                turn.fail(failure(text));
            }
            (None, Some(0)) if self.ended && whole => {
                if self.dropped_line {
                    turn.warning("Lines that end in CRLF were left out: hermes ends its reasoning so too.");
                }
                turn.text(text);
                turn.complete();
                if self.out_of_turns {
                    turn.cut_short(Failure::new(FailureKind::CliFailed, "hermes reached its limit of turns."));
                }
            }
            (None, Some(1)) if self.ended || text.contains(NO_PROVIDER) => turn.fail(failure(text)),
            _ => turn.prose(text),
        }
        turn.outcome(ending)
    }
}

/// hermes reads a path at the start of the prompt as an image to attach, and `--` as no prompt. A line of plain text
/// is put before such a prompt.
fn as_plain_text(prompt: String) -> String {
    let start = prompt.trim_start().trim_start_matches(['"', '\'']);
    let special = start.starts_with(['/', '~', '.']) || start.starts_with("file://") || prompt == "--";
    if special { format!("The request:\n{prompt}") } else { prompt }
}

fn failure(text: &str) -> Failure {
    if text.contains(NO_PROVIDER) {
        Failure::new(FailureKind::Auth, text)
    } else if text.starts_with("Billing or credits exhausted") {
        Failure::new(FailureKind::Quota, text)
    } else {
        Failure::classify(text, None)
    }
}

#[cfg(test)]
mod tests;
