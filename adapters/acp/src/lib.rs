//! A client for version 1 of the Agent Client Protocol: JSON-RPC, a message to a line.
//!
//! It has one request open at a time, and offers the agent no file or terminal service.

mod updates;

use bridge_sdk::acp_wire::{self, AUTH_REQUIRED};
use bridge_sdk::bindings::Piece;
use bridge_sdk::{Adapter, Failure, FailureKind, Invocation, Json, Request, Turn, Value, cut, json};

use updates::Updates;

/// The request that is open. Its number is the request's id.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Initialize = 1,
    Session,
    Model,
    Prompt,
    Over,
}

struct Acp {
    stage: Stage,
    workspace: String,
    prompt: String,
    session: Option<String>,
    /// The model to pick in the session.
    model: Option<String>,
    updates: Updates,
}
bridge_sdk::export!(Acp);

impl Adapter for Acp {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        let invocation = Invocation::new().args(request.setting("args").items().iter().map(Json::text));
        let model_in_args = invocation.arguments.iter().flatten().any(|piece| *piece == Piece::Slot("model".into()));
        if model_in_args && request.model.is_none() {
            return Err(invalid("This agent needs a model; give `model`, or set its `default_model`."));
        }
        let acp = Self {
            stage: Stage::Initialize,
            workspace: request.workspace.clone(),
            prompt: request.prompt_as_text(),
            session: request.resumed().map(str::to_owned),
            model: request.model.clone().filter(|_| !model_in_args),
            updates: Updates::new(request),
        };
        let params = json!({
            "protocolVersion": 1,
            "clientCapabilities": {"fs": {"readTextFile": false, "writeTextFile": false}, "terminal": false},
            "clientInfo": {"name": "bridge-host", "version": env!("CARGO_PKG_VERSION")},
        });
        let first = acp_wire::request(Stage::Initialize as u64, "initialize", &params);
        Ok((acp, invocation.stdin(first).keep_stdin_open()))
    }

    fn json(&mut self, message: &Value, turn: &mut Turn) {
        let (id, params) = (&message["id"], &message["params"]);
        match message["method"].as_str() {
            _ if self.stage == Stage::Over => {}
            Some("session/update") if params["sessionId"].as_str() != self.session.as_deref() => {}
            Some("session/update") if self.stage == Stage::Prompt => self.updates.report(&params["update"], turn),
            // A session that is loaded replays its history first.
            Some("session/update") => self.updates.note_history(&params["update"]),
            Some(_) if id.is_null() => {}
            Some("session/request_permission") => self.updates.decide(message, turn),
            Some(_) => turn.write_stdin(acp_wire::method_not_found(message)),
            // An agent that could not read a request answers without an id.
            None if *id == self.stage as u8 || id.is_null() && message["error"].is_object() => {
                self.respond(message, turn).unwrap_or_else(|failure| {
                    turn.fail(failure);
                    self.stage = Stage::Over;
                });
                if self.stage == Stage::Over {
                    turn.close_stdin();
                    turn.done();
                }
            }
            None => {}
        }
    }
}

impl Acp {
    fn respond(&mut self, response: &Value, turn: &mut Turn) -> Result<(), Failure> {
        if !response["error"].is_null() {
            return Err(self.failure(&response["error"]));
        }
        let result = &response["result"];
        let (stage, (method, mut params)) = match self.stage {
            Stage::Initialize => (Stage::Session, self.open_session(result)?),
            Stage::Session => {
                let id = result["sessionId"].as_str().or(self.session.as_deref()).filter(|id| !id.is_empty());
                let id = id.ok_or_else(|| Failure::new(FailureKind::BadOutput, "The agent gave no session id."))?;
                turn.session(id);
                self.session = Some(id.to_owned());
                match &self.model {
                    Some(model) => (Stage::Model, pick_model(model, result)?),
                    None => (Stage::Prompt, self.prompt()),
                }
            }
            Stage::Model => (Stage::Prompt, self.prompt()),
            Stage::Prompt | Stage::Over => {
                self.stage = Stage::Over;
                return self.updates.conclude(result, turn);
            }
        };
        if let Some(session) = &self.session {
            params["sessionId"] = json!(session);
        }
        self.stage = stage;
        turn.write_stdin(acp_wire::request(stage as u64, method, &params));
        Ok(())
    }

    fn open_session(&mut self, agent: &Value) -> Result<(&'static str, Value), Failure> {
        if agent["protocolVersion"] != 1 {
            let message = format!("The agent speaks version {} of ACP, and not 1.", agent["protocolVersion"]);
            return Err(Failure::new(FailureKind::BadOutput, &message));
        }
        self.updates.meet(agent["agentInfo"]["name"].text());
        let can = &agent["agentCapabilities"];
        let method = match self.session {
            None => "session/new",
            Some(_) if can["sessionCapabilities"]["resume"].is_object() => "session/resume",
            Some(_) if can["loadSession"] == true => "session/load",
            Some(_) => return Err(invalid("This agent cannot resume a session; leave out session_id.")),
        };
        Ok((method, json!({"cwd": self.workspace, "mcpServers": []})))
    }

    fn prompt(&self) -> (&'static str, Value) {
        ("session/prompt", json!({"prompt": [{"type": "text", "text": self.prompt}]}))
    }

    fn failure(&self, error: &Value) -> Failure {
        let (code, data) = (error["code"].as_i64(), &error["data"]);
        let details = [data, &data["details"], &data["message"]].into_iter().find_map(Value::as_str);
        let message = [error["message"].text(), details.unwrap_or_default()].join(" ");
        // Some agents give the provider's status as the code.
        let read = Failure::classify(&message, error["code"].as_u64());
        match self.stage {
            _ if !read.is(FailureKind::CliFailed) => read,
            _ if code == Some(AUTH_REQUIRED) => Failure::new(FailureKind::Auth, &message),
            // Few agents use the protocol's code for an unknown session.
            Stage::Session if self.session.is_some() => {
                Failure::new(FailureKind::SessionNotFound, &format!("The agent could not open the session: {message}"))
            }
            Stage::Model => invalid(&format!("The agent refused the model; pick another. It said: {message}")),
            _ => read,
        }
    }
}

/// Models are a config option of the session. Older agents list them under `models`.
fn pick_model(model: &str, session: &Value) -> Result<(&'static str, Value), Failure> {
    let mut options = session["configOptions"].items().iter();
    let (offered, request): (Vec<_>, _) = match options.find(|it| it["category"] == "model" || it["id"] == "model") {
        Some(option) => {
            let choices = option["options"].items().iter();
            let choices = choices.flat_map(|choice| choice["options"].items().iter().chain([choice]));
            let request = ("session/set_config_option", json!({"configId": option["id"], "value": model}));
            (choices.filter_map(|choice| choice["value"].as_str()).collect(), request)
        }
        None => {
            let choices = session["models"]["availableModels"].items().iter();
            let request = ("session/set_model", json!({"modelId": model}));
            (choices.filter_map(|choice| choice["modelId"].as_str()).collect(), request)
        }
    };
    if offered.is_empty() {
        Err(invalid("This agent offers no choice of model; leave out `model`, or put {{model}} in its `args`."))
    } else if !offered.contains(&model) {
        Err(invalid(&format!("This agent has no model `{}`; pick from: {}", cut(model, 100), offered.join(", "))))
    } else {
        Ok(request)
    }
}

fn invalid(message: &str) -> Failure {
    Failure::new(FailureKind::InvalidInput, message)
}

#[cfg(test)]
mod tests;
