// Taking turns, and printing a row of the benchmark's table.

import { setTimeout as sleep } from "node:timers/promises";
import { median } from "./rig.mjs";

/** @typedef {() => Promise<unknown>} Task */

/**
 * The median milliseconds of each task. A task that returns a function has it run afterwards, untimed.
 * @param {number} rounds
 * @param {Task[]} tasks
 */
export async function inTurns(rounds, tasks) {
  /** @type {number[][]} */
  const times = tasks.map(() => []);
  for (let round = -1; round < rounds; round++) {
    for (const [at, task] of tasks.entries()) {
      const start = performance.now();
      const after = await task();
      if (round >= 0) times[at].push(performance.now() - start);
      if (typeof after === "function") await after();
      // What one task leaves to the kernel must not slow the next.
      await sleep(25);
    }
  }
  return times.map(median);
}

/**
 * @param {string} what
 * @param {number} value
 * @param {string} unit
 * @param {number} [base] What it is compared with.
 * @param {number} [most] The target for the ratio.
 */
export function row(what, value, unit, base, most) {
  const ratio = base ? value / base : 0;
  const compared = base ? `${base.toFixed(1)} ${unit} | ${ratio.toFixed(3)}` : " | ";
  const target = most ? `${most.toFixed(2)}: ${ratio <= most ? "met" : "MISSED"}` : "";
  console.log(`| ${what} | ${value.toFixed(1)} ${unit} | ${compared} | ${target} |`);
}
