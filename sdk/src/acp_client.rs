//! A client for version 1 of the Agent Client Protocol (ACP): JSON-RPC, with one message on each line.
//!
//! [`Client`] initializes the agent, opens a session, selects a model if it was given one, and sends the prompt. It has
//! one request open at a time, and offers the agent no file or terminal service. The adapter's [`Handler`] interprets
//! what the agent sends.
//!
//! If the agent opens no session until `authenticate` is called, the client calls it once, with a method that needs no
//! person. When the host stops a run whose prompt was sent, the agent gets `session/cancel` first.

mod gemini;
mod methods;
mod sign_in;

use serde_json::{Value, json};

use self::sign_in::{Next, SignIn};
use crate::{Failure, FailureKind, Invocation, Json, Request, Turn, acp_wire, cut};

/// The ways in which one adapter's handshake differs from another's.
#[derive(Clone, Debug)]
pub struct Options {
    /// If true, the client sends its name and capabilities, checks the agent's protocol version, and resumes a session
    /// with the method that the agent advertises. If false, it declares nothing and resumes with `session/load`.
    pub negotiate: bool,
    /// If true, the client ignores updates that do not name its session, responses to any request but the open one, and
    /// every message after the end of the turn.
    pub ignore_stray_messages: bool,
    /// The id of the `session/prompt` request. The ids 1 and 2 are taken, and so is 3 if a model is selected.
    pub prompt_id: u64,
    /// The model to select once the session is open. The run fails if the agent does not offer it.
    pub model: Option<String>,
}

/// The client's requests, in the order in which it sends them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// `initialize`.
    Initialize,
    /// `session/new`, `session/resume` or `session/load`.
    OpenSession,
    /// `session/set_config_option` or `session/set_model`.
    SelectModel,
    /// `session/prompt`.
    Prompt,
}

/// A handler's answer to a request for permission.
#[derive(Clone, Debug)]
pub struct Permission {
    /// Whether the run's tier allows the tool call.
    pub allowed: bool,
    /// The text that names the call if it is reported as a refusal.
    pub target: String,
}

/// Interprets what an agent sends. If a method returns a failure, the client ends the run with it.
pub trait Handler {
    /// The settings to name when the tier allows a call but the agent offers no one-time approval for it.
    const AGENT_SETTINGS: &'static str;

    /// Takes the result of `initialize`.
    fn initialized(&mut self, _result: &Value) {}

    /// Takes an update that comes before the prompt is sent. An agent replays a loaded session's history in these.
    fn history_update(&mut self, _update: &Value) {}

    /// Takes an update that comes after the prompt is sent.
    fn update(&mut self, update: &Value, turn: &mut Turn) -> Result<(), Failure>;

    /// Decides on the tool call for which the agent asks permission.
    fn permission(&mut self, tool_call: &Value, turn: &mut Turn) -> Permission;

    /// Takes the result of `session/prompt`, which ends the turn.
    fn prompt_result(&mut self, result: &Value, turn: &mut Turn) -> Result<(), Failure>;

    /// Classifies the JSON-RPC error that the agent sent while the request of `step` was open.
    fn classify_error(&self, error: &Value, step: Step) -> Failure;
}

/// The client's side of one run.
#[derive(Debug)]
pub struct Client<H> {
    handler: H,
    options: Options,
    workspace: String,
    prompt: Value,
    /// The session to resume, and later the session that is open.
    session: Option<String>,
    /// The request that was sent last.
    step: Step,
    /// The method of the request that opens the session.
    open_with: &'static str,
    sign_in: SignIn,
    ended: bool,
}

impl<H: Handler> Client<H> {
    /// Makes a client that will send the request's prompt.
    pub fn new(request: &Request, options: Options, handler: H) -> Self {
        Self {
            handler,
            options,
            workspace: request.workspace.clone(),
            prompt: request.content_blocks(),
            session: request.resumed().map(str::to_owned),
            step: Step::Initialize,
            open_with: "session/new",
            sign_in: SignIn::new(request),
            ended: false,
        }
    }

    /// Names the method for `authenticate`, in place of the client's own choice.
    #[must_use]
    pub fn with_auth_method(mut self, id: Option<&str>) -> Self {
        self.sign_in.configured = id.map(str::to_owned);
        self
    }

    /// Puts the `initialize` request on the invocation's stdin, and keeps stdin open for the later requests.
    #[must_use]
    pub fn connect(&self, invocation: Invocation) -> Invocation {
        let mut params = json!({"protocolVersion": 1, "clientCapabilities": {}});
        if self.options.negotiate {
            params["clientCapabilities"] =
                json!({"fs": {"readTextFile": false, "writeTextFile": false}, "terminal": false});
            params["clientInfo"] = json!({"name": "bridge-host", "version": env!("CARGO_PKG_VERSION")});
        }
        invocation.stdin(acp_wire::request(self.id(Step::Initialize), "initialize", &params)).keep_stdin_open()
    }

    /// Takes one message from the agent.
    pub fn receive(&mut self, message: &Value, turn: &mut Turn) {
        if self.ended && turn.has_failed() {
            return;
        }
        let opening = !self.ended && self.step <= Step::OpenSession;
        let answers_open = message["method"].is_null() && message["id"] == self.id(Step::OpenSession);
        let next = if opening { self.sign_in.receive(message, answers_open, turn) } else { Next::Pass };
        let result = match next {
            Next::Pass if turn.has_failed() || self.options.ignore_stray_messages && self.is_stray(message) => Ok(()),
            Next::Pass => self.dispatch(message, turn),
            Next::Wait => Ok(()),
            Next::Reopen => {
                self.send_open(turn);
                Ok(())
            }
            Next::Opened(session) => self.use_session(&session, turn),
            Next::Fail(failure) => Err(failure),
        };
        if let Err(failure) = result {
            self.abort(failure, turn);
        }
    }

    /// Fails the run and has the host stop the agent.
    pub fn abort(&mut self, failure: Failure, turn: &mut Turn) {
        turn.fail(failure);
        self.end(turn);
    }

    fn end(&mut self, turn: &mut Turn) {
        self.ended = true;
        turn.set_standing_timer(None);
        turn.close_stdin();
        turn.done();
    }

    fn is_stray(&self, message: &Value) -> bool {
        match message["method"].as_str() {
            _ if self.ended => true,
            Some("session/update") => message["params"]["sessionId"].as_str() != self.session.as_deref(),
            Some(_) => false,
            // An agent that could not parse a request sends an error without an id.
            None if message["id"].is_null() => !message["error"].is_object(),
            None => message["id"] != self.id(self.step),
        }
    }

    fn dispatch(&mut self, message: &Value, turn: &mut Turn) -> Result<(), Failure> {
        let update = &message["params"]["update"];
        match message["method"].as_str() {
            None => self.take_response(message, turn)?,
            Some("session/update") if self.step == Step::Prompt => self.handler.update(update, turn)?,
            Some("session/update") => self.handler.history_update(update),
            // A message without an id is a notification, which gets no response.
            Some(_) if message["id"].is_null() => {}
            Some("session/request_permission") => self.answer_permission(message, turn),
            Some(_) => turn.write_stdin(acp_wire::method_not_found(message)),
        }
        Ok(())
    }

    fn answer_permission(&mut self, request: &Value, turn: &mut Turn) {
        let Permission { allowed, target } = self.handler.permission(&request["params"]["toolCall"], turn);
        let (response, granted) = acp_wire::permission(request, allowed);
        if !granted {
            turn.refusal(&target, if allowed { H::AGENT_SETTINGS } else { "a higher tier" });
        }
        turn.write_stdin(response);
    }

    fn take_response(&mut self, response: &Value, turn: &mut Turn) -> Result<(), Failure> {
        let error = &response["error"];
        if !error.is_null() {
            let failure = self.handler.classify_error(error, self.step);
            let text = failure.message.to_ascii_lowercase();
            let canceled = error["code"] == acp_wire::CANCELED || text.contains("abort") || text.contains("cancel");
            return if canceled && self.step == Step::Prompt { self.end_early(failure, turn) } else { Err(failure) };
        }
        let result = &response["result"];
        match self.step_answered_by(&response["id"]) {
            Some(Step::Initialize) => self.open_session(result, turn)?,
            Some(Step::OpenSession) => self.use_session(result, turn)?,
            Some(Step::SelectModel) => self.send_prompt(turn),
            Some(Step::Prompt) => match self.handler.prompt_result(result, turn) {
                Ok(()) => self.end(turn),
                Err(failure) => self.end_early(failure, turn)?,
            },
            None => {}
        }
        Ok(())
    }

    /// Ends a turn that may have been stopped by the host's own `session/cancel`, which must not hide the host's
    /// reason. An error of the provider is returned as it is.
    fn end_early(&mut self, failure: Failure, turn: &mut Turn) -> Result<(), Failure> {
        if failure.health().is_some() {
            return Err(failure);
        }
        turn.cut_short(failure);
        self.end(turn);
        Ok(())
    }

    /// The handshake never goes back, so a second response to an earlier request answers no step.
    fn step_answered_by(&self, id: &Value) -> Option<Step> {
        let steps = [self.step, Step::OpenSession, Step::Prompt];
        steps.into_iter().find(|&step| step >= self.step && *id == self.id(step))
    }

    /// `agent` is the result of `initialize`.
    fn open_session(&mut self, agent: &Value, turn: &mut Turn) -> Result<(), Failure> {
        if self.options.negotiate && agent["protocolVersion"] != 1 {
            let message = format!("The agent speaks version {} of ACP, and not 1.", agent["protocolVersion"]);
            return Err(Failure::new(FailureKind::BadOutput, &message));
        }
        self.handler.initialized(agent);
        let capabilities = &agent["agentCapabilities"];
        self.sign_in.initialized(agent);
        self.open_with = match self.session {
            None => "session/new",
            Some(_) if !self.options.negotiate => "session/load",
            Some(_) if capabilities["sessionCapabilities"]["resume"].is_object() => "session/resume",
            Some(_) if capabilities["loadSession"] == true => "session/load",
            Some(_) => return Err(invalid_input("This agent cannot resume a session; leave out session_id.")),
        };
        self.send_open(turn);
        Ok(())
    }

    fn send_open(&mut self, turn: &mut Turn) {
        self.send(Step::OpenSession, self.open_with, json!({"cwd": self.workspace, "mcpServers": []}), turn);
    }

    /// `session` is the result of the request that opened the session. It holds no id if the session was resumed.
    fn use_session(&mut self, session: &Value, turn: &mut Turn) -> Result<(), Failure> {
        let id = session["sessionId"].as_str().or(self.session.as_deref()).filter(|id| !id.is_empty());
        let id = id.ok_or_else(|| Failure::new(FailureKind::BadOutput, "The agent gave no session id."))?;
        turn.session(id);
        self.session = Some(id.to_owned());
        match &self.options.model {
            Some(model) => {
                let (method, params) = model_request(model, session)?;
                self.send(Step::SelectModel, method, params, turn);
            }
            None => self.send_prompt(turn),
        }
        Ok(())
    }

    fn send_prompt(&mut self, turn: &mut Turn) {
        turn.require_answer();
        self.send(Step::Prompt, "session/prompt", json!({"prompt": self.prompt}), turn);
        turn.write_stdin_on_stop(acp_wire::cancel(self.session.as_deref().unwrap_or_default()));
    }

    fn send(&mut self, step: Step, method: &str, mut params: Value, turn: &mut Turn) {
        if let Some(session) = &self.session {
            params["sessionId"] = json!(session);
        }
        self.step = step;
        turn.write_stdin(acp_wire::request(self.id(step), method, &params));
    }

    fn id(&self, step: Step) -> u64 {
        match step {
            Step::Initialize => 1,
            Step::OpenSession => 2,
            Step::SelectModel => 3,
            Step::Prompt => self.options.prompt_id,
        }
    }
}

/// The method and parameters that select `model`. An agent lists its models as a config option of the session, or, if
/// it is older, under `models`.
fn model_request(model: &str, session: &Value) -> Result<(&'static str, Value), Failure> {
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
        Err(invalid_input("This agent offers no choice of model; leave out `model`, or put {{model}} in its `args`."))
    } else if !offered.contains(&model) {
        Err(invalid_input(&format!("This agent has no model `{}`; pick from: {}", cut(model, 100), offered.join(", "))))
    } else {
        Ok(request)
    }
}

fn invalid_input(message: &str) -> Failure {
    Failure::new(FailureKind::InvalidInput, message)
}
