//! Signs in to an agent that opens no session until `authenticate` is called.

use serde_json::{Value, json};

use super::gemini::Gemini;
use super::methods::Methods;
use crate::{Failure, FailureKind, Request, Turn, acp_wire};

/// The id of `authenticate`. It lies apart from the ids that an adapter may give its prompt.
const AUTHENTICATE_ID: u64 = 1001;
/// An agent that is silent this long after `authenticate` is taken to be waiting for a person.
const PATIENCE_MS: u32 = 20_000;

/// What the client does with a message that came while the session was being opened.
pub(super) enum Next {
    /// It handles the message as usual.
    Pass,
    /// It drops the message.
    Wait,
    /// It asks for the session again.
    Reopen,
    /// It goes on with this session.
    Opened(Value),
    Fail(Failure),
}

/// `authenticate` is called at most once, so the states only ever go forward.
#[derive(Debug)]
enum State {
    Untried,
    Authenticating(String),
    Tried(String),
}

#[derive(Debug)]
pub(super) struct SignIn {
    /// The method that the operator named.
    pub(super) configured: Option<String>,
    variables: Vec<String>,
    methods: Methods,
    /// It is dropped as soon as the agent proves to be another.
    gemini: Option<Gemini>,
    state: State,
}

/// A call of `authenticate`.
pub(super) struct Attempt {
    pub(super) method: String,
    pub(super) meta: Option<Value>,
}

impl SignIn {
    pub(super) fn new(request: &Request) -> Self {
        let (variables, gemini) = (request.variables(), Some(Gemini::new(request)));
        Self { configured: None, variables, methods: Methods::default(), gemini, state: State::Untried }
    }

    /// `agent` is the result of `initialize`.
    pub(super) fn initialized(&mut self, agent: &Value) {
        self.methods = Methods::new(agent, &self.variables);
        self.gemini.take_if(|_| agent["agentInfo"]["name"] != "gemini-cli" || self.configured.is_some());
    }

    /// `answers_open` tells whether the message is the response to the client's request for the session.
    pub(super) fn receive(&mut self, message: &Value, answers_open: bool, turn: &mut Turn) -> Next {
        if message["method"].is_null() && message["id"] == AUTHENTICATE_ID {
            return self.authenticated(&message["error"], turn);
        }
        if matches!(self.state, State::Authenticating(_)) {
            return if answers_open { Next::Wait } else { Next::Pass };
        }
        let step = match &mut self.gemini {
            Some(gemini) => gemini.receive(message, answers_open, turn),
            None if answers_open && wants_sign_in(&message["error"]) => {
                let method = self.configured.as_deref().or(self.methods.best());
                Step::Refused(message["error"].clone(), method.map(|id| Attempt { method: id.to_owned(), meta: None }))
            }
            None => Step::Next(Next::Pass),
        };
        match step {
            Step::Next(next) => next,
            Step::Refused(_, Some(attempt)) if matches!(self.state, State::Untried) => self.authenticate(attempt, turn),
            Step::Refused(error, _) => Next::Fail(self.failure(&error)),
        }
    }

    fn authenticate(&mut self, Attempt { method, meta }: Attempt, turn: &mut Turn) -> Next {
        let mut params = json!({"methodId": method});
        if let Some(meta) = meta {
            params["_meta"] = meta;
        }
        turn.write_stdin(acp_wire::request(AUTHENTICATE_ID, "authenticate", &params));
        self.state = State::Authenticating(method);
        // This is the run's failure if the timer or the agent ends the run before the response comes.
        turn.expect_failure(Some(self.failure(&json!({"message": "It did not answer, and may wait for a person."}))));
        turn.set_standing_timer(Some(PATIENCE_MS));
        Next::Wait
    }

    fn authenticated(&mut self, error: &Value, turn: &mut Turn) -> Next {
        let State::Authenticating(method) = &self.state else { return Next::Wait };
        let method = method.clone();
        turn.expect_failure(None);
        turn.set_standing_timer(None);
        if error.is_null() {
            turn.warning(&format!("Signed in to the agent with its method `{method}`."));
        }
        self.state = State::Tried(method);
        match &mut self.gemini {
            _ if !error.is_null() => Next::Fail(self.failure(error)),
            Some(gemini) => gemini.authenticated(turn),
            None => Next::Reopen,
        }
    }

    fn failure(&self, error: &Value) -> Failure {
        let tried = match &self.state {
            State::Untried => "The agent needs a sign-in".to_owned(),
            State::Authenticating(method) | State::Tried(method) => {
                format!("The agent's sign-in with `{method}` failed")
            }
        };
        let methods = match self.methods.ids() {
            [] => String::new(),
            ids => format!(" (its methods: {})", ids.join(", ")),
        };
        Failure::new(FailureKind::Auth, &format!("{tried}{methods}: {}", acp_wire::error_text(error)))
    }
}

/// What a message means for the sign-in.
pub(super) enum Step {
    Next(Next),
    /// The agent has no fitting sign-in, as this error says. The attempt, if there is one, may give it one.
    Refused(Value, Option<Attempt>),
}

/// The protocol's code is also JSON-RPC's code for any server error, so the text may overrule it.
pub(super) fn wants_sign_in(error: &Value) -> bool {
    let text = acp_wire::error_text(error);
    match FailureKind::named_by(&text, None) {
        Some(kind) => kind == FailureKind::Auth,
        None => error["code"] == acp_wire::AUTH_REQUIRED && !crate::failure::names_unknown_session(&text, ""),
    }
}
