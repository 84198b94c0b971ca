// How ../record.mjs runs claude.

/** @type {import("../record.mjs").Cli} */
export default {
  preset: true,
  files: () => ({}),
  env: (url) => ({
    ANTHROPIC_BASE_URL: url,
    ANTHROPIC_API_KEY: "dummy",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    CLAUDE_CODE_MAX_RETRIES: "1",
  }),
  args: (resume) => [
    ...["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"],
    ...["--setting-sources=user", "--strict-mcp-config", "--add-dir={workspace}"],
    ...["--permission-mode", "acceptEdits", "--allowedTools=Bash", "--settings", '{{"sandbox":{{"enabled":false}}}}'],
    resume ? "--resume={session}" : "--session-id={session}",
  ],
  input: (content) =>
    `${JSON.stringify({ type: "user", client_composed: true, message: { role: "user", content } })}\n`,
  session: /"subtype":"init".*?"session_id":"([^"]+)"/,
  trimmed: [
    ...["agents", "capabilities", "memory_paths", "messaging_socket_path", "plugins", "slash_commands"],
    ...["subagent_stats", "terminal_slash_commands", "tool_result_meta", "tool_use_result", "tools"],
  ],
  cases: [{ name: "denied", prompt: '[[tool:Read:{"file_path":"/etc/hostname"}]]', answer: "done" }],
};
