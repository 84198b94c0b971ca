// What the benchmark and the soak share: a scratch machine, a bare MCP client, and readings from /proc.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";

/** @param {string} name */
export function required(name) {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set; start this with scripts/bench`);
  return value;
}

/** A home, a git workspace and the stand-in as `codex`, all removed at exit. */
export function machine() {
  const root = mkdtempSync(join(tmpdir(), "bh-bench-"));
  process.on("exit", () => rmSync(root, { recursive: true, force: true }));
  const [home, workspace, bin] = ["home", "ws", "bin"].map((name) => join(root, name));
  for (const folder of [home, workspace, bin]) mkdirSync(folder);
  execFileSync("cp", [required("BENCH_CLI"), join(bin, "codex")]);
  const env = { HOME: home, PATH: `${bin}:${dirname(process.execPath)}:/usr/bin:/bin` };
  execFileSync("git", ["init", "--quiet"], { cwd: workspace, env });
  return { root, home, workspace, bin, env, state: join(home, ".local/state/bridge-host") };
}

/** It adds as little as a client can to what is measured. */
export class Client {
  #next = 1;
  /** @type {Map<number, { resolve: (result: any) => void, reject: (error: Error) => void }>} */
  #waiting = new Map();

  /**
   * @param {string[]} command
   * @param {string} cwd
   * @param {Record<string, string>} env
   */
  constructor([program, ...args], cwd, env) {
    this.server = spawn(program, args, { cwd, env, stdio: ["pipe", "pipe", "ignore"] });
    this.pid = this.server.pid ?? 0;
    createInterface(this.server.stdout).on("line", (line) => {
      const { id, result, error } = JSON.parse(line);
      const waiter = this.#waiting.get(id);
      this.#waiting.delete(id);
      if (error) waiter?.reject(new Error(error.message));
      else waiter?.resolve(result);
    });
    this.server.on("exit", () => this.#waiting.forEach(({ reject }) => reject(new Error(`${program} exited`))));
  }

  /** @param {object} message */
  #send(message) {
    this.server.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  }

  /**
   * @param {string} method
   * @param {object} params
   * @returns {Promise<any>}
   */
  request(method, params) {
    const id = this.#next++;
    this.#send({ id, method, params });
    return new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
  }

  /** Opens the session and lists the tools. */
  async open() {
    const clientInfo = { name: "bench", version: "1" };
    await this.request("initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo });
    this.#send({ method: "notifications/initialized" });
    if ((await this.request("tools/list", {})).tools.length === 0) throw new Error("the server has no tools");
    return this;
  }

  /**
   * @param {string} name
   * @param {object} args
   */
  call(name, args) {
    return this.request("tools/call", { name, arguments: args });
  }

  async close() {
    this.server.kill();
    await once(this.server, "exit");
  }
}

/**
 * A field of a process's status, in MiB; 0 once it is gone.
 * @param {number | string} pid
 * @param {"VmRSS" | "VmHWM" | "RssAnon" | "RssShmem" | "VmSwap"} field
 */
export function memory(pid, field) {
  return Number(new RegExp(`${field}:\\s+(\\d+)`).exec(procFile(pid, "status"))?.[1] ?? 0) / 1024;
}

/**
 * @param {number | string} pid
 * @param {string} name
 */
export function procFile(pid, name) {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

/**
 * The processes that have this home.
 * @param {string} home
 */
export function processes(home) {
  return readdirSync("/proc").filter((pid) => /^\d+$/.test(pid) && procFile(pid, "environ").includes(`HOME=${home}\0`));
}

/**
 * The most memory, in MiB, that a runner with this home has had by the time that `work` is done.
 * @param {string} home
 * @param {Promise<unknown>} work
 */
export async function runnerPeak(home, work) {
  let peak = 0;
  const look = () => {
    const runners = processes(home).filter((pid) => procFile(pid, "cmdline").includes("__runner"));
    peak = Math.max(peak, ...runners.map((pid) => memory(pid, "VmHWM")));
  };
  const timer = setInterval(look, 10);
  await work.finally(() => clearInterval(timer));
  if (peak === 0) throw new Error("the runner was never seen");
  return peak;
}

/** @param {number[]} values */
export function median(values) {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}
