// Makes adapters/NAME/recordings/ by running the real CLIs against the scripted model.
//
//     scripts/offline node adapters/record.mjs [NAME...]
//
// The CLIs are found on PATH. Each gets a scratch home, dummy keys and no other variable. They contact their
// vendors unasked, so this script refuses to start unless loopback is the only network. adapters/NAME/record.mjs says
// how to run a CLI: its default export is a `Cli`, or it exports `synthesize` for a CLI that cannot be run.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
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
 * @property {string} [resumes] The earlier case whose session is resumed. Any other name gives an unknown session.
 * @property {string} [tier] The default is workspace-write.
 *
 * @typedef {object} Cli
 * @property {boolean} preset Whether the caller makes a new session's id.
 * @property {(url: string) => Record<string, string>} files The files to write, by their path in the home folder.
 * @property {(url: string) => Record<string, string>} env
 * @property {(resume: boolean, request: Request) => string[]} args The adapter's tests check that it plans the same.
 * @property {(prompt: string) => string} [input] What goes to stdin and to `{prompt}` and `{prompt-file}`.
 * @property {RegExp} session Finds the id in the output.
 * @property {RegExp} [noise] Lines that are left out.
 * @property {string[]} [trimmed] More keys for TRIMMED.
 * @property {Case[]} [cases] More cases. One with the name of a common case takes its place.
 * @property {string} [program] For a generic adapter, which may export a list: the CLI, and the files' prefix.
 * @property {(request: Request, cwd: string, stdin: import("node:stream").Writable) => (line: string) => void} [converse]
 *   For a two-way protocol: takes stdin over, and returns a callback for each line of stdout.
 */

const UNKNOWN_SESSION = "00000000-0000-4000-8000-000000000000";
const TIMEOUT_MS = 120_000;

/** Keys whose values are the vendors' prompt text, or bulk that no adapter reads. */
const TRIMMED = ["sections", "toolsAdded", "skills", "messages", "toolTelemetry", "requestFingerprint"];

/** @type {Case[]} */
const CASES = [
  { name: "pong", prompt: "CODEWORD=heron [[pong]]", answer: "pong" },
  { name: "think", prompt: "[[think]]", answer: "pong" },
  { name: "shell", prompt: "[[shell:echo hello]]", answer: "done" },
  { name: "shell-fails", prompt: "[[shell:exit 3]]", answer: "done" },
  { name: "resume", prompt: "[[recall]]", answer: "recalled heron", resumes: "pong" },
  { name: "401", prompt: "[[401]]", failure: "auth" },
  { name: "429", prompt: "[[429]]", failure: "rate_limit" },
  { name: "quota", prompt: "[[quota]]", failure: "quota" },
  { name: "unknown-session", prompt: "[[pong]]", failure: "session_not_found", resumes: "none" },
];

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

/**
 * @param {string} line
 * @param {Cli} cli
 */
function trim(line, { trimmed = [] }) {
  if (!line.startsWith("{")) return line;
  const keys = [...TRIMMED, ...trimmed];
  return JSON.stringify(JSON.parse(line), (key, value) => (keys.includes(key) ? undefined : value));
}

/**
 * @param {string} name
 * @param {Cli} cli
 * @param {string} url
 * @param {string} root A scratch folder.
 */
async function record(name, cli, url, root) {
  const [home, cwd, tmp] = ["home", "workspace", "tmp"].map((folder) => join(root, folder));
  for (const folder of [home, cwd, tmp]) mkdirSync(folder, { recursive: true });
  for (const [path, text] of Object.entries(cli.files(url))) write(join(home, path), text);
  const env = { PATH: process.env.PATH, HOME: home, TMPDIR: tmp, ...cli.env(url) };
  /** @type {Map<string, string | null>} */
  const sessions = new Map();
  const cases = new Map([...CASES, ...(cli.cases ?? [])].map((each) => [each.name, each]));

  for (const [title, { prompt, answer = "", failure = null, resumes, tier = "workspace-write" }] of cases) {
    const fresh = cli.preset ? randomUUID() : undefined;
    const session = resumes ? (sessions.get(resumes) ?? UNKNOWN_SESSION) : fresh;
    /** @type {Request} */
    const request = { prompt, tier, session, resume: Boolean(resumes), options: {} };
    const outputFile = join(tmp, `${title}.output`);
    const input = cli.input?.(prompt) ?? prompt;
    const promptFile = join(tmp, `${title}.prompt`);
    write(promptFile, input);
    /** @type {Record<string, string | undefined>} */
    const slots = { session, workspace: cwd, tmp, prompt: input, "prompt-file": promptFile, "output-file": outputFile };
    const args = cli.args(request.resume, request);
    /** @param {string} word */
    const fill = (word) => word.replace(/\{\{|\}\}|\{([a-z-]+)\}/g, (all, key) => (key ? (slots[key] ?? all) : all[0]));

    const child = spawn(cli.program ?? name, args.map(fill), { cwd, env, timeout: TIMEOUT_MS });
    const onStdout = cli.converse?.(request, cwd, child.stdin);
    /** @type {Line[]} */
    const lines = [];
    let output = "";
    for (const channel of /** @type {const} */ (["stdout", "stderr"])) {
      // Split on "\n" alone: a carriage return can mean something to an adapter.
      let rest = "";
      /** @param {string} line */
      const keep = (line, ending = "\n") => {
        output += `${line}\n`;
        if (channel === "stdout") onStdout?.(line);
        if (!cli.noise?.test(line)) lines.push(/** @type {Line} */ ({ [channel]: trim(line, cli) + ending }));
      };
      child[channel].setEncoding("utf8").on("data", (chunk) => {
        const whole = (rest + chunk).split("\n");
        rest = whole.pop() ?? "";
        for (const line of whole) keep(line);
      });
      child[channel].on("end", () => rest && keep(rest, ""));
    }
    // A CLI that takes its prompt elsewhere may have exited before this is written.
    child.stdin.on("error", () => {});
    if (!onStdout) child.stdin.end(input);
    const [exit] = await once(child, "close");

    const expect = { answer, failure, session: cli.session.exec(output)?.[1] ?? null };
    sessions.set(title, expect.session);
    const left = existsSync(outputFile) ? trim(readFileSync(outputFile, "utf8"), cli) : undefined;
    const last = { exit, output_file: left };
    const header = { recording: 1, request: cli.program ? { ...request, config: { args } } : request, arguments: args };
    save(name, cli.program ? `${cli.program}-${title}` : title, [{ ...header, expect }, ...lines, last], (text) =>
      text.replaceAll(root, "").replaceAll(url, "http://model.invalid"),
    );
  }
}

/** @param {string} name */
function setUp(name) {
  return import(`./${name}/record.mjs`);
}

/** @param {string[]} names */
async function recordAll(names) {
  const root = mkdtempSync(join(tmpdir(), "recordings-"));
  const server = join(import.meta.dirname, "../tests/model/server.mjs");
  const log = join(root, "model.log");
  const model = spawn(process.execPath, [server, "0", log], { stdio: ["ignore", "pipe", "inherit"] });
  try {
    const [url] = await once(createInterface(model.stdout), "line");
    for (const name of names) {
      for (const cli of [(await setUp(name)).default].flat()) {
        await record(name, cli, url, join(root, name + (cli.program ?? "")));
      }
    }
  } finally {
    model.kill();
    rmSync(root, { recursive: true, force: true });
  }
}

const here = import.meta.dirname;
const known = readdirSync(here).filter((name) => existsSync(join(here, name, "record.mjs")));
const names = process.argv.length > 2 ? process.argv.slice(2) : known;
const online = Object.values(networkInterfaces()).some((addresses) => addresses?.some(({ internal }) => !internal));
if (online || names.some((name) => !known.includes(name))) {
  console.error(`usage: scripts/offline node adapters/record.mjs [${known.join("|")}]...`);
  process.exit(2);
}
const real = [];
for (const name of names) {
  const { synthesize } = await setUp(name);
  if (synthesize) synthesize((/** @type {string} */ title, /** @type {object[]} */ lines) => save(name, title, lines));
  else real.push(name);
}
if (real.length > 0) await recordAll(real);
