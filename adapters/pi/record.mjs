// How ../record.mjs runs pi.

/** @type {import("../record.mjs").Cli} */
export default {
  preset: true,
  files: (url) => ({
    ".pi/agent/models.json": JSON.stringify({
      providers: {
        mock: {
          baseUrl: `${url}/v1`,
          api: "openai-completions",
          apiKey: "dummy",
          models: [{ id: "mock-model", reasoning: true, contextWindow: 1_000_000 }],
        },
      },
    }),
    ".pi/agent/settings.json": JSON.stringify({
      defaultProvider: "mock",
      defaultModel: "mock-model",
      retry: { maxRetries: 1, baseDelayMs: 10 },
    }),
  }),
  env: () => ({ PI_OFFLINE: "1" }),
  args: (resume) => [
    ...["--mode", "json", "-p", "--no-approve", "--no-extensions"],
    ...(resume ? ["--tools", "+bash,+edit,+write"] : []),
    ...[resume ? "--session" : "--session-id", "{session}"],
  ],
  session: /"type":"session".*?"id":"([^"]+)"/,
};
