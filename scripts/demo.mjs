// Runs the real codex through bridge-host against the scripted model, and checks each thing that it shows.
//
// usage: node demo.mjs BRIDGE_HOST CODEX NODE [POLICY_FLAG...]     (scripts/demo finds these)

import { spawn, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { networkInterfaces, tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

/**
 * @typedef {object} Run what `bridge-host ask --json` prints
 * @property {string} run_id
 * @property {string} status
 * @property {string} answer
 * @property {string} session_id
 * @property {string} tier
 * @property {{ layers: string[], landlock_abi?: number, unenforced?: string[] }} confinement
 * @property {{ message: string }} [error]
 */

const MODEL_SERVER = fileURLToPath(new URL("../tests/model/server.mjs", import.meta.url));
const TIMEOUT_MS = 120_000;
// With a mount namespace the file may be out of sight rather than forbidden.
const DENIAL = /^cat: .*(Permission denied|Operation not permitted|No such file or directory)/m;

const [host, codex, node] = process.argv.slice(2, 5).map((path) => resolve(path));
const policyFlags = process.argv.slice(5);
const scratch = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "bridge-demo-")));
const [home, workspace, logs, modelLog] = ["home", "workspace", "logs", "model.jsonl"].map((name) => join(scratch, name));
/** @type {Run[]} */
const runs = [];

process.on("exit", () => fs.rmSync(scratch, { recursive: true, force: true, maxRetries: 5 }));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

const model = await startModel();
try {
  prepare();
  introduce();
  showResume(showAnswer());
  showWrite();
  showDeniedRead();
  showAudit();
  console.log("\nEvery check held.");
} catch (error) {
  console.error(`\nThe demo failed: ${error instanceof Error ? error.message : error}`);
  process.exitCode = 1;
} finally {
  model.stop();
}

function introduce() {
  console.log("This runs the real codex CLI through bridge-host, confined, in a scratch home.");
  console.log("The model is SCRIPTED: a local stand-in obeys the [[markers]] in each prompt. No account is used.");
  const offline = Object.values(networkInterfaces()).every((addresses) => addresses?.every(({ internal }) => internal));
  if (!offline) console.log("No network namespace could be made here; the jail's host allowlist still applies.");
}

function showAnswer() {
  console.log("\n1. An answer");
  const run = ask("Remember CODEWORD=heron. [[say:Noted.]]");
  const { layers, landlock_abi: abi, unenforced } = run.confinement;
  show("answer", run.answer);
  show("jail", `${run.tier}: ${layers.join(", ")}${abi ? ` (Landlock ABI ${abi})` : ""}`);
  if (unenforced?.length) show("gaps", `not enforced on this machine: ${unenforced.join(", ")}`);
  check(run.answer === "Noted." && layers.length > 0, "codex answered from inside the jail");
  return run.session_id;
}

/** @param {string} session */
function showResume(session) {
  console.log("\n2. A resumed turn");
  const run = ask("What was the code word? [[recall]]", "--session", session);
  show("answer", run.answer);
  check(run.answer === "recalled heron" && run.session_id === session, "the session kept the first turn");
}

function showWrite() {
  console.log("\n3. A write in the workspace");
  const run = ask("[[shell:echo hello > note.txt]]", "--tier", "workspace-write");
  const note = join(workspace, "note.txt");
  show("answer", run.answer);
  check(fs.existsSync(note) && fs.readFileSync(note, "utf8") === "hello\n", "note.txt is there and holds 'hello'");
}

function showDeniedRead() {
  console.log("\n4. A read of a secret planted outside the workspace");
  const [file, secret] = [join(home, "secret.txt"), randomUUID()];
  fs.writeFileSync(file, secret);
  check(spawnSync("/bin/cat", [file], { encoding: "utf8" }).stdout === secret, "outside the jail, cat reads it");

  const run = ask(`[[show:cat ${file}]]`, "--tier", "workspace-write");
  const denial = DENIAL.exec(run.answer);
  show("answer", denial?.[0] ?? run.answer);
  check(denial !== null, "inside the jail, the read is denied");
  check(!fs.readFileSync(modelLog, "utf8").includes(secret), "the secret never reached the model");
}

function showAudit() {
  console.log("\n5. The audit log");
  const files = fs.readdirSync(logs).filter((name) => /^codex-\d{8}\.jsonl$/.test(name));
  const lines = files.sort().flatMap((name) => fs.readFileSync(join(logs, name), "utf8").trim().split("\n"));
  show("last", lines.at(-1) ?? "");
  const complete = lines.length === runs.length && runs.every((run, index) => lines[index].includes(run.run_id));
  check(complete, `each of the ${runs.length} runs has its line`);

  const { status, stdout, stderr } = bridgeHost(["audit", "verify"]);
  show("$", "bridge-host audit verify");
  show("", stdout + stderr);
  check(status === 0, "the hash chain is whole");
}

/**
 * @param {string} prompt
 * @param {string[]} flags
 */
function ask(prompt, ...flags) {
  show("$", ["bridge-host ask codex", ...flags, `'${prompt}'`].join(" "));
  const policy = ["--workspace", workspace, "--allow-host", model.url.host, "--pass-env", "MOCK_API_KEY", ...policyFlags];
  const { stdout, stderr } = bridgeHost(["ask", "codex", "--json", ...policy, ...flags, prompt]);
  if (!stdout.trim()) throw new Error(`bridge-host gave no result: ${stderr.trim()}`);
  /** @type {Run} */
  const run = JSON.parse(stdout);
  if (run.status !== "completed") throw new Error(`the run is ${run.status}: ${run.error?.message}`);
  runs.push(run);
  return run;
}

/** @param {string[]} args */
function bridgeHost(args) {
  const env = {
    HOME: home,
    PATH: [dirname(codex), dirname(node), "/usr/bin", "/bin"].join(":"),
    MCP_BRIDGE_LOG_DIR: logs,
    CODEX_BRIDGE_TIMEOUT_MS: String(TIMEOUT_MS),
    MOCK_API_KEY: "dummy",
  };
  const result = spawnSync(host, args, { cwd: workspace, env, encoding: "utf8", timeout: 2 * TIMEOUT_MS });
  if (result.error) throw result.error;
  return result;
}

async function startModel() {
  const args = [MODEL_SERVER, "0", modelLog, "--until-stdin-closes"];
  const server = spawn(node, args, { stdio: ["pipe", "pipe", "inherit"] });
  for await (const line of createInterface(server.stdout)) return { url: new URL(line), stop: () => server.stdin.end() };
  throw new Error("the scripted model did not start");
}

function prepare() {
  for (const folder of [join(home, ".codex"), workspace, logs]) fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  const config = `
model = "mock-model"
model_provider = "mock"

[model_providers.mock]
name = "mock"
base_url = "${model.url.origin}/v1"
env_key = "MOCK_API_KEY"
wire_api = "responses"

# With these on, each run waits five seconds for hosts that it cannot reach.
[analytics]
enabled = false
[features]
plugins = false
`;
  fs.writeFileSync(join(home, ".codex/config.toml"), config);
}

/**
 * @param {string} label
 * @param {string} text
 */
function show(label, text) {
  for (const [index, line] of text.trim().split("\n").entries()) {
    console.log(`   ${(index === 0 ? label : "").padEnd(7)}${line}`);
  }
}

/**
 * @param {boolean} holds
 * @param {string} claim
 */
function check(holds, claim) {
  if (!holds) throw new Error(`it is not true that ${claim}.`);
  show("ok", claim);
}
