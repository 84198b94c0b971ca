// How ../record.mjs runs grok.

/** @type {import("../record.mjs").Cli} */
export default {
  preset: true,
  files: (url) => ({
    ".grok/config.toml": [
      'models.default = "mock-model"',
      "features.remote_fetch = false",
      "[model.mock-model]",
      'model = "mock-model"',
      `base_url = "${url}/v1"`,
      'env_key = "XAI_API_KEY"',
    ].join("\n"),
  }),
  env: () => ({ XAI_API_KEY: "dummy", GROK_MAX_RETRIES: "2", GROK_SESSION_REGISTRY: "0", GROK_TURN_SUMMARY: "0" }),
  args: (resume, { tier }) => [
    ...["--output-format", "streaming-json", "--no-auto-update", "--verbatim", "--prompt-file", "{prompt-file}"],
    ...(tier === "read-only"
      ? ["--permission-mode", "dontAsk", "--tools", "read_file,grep,list_dir"]
      : ["--always-approve"]),
    ...["--sandbox", "off", resume ? "--resume={session}" : "--session-id={session}"],
  ],
  session: /"sessionId":"([^"]+)"/,
  trimmed: ["commands", "output_file", "tools"],
  cases: [
    {
      name: "denied",
      prompt: '[[tool:=use_tool:{"tool_name":"server__write","tool_input":{}}]]',
      tier: "read-only",
      answer: "Running it.",
      failure: "denied",
    },
  ],
};
