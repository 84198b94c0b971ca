//! Any agent that speaks version 1 of the Agent Client Protocol, started as the operator's config describes it.

mod updates;

use bridge_sdk::acp_client::{Client, Options};
use bridge_sdk::{Adapter, Failure, FailureKind, Invocation, Json, Request, Turn, Value};

use updates::Updates;

struct Acp(Client<Updates>);
bridge_sdk::export!(Acp);

impl Adapter for Acp {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        let invocation = Invocation::new().args(request.setting("args").items().iter().map(Json::text));
        let model_in_args = invocation.has_slot("model");
        if model_in_args && request.model.is_none() {
            let message = "This agent needs a model; give `model`, or set its `default_model`.";
            return Err(Failure::new(FailureKind::InvalidInput, message));
        }
        let model = request.model.clone().filter(|_| !model_in_args);
        let options = Options { negotiate: true, ignore_stray_messages: true, prompt_id: 4, model };
        let client = Client::new(request, options, Updates::new(request))
            .with_auth_method(request.setting("auth_method").as_str());
        let invocation = client.connect(invocation);
        Ok((Self(client), invocation))
    }

    fn json(&mut self, message: &Value, turn: &mut Turn) {
        self.0.receive(message, turn);
    }
}

#[cfg(test)]
mod sign_in_tests;
#[cfg(test)]
mod tests;
