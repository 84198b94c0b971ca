//! Drives the stand-in CLI, and goes wrong in the way that its `fault` option names.

use bridge_sdk::{Adapter, Ending, Failure, Invocation, Json, Outcome, Request, Turn, Value};
use std::hint::black_box;

struct Faulty(String);
bridge_sdk::export!(Faulty);

impl Faulty {
    /// `fault` is a misdeed and a stage, such as `loop in feed`. Returns a huge text if that is the misdeed.
    fn misbehave(&self, stage: &str) -> Option<String> {
        match self.0.strip_suffix(stage)?.strip_suffix(" in ")? {
            "loop" => while black_box(true) {},
            "hoard" => loop {
                black_box(Vec::<u8>::with_capacity(32 << 20).leak());
            },
            "trap" => std::process::abort(),
            _ => {}
        }
        Some("x".repeat(100 << 20))
    }
}

impl Adapter for Faulty {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        let this = Self(request.option("fault").text().to_owned());
        let invocation =
            Invocation::new().arg("exec").stdin(this.misbehave("plan").unwrap_or_else(|| request.full_prompt()));
        let invocation = match this.0.as_str() {
            "argument" => invocation.arg("--invented"),
            "higher tier" => invocation.arg("--write"),
            "prompt as argument" => invocation.literal(&request.prompt),
            "variable" => invocation.env("LD_PRELOAD", "x.so"),
            "files" => invocation.args(["--in", "{prompt-file}", "--out", "{output-file}"]),
            _ => invocation,
        };
        Ok((this, invocation))
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        if let Some(huge) = self.misbehave("feed") {
            turn.write_stdin(huge);
        }
        turn.text(event["item"]["text"].text());
        turn.complete();
    }

    fn finish(self, turn: Turn, ending: &Ending) -> Outcome {
        let mut outcome = turn.outcome(ending);
        outcome.answer = self.misbehave("finish").or(ending.output_file.clone()).unwrap_or(outcome.answer);
        outcome
    }
}
