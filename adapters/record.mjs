// Makes adapters/NAME/recordings/ by running the real CLIs against the scripted model.
//
//     scripts/offline node adapters/record.mjs [NAME...]
//
// The CLIs are found on PATH. Each gets a scratch home, dummy keys and no other variable. They call their makers
// unasked, so this refuses to start unless loopback is the only network. agy is not run: its recordings are written
// from its published format, and are marked as synthetic.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { networkInterfaces, tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";

/**
 * @typedef {{ stdout: string } | { stderr: string }} Line
 * @typedef {{ prompt: string, tier: string, session?: string, resume: boolean, options: object }} Request
 *
 * @typedef {object} Case
 * @property {string} name
 * @property {string} prompt
 * @property {string} [answer]
 * @property {string} [failure]
 * @property {string} [resumes] The name of an earlier case, or of none for a session that the CLI never saw.
 * @property {string} [only] The one CLI that the case is for.
 *
 * @typedef {object} Synthetic
 * @property {string} name
 * @property {Line[]} lines
 * @property {string} [answer]
 * @property {string} [failure]
 * @property {string} [session] The session that is resumed.
 * @property {number} [exit]
 *
 * @typedef {object} Cli
 * @property {boolean} preset Whether the caller makes a new session's id.
 * @property {(url: string) => Record<string, string>} files By their path in the home folder.
 * @property {(url: string) => Record<string, string>} env
 * @property {(resume: boolean) => string[]} args As the adapter plans them; its tests compare the two.
 * @property {RegExp} session Finds the id in stdout.
 * @property {RegExp} [noise] Lines that are left out.
 */

const UNKNOWN_SESSION = "00000000-0000-4000-8000-000000000000";
const TIMEOUT_MS = 120_000;

/** Keys whose values are the makers' prompt text, or bulk that no adapter reads. */
const TRIMMED = new Set(["sections", "toolsAdded", "skills", "messages", "toolTelemetry", "requestFingerprint"]);

/** @type {Case[]} */
const CASES = [
  { name: "pong", prompt: "CODEWORD=heron [[pong]]", answer: "pong" },
  { name: "think", prompt: "[[think]]", answer: "pong" },
  { name: "shell", prompt: "[[shell:echo hello]]", answer: "done" },
  { name: "shell-fails", prompt: "[[shell:exit 3]]", answer: "done" },
  { name: "denied", prompt: "[[shell:cat /etc/hostname]]", answer: "done", only: "copilot" },
  { name: "resume", prompt: "[[recall]]", answer: "recalled heron", resumes: "pong" },
  { name: "401", prompt: "[[401]]", failure: "auth" },
  { name: "429", prompt: "[[429]]", failure: "rate_limit" },
  { name: "quota", prompt: "[[quota]]", failure: "quota" },
  { name: "unknown-session", prompt: "[[pong]]", failure: "session_not_found", resumes: "none" },
];

/** @type {Record<string, Cli>} */
const CLIS = {
  codex: {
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
      ...["--config", "features.plugins=false", "--config", "skills.bundled.enabled=false"],
      ...["--config", "features.shell_snapshot=false"],
      ...(resume ? ["resume", "{session}", "-"] : ["-"]),
    ],
    session: /"thread_id":"([^"]+)"/,
  },
  copilot: {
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
  },
  pi: {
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
      ...[resume ? "--session" : "--session-id", "{session}"],
    ],
    session: /"type":"session".*?"id":"([^"]+)"/,
  },
};

/**
 * @param {string} path
 * @param {string} text
 */
function write(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
}

/**
 * @param {string} cli
 * @param {string} name
 * @param {object[]} records
 * @param {(text: string) => string} [clean]
 */
function save(cli, name, records, clean = (text) => text) {
  const text = records.map((record) => `${JSON.stringify(record)}\n`).join("");
  write(join(import.meta.dirname, cli, "recordings", `${name}.jsonl`), clean(text));
  console.log(`${cli} ${name}`);
}

/** @param {string} line */
function trim(line) {
  if (!line.startsWith("{")) return line;
  return JSON.stringify(JSON.parse(line), (key, value) => (TRIMMED.has(key) ? undefined : value));
}

/**
 * @param {string} name
 * @param {string} url
 * @param {string} root A scratch folder.
 */
async function record(name, url, root) {
  const cli = CLIS[name];
  const [home, cwd, tmp] = ["home", "workspace", "tmp"].map((folder) => join(root, folder));
  for (const folder of [home, cwd, tmp]) mkdirSync(folder, { recursive: true });
  for (const [path, text] of Object.entries(cli.files(url))) write(join(home, path), text);
  const env = { PATH: process.env.PATH, HOME: home, TMPDIR: tmp, ...cli.env(url) };
  /** @type {Map<string, string | null>} */
  const sessions = new Map();

  for (const { name: title, prompt, answer = "", failure = null, resumes, only = name } of CASES) {
    if (only !== name) continue;
    const fresh = cli.preset ? randomUUID() : undefined;
    const session = resumes ? (sessions.get(resumes) ?? UNKNOWN_SESSION) : fresh;
    /** @type {Request} */
    const request = { prompt, tier: "workspace-write", session, resume: Boolean(resumes), options: {} };
    const outputFile = join(tmp, `${title}.output`);
    const args = cli.args(request.resume);
    const filled = args.map((word) => word.replace("{session}", session ?? "").replace("{output-file}", outputFile));

    const child = spawn(name, filled, { cwd, env, timeout: TIMEOUT_MS });
    /** @type {Line[]} */
    const lines = [];
    let stdout = "";
    createInterface(child.stdout).on("line", (line) => {
      stdout += `${line}\n`;
      if (!cli.noise?.test(line)) lines.push({ stdout: `${trim(line)}\n` });
    });
    createInterface(child.stderr).on("line", (line) => lines.push({ stderr: `${line}\n` }));
    child.stdin.end(prompt);
    const [exit] = await once(child, "close");

    const expect = { answer, failure, session: cli.session.exec(stdout)?.[1] ?? null };
    sessions.set(title, expect.session);
    const last = { exit, output_file: existsSync(outputFile) ? trim(readFileSync(outputFile, "utf8")) : undefined };
    save(name, title, [{ recording: 1, request, arguments: args, expect }, ...lines, last], (text) =>
      text.replaceAll(root, "").replaceAll(url, "http://model.invalid"),
    );
  }
}

function writeAgy() {
  const id = "5f0c1d9e-7a42-4b6f-9c3d-2e8a1b7c4d60";
  const nonce = "0123456789abcdef0123456789abcdef";
  const marker = `AGY_RUN_COMPLETE_${nonce}`;
  /** @param {number} calls */
  const usage = (calls) => ({
    input_tokens: 11 * calls,
    output_tokens: 7 * calls,
    thinking_tokens: 0,
    cache_read_tokens: 0,
    total_tokens: 18 * calls,
  });
  /** @param {object} event */
  const line = (event) => ({ stdout: `${JSON.stringify(event)}\n` });
  /** @type {(index: number, type: string, state: string, more?: object) => Line} */
  const step = (step_index, step_type, state, more) =>
    line({ event: "step_update", step_update: { conversation_id: id, step_index, state, step_type, ...more } });
  /** @type {(status: string, response: string, more?: object) => Line} */
  const result = (status, response, more) =>
    line({
      event: "result",
      result: { conversation_id: id, status, response, num_turns: 1, usage: usage(1), ...more },
    });
  /** @type {(index: number, text: string, more?: object) => Line[]} */
  const reply = (index, text, more) => [
    step(index, "agent_response", "ACTIVE", { text_delta: `${text}\n${marker.slice(0, 9)}`, ...more }),
    step(index, "agent_response", "DONE", { text_delta: `${marker.slice(9)}\n`, usage: usage(1) }),
  ];
  /** @type {(state: string, more?: object) => Line} */
  const command = (state, more) =>
    step(1, "tool", state, {
      tool_name: "run_command",
      tool_info: { name: "run_command", parameters: { CommandLine: "echo hello" }, ...more },
    });
  const init = line({
    event: "init",
    conversation_id: id,
    init: { cwd: "/workspace", permission_mode: "request-review" },
  });
  const start = [init, step(0, "user_input", "DONE")];
  const pong = result("SUCCESS", `pong\n${marker}\n`);
  /** @type {(name: string, failure: string, error: string) => Synthetic} */
  const failed = (name, failure, error) => ({
    name,
    failure,
    exit: 3,
    lines: [...start, result("ERROR", "", { error })],
  });

  /** @type {Synthetic[]} */
  const cases = [
    { name: "pong", answer: "pong", lines: [...start, ...reply(1, "pong"), pong] },
    {
      name: "think",
      answer: "pong",
      lines: [...start, ...reply(1, "pong", { thinking: "Thinking about what to say." }), pong],
    },
    {
      name: "shell",
      answer: "pong",
      lines: [...start, command("ACTIVE"), command("DONE", { output: "hello\n" }), ...reply(2, "pong"), pong],
    },
    {
      name: "resume",
      answer: "pong",
      session: id,
      lines: [init, ...reply(3, "pong"), result("SUCCESS", `pong\n${marker}`, { num_turns: 2, usage: usage(2) })],
    },
    {
      name: "denied",
      failure: "denied",
      lines: [
        ...start,
        command("ACTIVE"),
        command("ERROR", { error: { type: "TOOL_ERROR", message: "permission denied" } }),
        result("SUCCESS", "", { denied_actions: [{ action: "command", display_name: "RunCommand" }] }),
      ],
    },
    {
      name: "print-timeout",
      answer: "Half of",
      failure: "timeout",
      lines: [...start, result("SUCCESS", "Half of"), { stderr: "[agy] print timeout after 30s\n" }],
    },
    { name: "blank", failure: "bad_output", lines: [...start, result("SUCCESS", "")] },
    failed("401", "auth", "authentication required"),
    failed("429", "rate_limit", "429 too many requests"),
    failed("quota", "quota", "RESOURCE_EXHAUSTED: quota reached. Resets in 4h33m29s"),
    { name: "unknown-session", failure: "session_not_found", session: UNKNOWN_SESSION, lines: start },
  ];
  for (const { name, lines, answer = "", failure = null, session, exit = 0 } of cases) {
    const resume = Boolean(session);
    const request = { prompt: "Hello.", tier: "workspace-write", session, resume, options: {}, nonce };
    const header = { recording: 1, synthetic: true, request, expect: { answer, failure, session: id } };
    save("agy", name, [header, ...lines, { exit }]);
  }
}

/** @param {string[]} names */
async function recordAll(names) {
  const root = mkdtempSync(join(tmpdir(), "recordings-"));
  const server = join(import.meta.dirname, "../tests/model/server.mjs");
  const log = join(root, "model.log");
  const model = spawn(process.execPath, [server, "0", log], { stdio: ["ignore", "pipe", "inherit"] });
  try {
    const [url] = await once(createInterface(model.stdout), "line");
    for (const name of names) await record(name, url, join(root, name));
  } finally {
    model.kill();
    rmSync(root, { recursive: true, force: true });
  }
}

const known = [...Object.keys(CLIS), "agy"];
const names = process.argv.length > 2 ? process.argv.slice(2) : known;
const real = names.filter((name) => name !== "agy");
const online = Object.values(networkInterfaces()).some((addresses) => addresses?.some(({ internal }) => !internal));
if (names.some((name) => !known.includes(name)) || (online && real.length > 0)) {
  console.error(`usage: scripts/offline node adapters/record.mjs [${known.join("|")}]...`);
  process.exit(2);
}
if (names.includes("agy")) writeAgy();
if (real.length > 0) await recordAll(real);
