// How ../record.mjs runs codex.

/** @type {import("../record.mjs").Cli} */
export default {
  preset: false,
  files: (url) => ({
    ".codex/config.toml": [
      'model = "mock-model"',
      'model_provider = "mock"',
      "analytics.enabled = false",
      "[model_providers.mock]",
      'name = "mock"',
      `base_url = "${url}/v1"`,
      'env_key = "OPENAI_API_KEY"',
      'wire_api = "responses"',
    ].join("\n"),
  }),
  env: () => ({ OPENAI_API_KEY: "dummy" }),
  args: (resume) => [
    ...["exec", "--json", "--skip-git-repo-check", "-s", "danger-full-access"],
    ...["--config", "allow_login_shell=false", "--config", "features.plugins=false"],
    ...["--config", "skills.bundled.enabled=false", "--config", "features.shell_snapshot=false"],
    ...["--config", 'cli_auth_credentials_store="file"'],
    ...(resume ? ["resume", "{session}", "-"] : ["-"]),
  ],
  session: /"thread_id":"([^"]+)"/,
};
