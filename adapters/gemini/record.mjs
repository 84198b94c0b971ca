// How ../record.mjs runs gemini.

/** @type {import("../record.mjs").Cli} */
export default {
  preset: false,
  files: () => ({
    ".gemini/settings.json": JSON.stringify({
      security: { auth: { selectedType: "gemini-api-key" } },
      general: { maxAttempts: 2 },
    }),
  }),
  env: (url) => ({
    GOOGLE_GEMINI_BASE_URL: url,
    GEMINI_API_KEY: "dummy",
    GEMINI_MODEL: "mock-model",
    GEMINI_CLI_NO_RELAUNCH: "1",
  }),
  args: () => ["--acp", "--approval-mode", "default"],
  converse({ prompt, session, resume, tier }, cwd, stdin) {
    /** @param {object} message */
    const send = (message) => stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
    send({ id: 1, method: "initialize", params: { protocolVersion: 1, clientCapabilities: {} } });
    return (line) => {
      const { id, method, result } = JSON.parse(line);
      if (method === "session/request_permission") {
        const optionId = tier === "read-only" ? "cancel" : "proceed_once";
        send({ id, result: { outcome: { outcome: "selected", optionId } } });
      } else if (!method && (!result || id === 3)) {
        stdin.end();
      } else if (!method && id === 1) {
        const params = { cwd, mcpServers: [], sessionId: session };
        send({ id: 2, method: resume ? "session/load" : "session/new", params });
      } else if (!method) {
        const params = { sessionId: session ?? result.sessionId, prompt: [{ type: "text", text: prompt }] };
        send({ id: 3, method: "session/prompt", params });
      }
    };
  },
  session: /^\{"jsonrpc".*?"sessionId":"([^"]+)"/m,
  // Stack frames, and the maker's own opening message in a replayed history.
  noise: /^\s+at |<session_context>/,
  trimmed: ["authMethods", "availableCommands", "availableModels", "availableModes"],
  cases: [{ name: "denied", prompt: "[[shell:touch file]]", tier: "read-only", answer: "done" }],
};
