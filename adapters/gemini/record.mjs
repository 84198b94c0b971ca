// How ../record.mjs runs gemini.

/** @param {object} message */
const line = (message) => `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`;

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
  input: () => line({ id: 1, method: "initialize", params: { protocolVersion: 1, clientCapabilities: {} } }),
  reply(text, { prompt, session, resume, tier }, cwd) {
    const { id, method, result } = JSON.parse(text);
    if (method === "session/request_permission") {
      const optionId = tier === "read-only" ? "cancel" : "proceed_once";
      return line({ id, result: { outcome: { outcome: "selected", optionId } } });
    }
    if (method) return "";
    if (!result || id === 3) return null;
    if (id === 1) {
      const params = { cwd, mcpServers: [], sessionId: session };
      return line({ id: 2, method: resume ? "session/load" : "session/new", params });
    }
    const params = { sessionId: session ?? result.sessionId, prompt: [{ type: "text", text: prompt }] };
    return line({ id: 3, method: "session/prompt", params });
  },
  session: /^\{"jsonrpc".*?"sessionId":"([^"]+)"/m,
  // Stack frames, and the maker's own opening message in a replayed history.
  noise: /^\s+at |<session_context>/,
  trimmed: ["authMethods", "availableCommands", "availableModels", "availableModes"],
  cases: [{ name: "denied", prompt: "[[shell:touch file]]", tier: "read-only", answer: "done" }],
};
