//! Has Gemini CLI sign in over ACP as it does in a shell.
//!
//! In a shell, gemini uses the `selectedType` in its settings, and else the sign-in that its variables choose. Over
//! ACP, without a `selectedType`, it opens a new session with its API key whatever they choose, and loads no session.
//! `authenticate` mends both, but it replaces a `selectedType` and deletes the stored Google sign-in. So it is called
//! only once gemini has shown that it has no `selectedType`.

use std::mem::replace;

use serde_json::{Value, json};

use super::sign_in::{Attempt, Next, Step, wants_sign_in};
use crate::{Json, Request, Turn, acp_wire};

/// The id of each request that is sent here. Only one is open at a time.
const ID: u64 = 1002;
const API_KEY: &str = "gemini-api-key";
/// The variables that choose a sign-in, in gemini's order, with the method of each.
const SWITCHES: [(&str, &str); 2] =
    [("GOOGLE_GENAI_USE_GCA", "oauth-personal"), ("GOOGLE_GENAI_USE_VERTEXAI", "vertex-ai")];

#[derive(Debug)]
enum State {
    /// The client's first request for the session is open.
    Opening,
    /// A session is open, and `/about` is to tell whether gemini has a `selectedType`.
    Asking {
        session: Value,
        has_selected_type: Option<bool>,
    },
    /// `session/load` was refused without a reason. `session/new` is refused too if a `selectedType` is at fault.
    Probing,
    /// `authenticate` is open. The id is that of a new session which was opened before it.
    Authenticating(Option<String>),
    /// A new session is being opened, only to be loaded.
    Creating,
    /// The new session with this id is being loaded.
    Loading(String),
    Settled,
}

#[derive(Debug)]
pub(super) struct Gemini {
    /// The method that the variables choose, unless that is the API key.
    switched_to: Option<&'static str>,
    resumed: Option<String>,
    workspace: String,
    state: State,
}

impl Gemini {
    pub(super) fn new(request: &Request) -> Self {
        Self {
            switched_to: SWITCHES.iter().find(|(name, _)| request.variable_is_true(name)).map(|(_, method)| *method),
            resumed: request.resumed().map(str::to_owned),
            workspace: request.workspace.clone(),
            state: State::Opening,
        }
    }

    pub(super) fn receive(&mut self, message: &Value, answers_open: bool, turn: &mut Turn) -> Step {
        let (result, error) = (&message["result"], &message["error"]);
        if let State::Asking { has_selected_type, .. } = &mut self.state {
            let mut about = message["params"]["update"]["content"]["text"].text().lines();
            let selected = about.find_map(|line| line.strip_prefix("- Auth Type:"));
            *has_selected_type = selected.map(|name| !name.trim().is_empty()).or(*has_selected_type);
        }
        if !(answers_open || message["method"].is_null() && message["id"] == ID) {
            return Step::Next(Next::Pass);
        }
        let lacks_key = error["message"].text().starts_with("Gemini API key is missing");
        let next = match (replace(&mut self.state, State::Settled), self.switched_to) {
            (State::Opening, Some(_)) if error.is_null() => {
                let id = result["sessionId"].as_str().or(self.resumed.as_deref());
                let params = json!({"sessionId": id, "prompt": [{"type": "text", "text": "/about"}]});
                let asking = State::Asking { session: result.clone(), has_selected_type: None };
                self.send("session/prompt", &params, asking, turn)
            }
            (State::Opening, _) if self.resumed.is_some() && wants_sign_in(error) => {
                self.open(None, State::Probing, turn)
            }
            (State::Asking { session, has_selected_type: Some(false) }, Some(method)) => {
                return self.attempt(method, session["sessionId"].as_str());
            }
            (State::Asking { session, has_selected_type }, _) => {
                if has_selected_type.is_none() {
                    turn.warning(
                        "gemini did not tell its sign-in, which may not be the one that its variables choose.",
                    );
                }
                Next::Opened(session)
            }
            (State::Opening | State::Probing, Some(method)) if lacks_key => return self.attempt(method, None),
            (State::Probing, method) if error.is_null() => return self.attempt(method.unwrap_or(API_KEY), None),
            (State::Creating, _) if error.is_null() => self.load(result["sessionId"].text(), turn),
            (State::Loading(id), _) if error.is_null() => {
                let mut session = result.as_object().cloned().unwrap_or_default();
                session.insert("sessionId".to_owned(), id.into());
                Next::Opened(session.into())
            }
            _ if wants_sign_in(error) || !answers_open && !error.is_null() => {
                return Step::Refused(error.clone(), None);
            }
            _ => Next::Pass,
        };
        Step::Next(next)
    }

    /// `session/new` reads the settings from their file again, and gemini may not have been allowed to save the method
    /// there. `session/load` uses the settings in memory, so a new session is loaded too.
    pub(super) fn authenticated(&mut self, turn: &mut Turn) -> Next {
        match replace(&mut self.state, State::Settled) {
            _ if self.resumed.is_some() => Next::Reopen,
            State::Authenticating(Some(id)) => self.load(&id, turn),
            _ => self.open(None, State::Creating, turn),
        }
    }

    fn attempt(&mut self, method: &str, opened: Option<&str>) -> Step {
        // `session/new` insists on a key. The session is loaded with `method` before it calls a model, and `method`
        // takes no such key, so this one is never sent anywhere.
        let meta = (self.resumed.is_none() && opened.is_none()).then(|| json!({"api-key": "unused"}));
        self.state = State::Authenticating(opened.map(str::to_owned));
        Step::Refused(Value::Null, Some(Attempt { method: method.to_owned(), meta }))
    }

    fn load(&mut self, id: &str, turn: &mut Turn) -> Next {
        self.open(Some(id), State::Loading(id.to_owned()), turn)
    }

    /// Loads the session with this id, or else opens a new one.
    fn open(&mut self, id: Option<&str>, then: State, turn: &mut Turn) -> Next {
        let mut params = json!({"cwd": self.workspace, "mcpServers": []});
        if let Some(id) = id {
            params["sessionId"] = id.into();
        }
        self.send(if id.is_some() { "session/load" } else { "session/new" }, &params, then, turn)
    }

    fn send(&mut self, method: &str, params: &Value, then: State, turn: &mut Turn) -> Next {
        turn.write_stdin(acp_wire::request(ID, method, params));
        self.state = then;
        Next::Wait
    }
}
