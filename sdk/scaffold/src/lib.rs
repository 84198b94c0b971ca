//! The bridge-host adapter for example.

use bridge_sdk::{Adapter, Failure, Invocation, Json, Request, Tier, Turn, Value};

struct Cli;
bridge_sdk::export!(Cli);

impl Adapter for Cli {
    /// Every argument must be declared in `adapter.toml`.
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        let invocation = Invocation::new()
            .args(["run", "--json"])
            .args_if(request.tier != Tier::ReadOnly, ["--write"])
            .args_if(request.model.is_some(), ["--model", "{model}"])
            .args_if(request.resume, ["--resume={session}"])
            .stdin(request.full_prompt());
        Ok((Self, invocation))
    }

    /// Takes each line of stdout that is a JSON object.
    fn json(&mut self, event: &Value, turn: &mut Turn) {
        match event["type"].text() {
            "session" => turn.session(event["id"].text()),
            "message" => turn.text(event["text"].text()),
            "error" => turn.fail(Failure::classify(event["message"].text(), None)),
            "end" => turn.done(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Cli;
    use bridge_sdk::testing;

    #[test]
    fn recordings_replay() {
        testing::check_recordings::<Cli>("recordings");
    }

    #[test]
    fn damaged_output_never_panics_and_cut_output_never_succeeds() {
        testing::check_hostile_output::<Cli>("recordings");
    }
}
