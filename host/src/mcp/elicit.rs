//! Puts a run's question to the person through the client's elicitation form, which the calling model never sees.
//!
//! Before the protocol of 2026-07-28 the server sends a request. From then on it ends the call with `input_required`, and the
//! client calls again with the answer. A task has the question in its state.

use bridge_base::RunId;
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::Answer;
use bridge_engine::{Engine, Question};
use rmcp::RoleServer;
use rmcp::model::{
    ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationSchema, EnumSchema, InputRequest,
    InputRequests, InputRequiredResult, InputResponses, PrimitiveSchemaDefinition, ProtocolVersion, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(100);

/// How a call's client can be asked.
#[derive(Clone, Copy, PartialEq)]
pub enum Asking {
    Never,
    ByRequest,
    ByRetry,
}

impl Asking {
    pub fn of(call: &RequestContext<RoleServer>) -> Self {
        let has_form = call.client_capabilities().and_then(|it| it.elicitation).is_some_and(|it| it.supports_form());
        match call.protocol_version() {
            _ if !has_form => Self::Never,
            Some(version) if version.as_str() >= ProtocolVersion::V_2026_07_28.as_str() => Self::ByRetry,
            _ => Self::ByRequest,
        }
    }
}

fn request(question: &Question) -> ElicitRequest {
    let scope = || {
        EnumSchema::builder(vec!["run".into(), "workspace".into()])
            .title("Allow for")
            .description("run: until this run ends. workspace: stored, as by `bridge-host allow`.")
    };
    let scope = scope().with_default("run").unwrap_or_else(|_| scope()).build();
    let requested_schema = ElicitationSchema::new([("scope".into(), PrimitiveSchemaDefinition::Enum(scope))].into());
    ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: question.to_string(),
        requested_schema,
    })
}

pub fn requests(question: &Question) -> InputRequests {
    [(question.key.clone(), InputRequest::Elicitation(request(question)))].into()
}

/// The state only says which question this is. Its key is what no client can guess.
pub fn input_required(question: &Question) -> InputRequiredResult {
    InputRequiredResult::new(Some(requests(question)), Some(format!("{} {}", question.run, question.key)))
}

/// Anything but a well-formed acceptance refuses.
fn answer_in(result: &Value) -> Answer {
    let Ok(ElicitResult { action, content, .. }) = serde_json::from_value(result.clone()) else {
        return Answer::Cancel;
    };
    match (action, content.as_ref().and_then(|it| it.get("scope")).filter(|it| !it.is_null())) {
        (ElicitationAction::Accept, None) => Answer::AllowForRun,
        (ElicitationAction::Accept, Some(scope)) if scope == "run" => Answer::AllowForRun,
        (ElicitationAction::Accept, Some(scope)) if scope == "workspace" => Answer::AllowForWorkspace,
        (ElicitationAction::Decline, _) => Answer::Decline,
        _ => Answer::Cancel,
    }
}

pub fn take_answers(engine: &Engine, id: &RunId, responses: &InputResponses) -> Result<()> {
    engine.run(id)?;
    responses.iter().try_for_each(|(key, result)| engine.runs.answer_question(id, key, answer_in(result)))
}

/// Takes the answer from a call that is made again, and returns the run that the first call had begun.
pub fn take_retry(engine: &Engine, state: &str, responses: Option<InputResponses>) -> Result<RunId> {
    let (id, key) = state
        .split_once(' ')
        .ok_or_else(|| invalid("That requestState is not this server's; call again without it."))?;
    let (id, result) = (id.parse()?, responses.and_then(|mut all| all.remove(key)).unwrap_or_default());
    take_answers(engine, &id, &[(key.into(), result)].into()).map(|()| id)
}

/// Sends `elicitation/create`, and withdraws it if the question lapses first.
pub async fn ask(peer: rmcp::Peer<RoleServer>, engine: Arc<Engine>, question: Question) {
    let sent = peer
        .send_cancellable_request(ServerRequest::ElicitRequest(request(&question)), PeerRequestOptions::no_options());
    // If the client has gone, the question lapses.
    let Ok(mut sent) = sent.await else { return };
    while engine.runs.is_open(&question) {
        if let Ok(reply) = tokio::time::timeout(PAUSE, &mut sent.rx).await {
            let answer = reply.ok().and_then(|it| it.ok()).map_or(Answer::Cancel, |result| answer_in(&json!(result)));
            let left = engine.runs.answer_question(&question.run, &question.key, answer);
            return left.unwrap_or_else(|failure| tracing::warn!("{failure}"));
        }
    }
    let _ = sent.cancel(Some("The question has lapsed.".into())).await;
}
