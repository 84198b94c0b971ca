//! OpenAI's Codex CLI, through `codex exec --json`.

use bridge_sdk::{Adapter, Failure, FailureKind, Invocation, Json, Request, Tier, Turn, Usage, Value};

/// The arguments for a confined run. Without them, codex starts by rewriting its plugins, its bundled
/// skills and its shell snapshots, which the jail does not allow. It also uses a login shell, which
/// starts each command's output with an error about the user's profile, because the jail hides that file.
const CONFINED_ARGUMENTS: [&str; 10] = [
    "--config",
    "allow_login_shell=false",
    "--config",
    "features.plugins=false",
    "--config",
    "skills.bundled.enabled=false",
    "--config",
    "features.shell_snapshot=false",
    "--config",
    r#"cli_auth_credentials_store="file""#,
];

struct Codex;
bridge_sdk::export!(Codex);

impl Adapter for Codex {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        // codex takes an id that is not a UUID for a thread's name, and starts a new thread if no thread has that name.
        request.require_uuid()?;
        // codex's own sandbox cannot start inside the host's, and then fails every command silently.
        let sandbox = match request.tier {
            Tier::ReadOnly if !request.confined => "read-only",
            Tier::WorkspaceWrite if !request.confined => "workspace-write",
            _ => "danger-full-access",
        };
        // `-s` must come before `resume`. Without `-s`, a resumed thread keeps its earlier sandbox mode.
        let mut invocation = Invocation::new()
            .args(["exec", "--json", "--skip-git-repo-check", "-s", sandbox])
            .args_if(request.confined, CONFINED_ARGUMENTS)
            .args_if(request.model.is_some(), ["-m", "{model}"])
            .args_if(request.has("effort"), ["--config", "model_reasoning_effort={option:effort}"])
            // codex asks for strict mode, in which the provider refuses any other schema.
            .args_if(request.has_strict_schema(), ["--output-schema", "{schema-file}"])
            .args_per_image(request, ["--image={image}"])
            .args_if(request.resume, ["resume", "{session}"])
            .arg("-")
            .stdin(request.full_prompt());
        if request.confined {
            // This keeps the run's goals, queue and memories out of the databases that the user's own codex acts on.
            invocation = invocation.env("CODEX_SQLITE_HOME", "{folder:home}");
        }
        Ok((Self, invocation))
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        match event["type"].text() {
            "thread.started" => turn.session(event["thread_id"].text()),
            "item.started" => start_tool(&event["item"], turn),
            "item.completed" => complete_item(&event["item"], turn),
            // codex reports retries as errors too. An error from which it does not recover is the run's failure.
            "error" => turn.setback(&Failure::classify(event["message"].text(), None)),
            "turn.failed" | "thread.failed" => {
                turn.fail(Failure::classify(event["error"]["message"].text(), None));
                turn.done();
            }
            "turn.completed" => {
                report_usage(&event["usage"], turn);
                turn.done();
            }
            _ => {}
        }
    }

    fn stderr(&mut self, line: &str, turn: &mut Turn) {
        if line.starts_with("Error:") && line.contains("no rollout found") {
            turn.fail(Failure::new(FailureKind::SessionNotFound, line));
        }
    }
}

/// The name and input of an item that is a tool call.
fn tool(item: &Value) -> Option<(String, String)> {
    let kind = item["type"].text();
    let (name, input) = match kind {
        "command_execution" => (kind.to_owned(), "command"),
        "file_change" => (kind.to_owned(), "changes"),
        "web_search" => (kind.to_owned(), "query"),
        "collab_tool_call" => (item["tool"].display(), "prompt"),
        "mcp_tool_call" => (format!("{}.{}", item["server"].text(), item["tool"].text()), "arguments"),
        _ => return None,
    };
    Some((name, item[input].display()))
}

fn start_tool(item: &Value, turn: &mut Turn) {
    if let Some((name, input)) = tool(item) {
        turn.tool_started(item["id"].text(), &name, &input);
    }
}

fn complete_item(item: &Value, turn: &mut Turn) {
    match item["type"].text() {
        "agent_message" => turn.text(item["text"].text()),
        "reasoning" | "todo_list" => turn.progress(),
        "error" => turn.warning(item["message"].text()),
        _ => {
            let Some((name, input)) = tool(item) else {
                return;
            };
            let (id, status) = (item["id"].text(), item["status"].text());
            let error = item["error"]["message"].text();
            let result = item["result"]["content"].text_blocks();
            let output = [item["aggregated_output"].text(), &result, error].concat();
            // Some items are reported only after they have ended.
            turn.tool_started(id, &name, &input);
            turn.tool_ended(id, !matches!(status, "failed" | "declined"), &output);
            if status == "declined" {
                turn.refusal(&format!("{name} {input}"), "a higher tier");
            } else if error.contains("approval") {
                turn.refusal(&name, "default_tools_approval_mode in codex's config.toml");
            }
        }
    }
}

fn report_usage(usage: &Value, turn: &mut Turn) {
    turn.detail("cli_usage", usage);
    turn.usage(Usage {
        input_tokens: usage["input_tokens"].as_u64(),
        cached_tokens: usage["cached_input_tokens"].as_u64(),
        output_tokens: usage["output_tokens"].as_u64(),
        reasoning_tokens: usage["reasoning_output_tokens"].as_u64(),
        cost_usd: None,
        whole_session: true,
    });
}

#[cfg(test)]
mod tests;
