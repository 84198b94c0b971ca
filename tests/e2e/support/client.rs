//! rmcp's MCP client, made blocking, on a server process that the test owns.

use super::PATIENCE;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientRequest, ElicitRequestParams, ElicitResult, ProgressNotificationParam,
};
use rmcp::service::{NotificationContext, PeerRequestOptions, RequestContext, RequestHandle, RunningService};
use rmcp::{ClientHandler, ClientServiceExt, RoleClient, ServiceExt};
use serde_json::{Value, json};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use tokio::runtime::Runtime;

/// Answers a client's elicitation forms.
#[derive(Clone, Default)]
pub struct Person {
    /// The result for each form in turn. With none left, the form stays open.
    pub answers: Arc<Mutex<Vec<Value>>>,
    pub forms: Arc<Mutex<Vec<Value>>>,
}

struct Handler {
    takes_tasks: bool,
    person: Option<Person>,
    progress: Mutex<Vec<String>>,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        if self.takes_tasks {
            info.capabilities = ClientCapabilities::builder().enable_tasks().build();
        }
        info.capabilities.elicitation =
            self.person.as_ref().map(|_| serde_json::from_value(json!({"form": {}})).unwrap());
        info
    }

    async fn create_elicitation(
        &self,
        form: ElicitRequestParams,
        call: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, rmcp::ErrorData> {
        let Person { answers, forms } = self.person.as_ref().expect("this client takes no forms");
        forms.lock().unwrap().push(json!(form));
        let answer = Some(answers.lock().unwrap()).filter(|all| !all.is_empty()).map(|mut all| all.remove(0));
        if answer.is_none() {
            call.ct.cancelled().await;
        }
        Ok(serde_json::from_value(answer.unwrap_or(json!({"action": "accept"}))).unwrap())
    }

    async fn on_progress(&self, progress: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        self.progress.lock().unwrap().extend(progress.message);
    }
}

#[derive(Debug)]
pub struct Reply {
    pub text: String,
    pub is_error: bool,
    /// The structured content.
    pub data: Value,
}

impl Reply {
    pub fn of(result: &Value) -> Self {
        let text = result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result:#}")).into();
        Self { text, is_error: result["isError"] == true, data: result["structuredContent"].clone() }
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(!self.is_error, "{self:#?}");
        self.data
    }

    /// The error's message, after checking its kind.
    #[track_caller]
    pub fn error(self, kind: &str) -> String {
        assert!(self.is_error && self.data["error"]["kind"] == kind, "expected {kind}: {self:#?}");
        self.data["error"]["message"].as_str().unwrap().into()
    }

    /// The JSON on the text's last line.
    #[track_caller]
    pub fn metadata(&self, adapter: &str) -> Value {
        let (_, line) = self
            .text
            .rsplit_once(&format!("\n\n---\n{adapter}-bridge metadata: "))
            .unwrap_or_else(|| panic!("{self:#?}"));
        assert!(!line.contains('\n'));
        serde_json::from_str(line).unwrap()
    }
}

/// Dropping it kills the server.
pub struct Client {
    service: RunningService<RoleClient, Handler>,
    pub server: tokio::process::Child,
    runtime: Runtime,
}

impl Client {
    pub fn connect(command: Command, takes_tasks: bool) -> Self {
        Self::with(command, takes_tasks, None, false)
    }

    /// With `stateless`, it speaks the protocol of 2026-07-28.
    pub fn with(command: Command, takes_tasks: bool, person: Option<Person>, stateless: bool) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (service, server) = runtime.block_on(async {
            let mut command = tokio::process::Command::from(command);
            let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
            let pipes = (server.stdout.take().unwrap(), server.stdin.take().unwrap());
            let handler = Handler { takes_tasks, person, progress: Mutex::default() };
            let preferred_versions = vec![rmcp::model::ProtocolVersion::V_2026_07_28];
            let service = match stateless {
                true => {
                    handler
                        .serve_with_lifecycle(pipes, rmcp::ClientLifecycleMode::Discover { preferred_versions })
                        .await
                }
                false => handler.serve(pipes).await,
            };
            (service.unwrap(), server)
        });
        Self { service, server, runtime }
    }

    fn send(&self, method: &str, params: Value) -> RequestHandle<RoleClient> {
        let request: ClientRequest = serde_json::from_value(json!({"method": method, "params": params})).unwrap();
        self.runtime.block_on(self.service.send_cancellable_request(request, PeerRequestOptions::no_options())).unwrap()
    }

    /// Any request. An error is the protocol's, as text.
    pub fn request(&self, method: &str, params: Value) -> Result<Value, String> {
        let handle = self.send(method, params);
        let response = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, handle.await_response()).await });
        response.expect("the server did not answer").map(|result| json!(result)).map_err(|error| error.to_string())
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Reply {
        Reply::of(&self.request("tools/call", json!({"name": tool, "arguments": arguments})).unwrap())
    }

    /// As [`Self::call`], and the client fills in the forms that the call ends with.
    pub fn call_with_forms(&self, tool: &str, arguments: Value) -> Reply {
        let call = serde_json::from_value(json!({"name": tool, "arguments": arguments})).unwrap();
        let result =
            self.runtime.block_on(async { tokio::time::timeout(PATIENCE, self.service.call_tool(call)).await });
        Reply::of(&json!(result.expect("the server did not answer").unwrap()))
    }

    /// Starts a call and does not wait for it.
    pub fn begin(&self, tool: &str, arguments: Value) -> RequestHandle<RoleClient> {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    pub fn cancel(&self, call: RequestHandle<RoleClient>) {
        self.runtime.block_on(call.cancel(None)).unwrap();
    }

    pub fn tools(&self) -> Vec<Value> {
        self.request("tools/list", json!({})).unwrap()["tools"].as_array().unwrap().clone()
    }

    pub fn tool_names(&self) -> Vec<String> {
        self.tools().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    /// The messages of the progress notifications so far.
    pub fn progress(&self) -> Vec<String> {
        self.service.service().progress.lock().unwrap().clone()
    }

    /// Closes the server's stdin, and returns its exit code.
    pub fn close(mut self) -> Option<i32> {
        self.runtime.block_on(async {
            self.service.close().await.unwrap();
            tokio::time::timeout(PATIENCE, self.server.wait()).await.unwrap().unwrap().code()
        })
    }
}
