//! Any CLI that takes a prompt and writes plain text, as the operator's config describes it.

use bridge_sdk::{Adapter, Ending, Failure, FailureKind, Invocation, Json, Outcome, Request, Turn, cut};

/// Output of at most this many lines may be a notice or an error from start to end.
const SHORT_LINES: usize = 40;

struct Template {
    answers_in_file: bool,
}
bridge_sdk::export!(Template);

impl Adapter for Template {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        let invocation = Invocation::new().args(request.setting("args").items().iter().map(Json::text));
        let has = |slot: &str| invocation.has_slot(slot);
        let chosen = |setting, value| request.setting(setting).as_str().map(|given| given == value);
        let in_argument = chosen("prompt_transport", "arg").unwrap_or(has("prompt"));
        let answers_in_file = chosen("output_mode", "file").unwrap_or(has("output-file"));
        let prompt = request.full_prompt();
        let (size, limit) = (prompt.len() as u64, request.setting("max_prompt_bytes").as_u64().unwrap_or(u64::MAX));

        let refuse = |message: &str| Err(Failure::new(FailureKind::InvalidInput, message));
        if in_argument != has("prompt") {
            refuse("This agent's `prompt_transport` must be arg if its `args` hold {{prompt}}, and stdin if not.")
        } else if answers_in_file && !has("output-file") {
            refuse("This agent's `output_mode` is file, so its `args` need {{output_file}}.")
        } else if has("model") && request.model.is_none() {
            refuse("This agent needs a model; give `model`, or set its `default_model`.")
        } else if !has("model")
            && request.model.is_some()
            && request.setting("default_model") != request.model.as_deref().unwrap_or_default()
        {
            refuse("This agent's `args` hold no {{model}}, so it cannot pick one; leave out `model`.")
        } else if size > limit {
            refuse(&format!(
                "The prompt has {size} bytes and this agent takes {limit} (max_prompt_bytes); put the text in a workspace file."
            ))
        } else {
            let invocation = if in_argument { invocation.prompt(prompt) } else { invocation.stdin(prompt) };
            Ok((Self { answers_in_file }, invocation))
        }
    }

    fn stdout(&mut self, line: &str, turn: &mut Turn) {
        if self.answers_in_file {
            turn.prose(line);
        } else {
            turn.text_delta(&format!("{line}\n"));
        }
    }

    fn finish(self, mut turn: Turn, ending: &Ending) -> Outcome {
        if !self.answers_in_file {
            let suspect = possible_error(turn.answer_so_far(), ending);
            turn.prose(&suspect);
        } else if let Some(answer) = &ending.output_file {
            turn.text(answer);
        }
        // Plain text does not tell an answer from a notice, so only the known notices are caught.
        if let Some(notice) = Failure::from_notice(turn.answer_so_far()) {
            turn.fail(notice);
        }
        turn.require_answer();
        turn.complete();
        let mut outcome = turn.outcome(ending);
        outcome.answer.truncate(outcome.answer.trim_end().len());
        if let Some(failure) = outcome.failure.as_mut().filter(|failure| failure.is(FailureKind::BadOutput)) {
            let place = if self.answers_in_file { "in its output file" } else { "on stdout" };
            failure.message = failure.message.replacen("gave no answer", &format!("left no answer {place}"), 1);
        }
        outcome
    }
}

/// The part of stdout that may say why the run failed, since some CLIs print their error there.
fn possible_error(printed: &str, ending: &Ending) -> String {
    let lines = printed.lines().rev().filter(|line| !line.trim().is_empty());
    let mut lines: Vec<_> = lines.take(SHORT_LINES + 1).map(|line| cut(line, 1000)).collect();
    // A run that the host stopped was getting on if it wrote after its error. A login prompt may take a few lines.
    let is_prompt = || lines.iter().take(4).any(|line| Failure::classify(line, None).is(FailureKind::Auth));
    if lines.len() > SHORT_LINES || ending.stopped.is_some() && !is_prompt() {
        lines.truncate(1);
    }
    lines.reverse();
    lines.join("\n")
}

#[cfg(test)]
mod tests;
