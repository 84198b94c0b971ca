//! The protocol side: lists the tools, and gives each call a thread.

use super::elicit::{self, Asking};
use super::tool::{Context, Reply, Tool};
use super::{prompts, tasks};
use crate::review::Roster;
use bridge_base::failure::{Failure, Kind, invalid};
use bridge_base::text;
use bridge_engine::Engine;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelTaskParams, CancelledNotificationParam, CreateTaskResult,
    GetPromptRequestParams, GetPromptResponse, GetTaskParams, GetTaskResult, Implementation, ListPromptsResult,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, RequestId, ServerCapabilities, ServerConfig,
    UpdateTaskParams,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub struct Server {
    pub name: &'static str,
    pub instructions: String,
    pub engine: Arc<Engine>,
    pub agents: Arc<bridge_config::Agents>,
    pub tools: Vec<Arc<Tool>>,
    pub style: super::tool::Style,
    pub roster: Option<Arc<Roster>>,
    pub has_prompts: bool,
    /// rmcp's own token also fires when the client merely goes away, which must not cancel a run.
    pub calls: Mutex<HashMap<RequestId, Arc<AtomicBool>>>,
    /// The keys of the questions that are with the client now.
    pub asked: Arc<Mutex<HashSet<String>>>,
}

impl Server {
    fn calls(&self) -> MutexGuard<'_, HashMap<RequestId, Arc<AtomicBool>>> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn question_sender(&self, call: &RequestContext<RoleServer>) -> Box<dyn Fn(bridge_engine::Question) + Send> {
        let (peer, engine, asked) = (call.peer.clone(), Arc::clone(&self.engine), Arc::clone(&self.asked));
        let runtime = tokio::runtime::Handle::current();
        Box::new(move |question| {
            let (peer, engine, asked, key) =
                (peer.clone(), Arc::clone(&engine), Arc::clone(&asked), question.key.clone());
            if asked.lock().unwrap_or_else(PoisonError::into_inner).insert(key.clone()) {
                runtime.spawn(async move {
                    elicit::ask(peer, engine, question).await;
                    asked.lock().unwrap_or_else(PoisonError::into_inner).remove(&key);
                });
            }
        })
    }

    async fn on_engine<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, ErrorData> {
        let engine = Arc::clone(&self.engine);
        tokio::task::spawn_blocking(move || work(&engine)).await.map_err(crashed)?.map_err(|failure| {
            match failure.kind {
                Kind::InvalidInput => ErrorData::invalid_params(failure.message, None),
                _ => ErrorData::internal_error(failure.message, None),
            }
        })
    }
}

fn crashed(error: tokio::task::JoinError) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::builder().enable_tools().enable_tasks().build();
        capabilities.prompts = self.has_prompts.then(Default::default);
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new(self.name, env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.iter().map(|tool| tool.listing()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        call: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = self.tools.iter().find(|tool| tool.name == request.name).cloned() else {
            let (name, known) =
                (text::one_line(&request.name, 60), text::listed(self.tools.iter().map(|tool| &tool.name)));
            return Err(ErrorData::invalid_params(
                format!("There is no tool `{name}`; the tools are: {known}. {}", self.instructions),
                None,
            ));
        };
        let retried = match (request.request_state, request.input_responses) {
            (Some(state), responses) => {
                Some(self.on_engine(move |engine| elicit::take_retry(engine, &state, responses)).await?)
            }
            (None, _) => None,
        };
        let (progress, mut messages) = tokio::sync::mpsc::channel(1);
        let context = Context {
            engine: Arc::clone(&self.engine),
            agents: Arc::clone(&self.agents),
            roster: self.roster.clone(),
            style: self.style,
            takes_tasks: call.client_capabilities().is_some_and(|it| it.supports_tasks()),
            canceled: Arc::clone(self.calls().entry(call.id.clone()).or_default()),
            asking: Asking::of(&call),
            send_question: self.question_sender(&call),
            retried,
            progress: Box::new(move |message| drop(progress.try_send(message))),
        };
        let work = tokio::task::spawn_blocking(move || tool.call(&context, request.arguments.unwrap_or_default()));
        // The messages end when the call does, so none follows its result.
        let mut count = 0.0;
        while let Some(message) = messages.recv().await {
            if let Some(token) = call.meta.get_progress_token().filter(|_| !call.ct.is_cancelled()) {
                count += 1.0;
                let _ =
                    call.peer.notify_progress(ProgressNotificationParam::new(token, count).with_message(message)).await;
            }
        }
        let reply = work.await;
        self.calls().remove(&call.id);
        match reply.map_err(crashed)? {
            Reply::Result(result) => Ok(result.into()),
            Reply::Question(question) => Ok(elicit::input_required(&question).into()),
            Reply::Task(id) => {
                self.on_engine(move |engine| {
                    Ok(CallToolResponse::Task(CreateTaskResult::new(tasks::task(&engine.run(&id)?))))
                })
                .await
            }
        }
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::with_all_items(if self.has_prompts { prompts::list() } else { Vec::new() }))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        let prompt = match self.has_prompts {
            true => prompts::get(&request.name, &request.arguments.unwrap_or_default(), self.style.can_follow_up),
            false => Err(invalid("This server has no prompts; they come with the tool set review.")),
        };
        prompt.map(Into::into).map_err(|failure| ErrorData::invalid_params(failure.message, None))
    }

    async fn on_cancelled(&self, notice: CancelledNotificationParam, _: NotificationContext<RoleServer>) {
        if let Some(canceled) = notice.request_id.and_then(|id| self.calls().get(&id).cloned()) {
            canceled.store(true, Ordering::Relaxed);
        }
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        call: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        let (style, can_ask) = (self.style, Asking::of(&call) != Asking::Never);
        self.on_engine(move |engine| {
            tasks::detailed(engine, &engine.run(&request.task_id.parse()?)?, style, can_ask).map(GetTaskResult::new)
        })
        .await
    }

    async fn update_task(&self, request: UpdateTaskParams, _: RequestContext<RoleServer>) -> Result<(), ErrorData> {
        self.on_engine(move |engine| elicit::take_answers(engine, &request.task_id.parse()?, &request.input_responses))
            .await
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: RequestContext<RoleServer>) -> Result<(), ErrorData> {
        self.on_engine(move |engine| engine.cancel(&request.task_id.parse()?, Duration::ZERO).map(drop)).await
    }
}
