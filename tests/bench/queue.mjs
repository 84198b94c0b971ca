// Fills the queue to its default limit behind runs that hang, weighs it, and lets it drain.
// usage: queue.mjs [RUNS]

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, machine, procFile, processes, required } from "./rig.mjs";

const DEFAULT_LIMIT = 1000;
const QUEUED = Number(process.argv[2] ?? DEFAULT_LIMIT);
const world = machine();
const client = await new Client([required("BENCH_HOST")], world.workspace, world.env).open();

/**
 * @param {string} name
 * @param {object} args
 */
const call = async (name, args) => (await client.call(name, args)).structuredContent;

/** @param {string} prompt */
const start = (prompt) => call("ask_codex", { prompt, wait_seconds: 0 });

/**
 * @param {string} what
 * @param {() => Promise<unknown>} work
 */
async function timed(what, work) {
  const began = performance.now();
  await work();
  console.log(`${what}: ${((performance.now() - began) / 1000).toFixed(2)} s`);
}

/** @param {(pid: string) => number} read */
const total = (read) => processes(world.home).reduce((sum, pid) => sum + read(pid), 0);
const cpuSeconds = () => total((pid) => Number.parseInt(procFile(pid, "schedstat")) / 1e9 || 0);
const mib = () => total((pid) => Number(/Pss:\s+(\d+)/.exec(procFile(pid, "smaps_rollup"))?.[1] ?? 0) / 1024);

const blockers = [await start("hang 1"), await start("hang 2"), await start("hang 3")];
/** @type {string[]} */
const waiting = [];
await timed(`queueing ${QUEUED} runs`, async () => {
  for (let number = 0; number < QUEUED; number++) waiting.push((await start(`ping ${number}`)).run_id);
});
if (QUEUED === DEFAULT_LIMIT) {
  await timed("refusing one more", async () => assert.match((await start("ping")).error.message, /queue is full/));
}

const [before, began] = [cpuSeconds(), performance.now()];
await sleep(10_000);
const cores = (cpuSeconds() - before) / ((performance.now() - began) / 1000);
const [memory, count] = [mib(), processes(world.home).length];
console.log(`while they wait: ${cores.toFixed(3)} cores, ${memory.toFixed(0)} MiB, ${count} processes with the three CLIs`);
assert.ok(memory < 100 && cores < 0.05 && count <= 15 + blockers.length * 2, "a waiting run must cost next to nothing");

await timed("canceling the last", async () => {
  assert.equal((await call("run_cancel", { run_id: waiting.pop() })).status, "canceled");
});
await timed("draining the rest", async () => {
  for (const { run_id } of blockers) await call("run_cancel", { run_id });
  for (const [number, run_id] of waiting.entries()) {
    await call("run_wait", { run_ids: [run_id], wait_seconds: 600 });
    assert.equal((await call("run_result", { run_id })).answer, `did ping ${number}`);
  }
});
await sleep(1000);
assert.deepEqual(processes(world.home), [`${client.pid}`], "stray processes");
await client.close();
