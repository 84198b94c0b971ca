// How ../record.mjs runs gemini.

import { dialogue } from "../acp-dialogue.mjs";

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
  converse: dialogue({ negotiate: false, promptId: 3 }),
  session: /^\{"jsonrpc".*?"sessionId":"([^"]+)"/m,
  // This leaves out stack frames, and the message with which gemini itself opens a replayed history.
  noise: /^\s+at |<session_context>/,
  trimmed: ["authMethods", "availableCommands", "availableModels", "availableModes"],
  cases: [{ name: "denied", prompt: "[[shell:touch file]]", tier: "read-only", answer: "done" }],
};
