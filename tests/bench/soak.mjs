// Many runs through one server, 32 at a time, with crashes, time-outs, cancels and killed runners among them.
// usage: soak.mjs [RUNS]

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, machine, memory, procFile, processes, required } from "./rig.mjs";

const RUNS = Number(process.argv[2] ?? 10_000);
const AT_ONCE = 32;
const SLACK_MIB = 4;
/** A server keeps its spare runner for a minute. */
const SPARE_SECONDS = 65;
const world = machine();
const client = await new Client([required("BENCH_HOST"), `--max-parallel=${AT_ONCE}`], world.workspace, world.env).open();

/**
 * @param {string} name
 * @param {object} args
 */
const call = async (name, args) => (await client.call(name, args)).structuredContent;

/**
 * Starts a run that hangs, and waits until its CLI is up.
 * @param {number} number
 */
async function hanging(number) {
  const { run_id } = await call("ask_codex", { prompt: `hang ${number}`, wait_seconds: 0 });
  for (;;) {
    const status = await call("run_status", { run_id, compact: false });
    assert.equal(status.finished_at, null, JSON.stringify(status));
    if (status.session_id) return status;
    await sleep(50);
  }
}

/** @param {string} run_id */
async function ended(run_id) {
  await call("run_wait", { run_ids: [run_id], wait_seconds: 600 });
  return call("run_result", { run_id });
}

/**
 * @param {string} prompt
 * @param {object} [more]
 */
const ask = (prompt, more) => call("ask_codex", { prompt, wait_seconds: 600, ...more });

/** @type {[string, (number: number) => Promise<any>][]} How a run must end, and how to have one. */
const KINDS = [
  ...Array(5).fill(["completed", (/** @type {number} */ number) => ask(`ping ${number}`)]),
  ["completed", (number) => ask(`write ${number}`, { tier: "workspace-write" })],
  ["cli_failed", (number) => ask(`crash ${number}`)],
  ["timeout", (number) => ask(`hang ${number}`, { timeout_ms: 300 })],
  ["canceled", (number) => hanging(number).then(({ run_id }) => call("run_cancel", { run_id }).then(() => ended(run_id)))],
  ["interrupted", (number) => hanging(number).then((run) => process.kill(run.runner_pid, "SIGKILL") && ended(run.run_id))],
];

/** @type {Map<string, string>} */
const outcomes = new Map();
let next = 0;

/**
 * Goes on until `count` runs have ended, and then reads the idle server.
 * @param {number} count
 * @param {boolean} isCompared
 */
async function upTo(count, isCompared) {
  const worker = async () => {
    while (next < count) {
      const number = next++;
      const [expected, run] = KINDS[number % KINDS.length];
      const result = await run(number);
      assert.equal(result.error?.kind ?? result.status, expected, JSON.stringify(result));
      if (expected === "completed") assert.ok(result.answer.endsWith(` ${number}`), JSON.stringify(result));
      outcomes.set(result.run_id, expected);
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, worker));
  await sleep(1000);
  for (let waited = 0; isCompared && waited < SPARE_SECONDS && processes(world.home).length > 1; waited++) await sleep(1000);
  // The kernel drops and reloads a file's pages at will, so mapped files are counted and not weighed.
  const mib = memory(client.pid, "RssAnon") + memory(client.pid, "RssShmem") + memory(client.pid, "VmSwap");
  const mapped = procFile(client.pid, "maps").split("\n").filter((line) => line.includes(" /")).length;
  const reading = { descriptors: readdirSync(`/proc/${client.pid}/fd`).length, mapped, mib };
  console.log(`after ${count} runs: ${reading.descriptors} descriptors, ${mapped} mappings of files, ${mib.toFixed(1)} MiB of its own`);
  return reading;
}

const began = performance.now();
const readings = [];
for (let fifth = 1; fifth <= 5; fifth++) readings.push(await upTo(Math.ceil((RUNS * fifth) / 5), fifth === 1 || fifth === 5));

const logs = join(world.state, "logs");
const files = readdirSync(logs).filter((name) => name.endsWith(".jsonl"));
const lines = files.flatMap((name) => readFileSync(join(logs, name), "utf8").trimEnd().split("\n")).map((it) => JSON.parse(it));
assert.deepEqual([outcomes.size, lines.length], [RUNS, RUNS]);
assert.deepEqual(new Map(lines.map((line) => [line.runId, line.errorKind ?? line.runStatus])), outcomes);
execFileSync(required("BENCH_HOST"), ["audit", "verify"], { cwd: world.workspace, env: world.env });

const children = readdirSync(`/proc/${client.pid}/task`).map((task) => procFile(client.pid, `task/${task}/children`));
assert.deepEqual([processes(world.home), children.join("")], [[`${client.pid}`], ""], "stray processes");
const shortIds = new Set(readdirSync(join(world.state, "runs")).map((id) => id.slice(-8)));
const shortFolders = readdirSync(`/var/tmp/bh-${process.geteuid?.()}`).filter((name) => shortIds.has(name));
assert.deepEqual([...readdirSync(join(world.state, "tmp")), ...shortFolders], [], "temporary folders");
assert.ok(readings[4].descriptors <= readings[0].descriptors, "descriptors grew");
assert.ok(readings[4].mapped <= readings[0].mapped, "mappings of files grew");
assert.ok(readings[4].mib <= readings[0].mib + SLACK_MIB, "memory grew");
await client.close();
console.log(`passed: ${RUNS} runs in ${((performance.now() - began) / 1000).toFixed(0)} s, each with one audit line`);
