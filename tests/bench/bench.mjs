// Measures bridge-host beside codex-mcp-server and sandbox-runtime, taking turns. docs/performance.md has the method.
// usage: bench.mjs [start] [call] [output] [scale] [proxy] [unpack] [cargo] [npm] [edit] [isolate] [apply]

import { execFileSync } from "node:child_process";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { cpus, release } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { proxy } from "./provider.mjs";
import * as writing from "./writing.mjs";
import { Client, machine, median, memory, required, runnerPeak } from "./rig.mjs";
import { inTurns, row } from "./table.mjs";

const MANY = 100_000;
const peers = join(required("BENCH_PEERS"), "node_modules/.bin");
const world = machine();

/**
 * @param {string[]} flags
 * @param {string} cwd
 */
const ours = (flags = [], cwd = world.workspace) => new Client([required("BENCH_HOST"), ...flags], cwd, world.env);
const peer = (env = world.env) => new Client([process.execPath, join(peers, "codex-mcp-server")], world.workspace, env);

/** The peer, with a `codex` on its PATH that starts the stand-in under sandbox-runtime. */
function sandboxedPeer() {
  const [folder, settings] = [join(world.root, "wrapped"), join(world.root, "srt.json")];
  const filesystem = { denyRead: [], allowWrite: [], denyWrite: [] };
  writeFileSync(settings, JSON.stringify({ filesystem, network: { allowedDomains: [], deniedDomains: [] } }));
  mkdirSync(folder);
  const script = `#!/bin/sh\nexec ${peers}/srt --settings ${settings} -- ${world.bin}/codex "$@"\n`;
  writeFileSync(join(folder, "codex"), script, { mode: 0o755 });
  return peer({ ...world.env, PATH: `${folder}:${world.env.PATH}` });
}

/**
 * A call counts only if the answer came back, through every layer.
 * @param {Client} client
 */
async function ask(client, prompt = "ping", tier = "read-only", layers = 3) {
  const { structuredContent: result } = await client.call("ask_codex", { prompt, tier, wait_seconds: 600 });
  const whole = result.answer === `did ${prompt}` && result.confinement.layers.length === layers;
  if (!whole) throw new Error(JSON.stringify(result));
}

/** @param {Client} client */
async function askPeer(client, prompt = "ping", expected = `did ${prompt}`) {
  const { content, isError } = await client.call("codex", { prompt });
  if (isError || !content[0].text.includes(expected)) throw new Error(content[0].text.slice(0, 500));
}

async function start() {
  // The resident size depends on how the page cache holds the binary, so the untimed first start reads it from disk.
  execFileSync("sync", [required("BENCH_HOST")]);
  execFileSync("dd", [`if=${required("BENCH_HOST")}`, "iflag=nocache", "count=0", "status=none"]);
  /** @type {number[][]} */
  const sizes = [[], []];
  const tasks = [ours, peer].map((launch, at) => async () => {
    const client = await launch().open();
    return () => sizes[at].push(memory(client.pid, "VmRSS")) && client.close();
  });
  const [us, them] = await inTurns(21, tasks);
  row("Start to `tools/list`", us, "ms", them, 1 / 25);
  row("The server's memory", median(sizes[0]), "MiB", median(sizes[1]), 1 / 4);
}

async function call() {
  const clients = [ours(), ours(["--no-namespaces", "--landlock-abi=4"]), peer(), sandboxedPeer()];
  const [best, floor, plain, sandboxed] = await Promise.all(clients.map((client) => client.open()));
  const [read, them, low] = await inTurns(201, [
    () => ask(best),
    () => askPeer(plain),
    () => ask(floor, "ping", "read-only", 2),
  ]);
  row("A `read-only` call", read, "ms", them, 3);
  row("The same without namespaces, at ABI 4", low, "ms", them);
  const firstCall = async (/** @type {boolean} */ isCold) => {
    if (isCold) rmSync(join(world.home, ".cache/bridge-host"), { recursive: true });
    const client = await ours().open();
    const began = performance.now();
    await ask(client);
    const took = performance.now() - began;
    await client.close();
    return took;
  };
  for (const [what, isCold, rounds] of /** @type {const} */ ([["with no spare", false, 21], ["with a cold cache", true, 7]])) {
    const times = [];
    while (times.length < rounds) times.push(await firstCall(isCold));
    row(`A server's first call, ${what}`, median(times), "ms", them);
  }
  const [wrapped] = await inTurns(7, [() => askPeer(sandboxed)]);
  row("The peer's call under sandbox-runtime", wrapped, "ms", them);
  await Promise.all(clients.map((client) => client.close()));
}

async function output() {
  const [us, them] = await Promise.all([ours().open(), peer().open()]);
  // The peer keeps only the start of a long output, so the answer never reaches its caller.
  const prompt = `flood ${1e8}`;
  const [ourTime, theirTime] = await inTurns(7, [() => ask(us, prompt), () => askPeer(them, prompt, "rg text")]);
  row("100 MB of output", ourTime, "ms", theirTime, 1.5);
  const peak = (/** @type {number} */ bytes) => runnerPeak(world.home, ask(us, `flood ${bytes}`));
  row("The runner's peak at 100 MB, against the limit", await peak(1e8), "MiB", 48, 1);
  row("The runner's peak at 1 GB, against the limit", await peak(1e9), "MiB", 48, 1);
  await Promise.all([us.close(), them.close()]);
}

/**
 * Copies the one stored run, row and folder, until there are many.
 * @param {string} state
 */
function multiplyRuns(state) {
  const db = new DatabaseSync(join(state, "state.db"), { timeout: 10_000 });
  const names = db.prepare("SELECT name FROM pragma_table_info('runs') WHERE name NOT IN ('seq', 'id')").all();
  const columns = names.map(({ name }) => name).join(", ");
  const copy = db.prepare(`INSERT INTO runs (id, ${columns}) SELECT ?, ${columns} FROM runs WHERE seq = 1`);
  db.exec("BEGIN");
  for (let count = 0; count < MANY; count++) {
    const id = `20260101T000000Z-${count.toString(16).padStart(8, "0")}`;
    copy.run(id);
    mkdirSync(join(state, "runs", id));
  }
  db.exec("COMMIT");
  db.close();
}

async function scale() {
  const [large, state] = [join(world.root, "large"), join(world.root, "old-state")];
  for (let count = 0; count < MANY; count++) {
    const folder = join(large, `${Math.floor(count / 100)}`);
    if (count % 100 === 0) mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, `${count}.txt`), "");
  }
  execFileSync("sh", ["-c", "git init --quiet && git add --all"], { cwd: large, env: world.env });
  const clients = await Promise.all([ours(), ours([], large), ours(["--state", state])].map((client) => client.open()));
  await ask(clients[2]);
  multiplyRuns(state);
  execFileSync("sync");
  const [usual, files, runs] = await inTurns(201, clients.map((client) => () => ask(client)));
  row("A call with 100,000 files, against none", files, "ms", usual, 1.2);
  row("A call with 100,000 past runs, against few", runs, "ms", usual, 1.2);
  await Promise.all(clients.map((client) => client.close()));
}

/** @type {Record<string, () => Promise<void>>} */
const parts = { start, call, output, scale, proxy, ...writing.parts };
console.log(`${cpus().length} x ${cpus()[0].model}, Linux ${release()}, Node ${process.versions.node}\n`);
console.log("| | bridge-host | Compared with | Ratio | Target |\n|---|---|---|---|---|");
for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(parts)) await parts[name]();
