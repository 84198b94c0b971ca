//! Any CLI that takes a prompt and writes plain text, as the operator's config describes it.

use bridge_sdk::{Adapter, Ending, Failure, FailureKind, Invocation, Json, Outcome, Request, Turn, cut};

struct Template {
    answers_in_file: bool,
    /// The last line of stdout that is not blank. It is kept because some CLIs print their error there.
    last_line: String,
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
            Ok((Self { answers_in_file, last_line: String::new() }, invocation))
        }
    }

    fn stdout(&mut self, line: &str, turn: &mut Turn) {
        if !line.trim().is_empty() {
            self.last_line = cut(line, 300);
        }
        if !self.answers_in_file {
            turn.text_delta(&format!("{line}\n"));
        }
    }

    fn finish(self, mut turn: Turn, ending: &Ending) -> Outcome {
        if let Some(answer) = ending.output_file.as_ref().filter(|_| self.answers_in_file) {
            turn.text(answer);
        }
        let ending = Ending { stderr: format!("{}\n{}", ending.stderr, self.last_line), ..ending.clone() };
        if ending.exit_code == Some(0) && ending.stopped.is_none() && turn.answer_so_far().trim().is_empty() {
            turn.fail(self.no_answer(&ending));
        }
        turn.complete();
        let mut outcome = turn.outcome(&ending);
        outcome.answer.truncate(outcome.answer.trim_end().len());
        outcome
    }
}

impl Template {
    fn no_answer(&self, ending: &Ending) -> Failure {
        let mut tail: Vec<_> = ending.stderr.lines().rev().filter(|line| !line.trim().is_empty()).take(3).collect();
        tail.reverse();
        let (tail, place) = (tail.join("\n"), if self.answers_in_file { "in its output file" } else { "on stdout" });
        match Failure::classify(&tail, None) {
            known if !known.is(FailureKind::CliFailed) => known,
            _ => Failure::new(FailureKind::BadOutput, &format!("The CLI left no answer {place}. {tail}")),
        }
    }
}

#[cfg(test)]
mod tests;
