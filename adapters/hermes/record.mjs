// How ../record.mjs runs hermes.

/** @type {import("../record.mjs").Cli} */
export default {
  preset: false,
  files: (url) => ({
    ".hermes/config.yaml": JSON.stringify({
      model: {
        provider: "custom",
        default: "mock-model",
        base_url: `${url}/v1`,
        api_key: "dummy",
        context_length: 1_000_000,
      },
    }),
  }),
  env: () => ({ HERMES_DISABLE_LAZY_INSTALLS: "1" }),
  args: (resume) => [
    ...["chat", "--cli", "--quiet", "--source=tool"],
    ...["--toolsets=terminal,file,web,vision,todo,skills,session_search", "--yolo"],
    ...(resume ? ["--resume={session}", "--no-restore-cwd"] : []),
    "--query={prompt}",
  ],
  session: /^session_id: (.+)$/m,
};
