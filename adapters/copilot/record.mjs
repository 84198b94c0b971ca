// How ../record.mjs runs copilot.

/** @type {import("../record.mjs").Cli} */
export default {
  preset: true,
  files: () => ({}),
  env: (url) => ({
    COPILOT_PROVIDER_BASE_URL: `${url}/v1`,
    COPILOT_PROVIDER_API_KEY: "dummy",
    COPILOT_MODEL: "mock-model",
    COPILOT_OFFLINE: "true",
  }),
  args: (resume) => [
    ...["--output-format", "json", "--no-auto-update", "--allow-all-tools", "--usage-output-file", "{output-file}"],
    resume ? "--resume={session}" : "--session-id={session}",
  ],
  session: /"sessionId":"([^"]+)"/,
  noise: /^\{"type":"(session\.background_tasks_changed|model\.call_(start|finished))"/,
  cases: [{ name: "denied", prompt: "[[shell:cat /etc/hostname]]", answer: "done" }],
};
