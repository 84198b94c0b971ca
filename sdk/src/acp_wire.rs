//! Single messages of the Agent Client Protocol. [`acp_client`](crate::acp_client) decides which to send, and when.

use serde_json::{Value, json};

use crate::Json;

/// The code of the error with which an agent asks for a sign-in.
pub const AUTH_REQUIRED: i64 = -32000;

/// The code of the error with which an agent may answer a request that was canceled.
pub const CANCELED: i64 = -32800;

/// A request to the agent.
pub fn request(id: u64, method: &str, params: &Value) -> String {
    line(json!({"id": id, "method": method, "params": params}))
}

/// The notification that stops a session's turn.
pub fn cancel(session: &str) -> String {
    line(json!({"method": "session/cancel", "params": {"sessionId": session}}))
}

/// The response to a request for a service that the client does not offer.
pub fn method_not_found(request: &Value) -> String {
    line(json!({"id": request["id"], "error": {"code": -32601, "message": "Method not found"}}))
}

/// The response to a request for permission, and whether it grants the request. Only one-time options are
/// chosen, so a request that offers no one-time approval is denied even if it is `allowed`.
pub fn permission(request: &Value, allowed: bool) -> (String, bool) {
    let option = |kind: &str| request["params"]["options"].items().iter().find(|option| option["kind"] == kind);
    let granted = option("allow_once").filter(|_| allowed);
    let outcome = match granted.or(option("reject_once")) {
        Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
        None => json!({"outcome": "cancelled"}),
    };
    (line(json!({"id": request["id"], "result": {"outcome": outcome}})), granted.is_some())
}

/// The text in a tool call's update.
pub fn tool_output(update: &Value) -> String {
    update["content"].items().iter().map(|item| item["content"]["text"].text()).collect()
}

/// An error's message, with the details that agents put in its `data`.
pub fn error_text(error: &Value) -> String {
    let data = &error["data"];
    let details = [data, &data["details"], &data["detail"], &data["message"]].into_iter().find_map(Value::as_str);
    [error["message"].text(), details.unwrap_or_default()].join(" ").trim().to_owned()
}

fn line(mut message: Value) -> String {
    message["jsonrpc"] = json!("2.0");
    format!("{message}\n")
}
