// How ../record.mjs runs opencode.

/** @type {import("../record.mjs").Cli} */
export default {
  preset: false,
  files: (url) => ({
    ".config/opencode/opencode.json": JSON.stringify({
      model: "mock/mock-model",
      provider: {
        mock: {
          npm: "@ai-sdk/openai-compatible",
          options: { baseURL: `${url}/v1`, apiKey: "dummy" },
          models: { "mock-model": { reasoning: true } },
        },
      },
    }),
  }),
  env: () => ({ OPENCODE_DISABLE_MODELS_FETCH: "1", OPENCODE_DISABLE_AUTOUPDATE: "1" }),
  args: (resume) => [
    ...["run", "--format=json", "--title=", "--print-logs", "--log-level=ERROR"],
    ...(resume ? ["--session={session}"] : []),
  ],
  session: /"sessionID":"([^"]+)"/,
  cases: [{ name: "denied", prompt: "[[shell:cat /etc/hostname]]", answer: "Running it.", failure: "denied" }],
};
