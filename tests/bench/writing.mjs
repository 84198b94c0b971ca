// What writing costs: whole calls, each beside the same work without bridge-host.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Client, machine, required } from "./rig.mjs";
import { inTurns, row } from "./table.mjs";

const world = machine();
const env = { ...world.env, PATH: `${required("BENCH_TOOLCHAINS")}:${world.env.PATH}` };
const cache = required("BENCH_NPM_CACHE");
const FLOOR = ["--no-namespaces", "--landlock-abi=4"];
const COMMIT = "git init -q; git add -A; git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm a; git gc -q; sync";

/**
 * @param {string} name
 * @param {Iterable<[string, string]>} files
 */
function project(name, files) {
  const folder = join(world.root, name);
  mkdirSync(folder);
  for (const [path, text] of files) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), text);
  }
  return folder;
}

/**
 * @param {number} count
 * @param {(at: number) => [string, string]} file
 */
const many = (count, file) => Array.from({ length: count }, (_, at) => file(at));

/** @param {number} count */
const sources = (count) => many(count, (at) => [`src/${Math.floor(at / 50)}/${at}.txt`, `file ${at}\n`.repeat(100)]);

/**
 * @param {string} cwd
 * @param {string} script
 */
const sh = (cwd, script) => execFileSync("sh", ["-ec", script], { cwd, env, stdio: ["ignore", "ignore", "inherit"] });

/**
 * @param {string} cwd
 * @param {string[]} flags
 */
const serve = (cwd, flags = []) => new Client([required("BENCH_HOST"), `--allow-write=${cache}`, ...flags], cwd, env).open();

/**
 * A call counts only if it completed with nothing refused, and listed a change if it was to make one.
 * @param {Client} client
 * @param {string} prompt
 */
async function ask(client, prompt, tier = "workspace-write", more = {}) {
  const { structuredContent: result } = await client.call("ask_codex", { prompt, tier, wait_seconds: 600, ...more });
  const changed = tier === "read-only" || result.changed_files.length > 0;
  if (result.status !== "completed" || result.refused.length > 0 || !changed) throw new Error(JSON.stringify(result));
  return result;
}

/**
 * @param {string} what
 * @param {string} cwd
 * @param {string} script
 * @param {string[]} made What the script makes. It is removed after each turn.
 * @param {number} most
 * @param {string[]} bareFlags Each is a way to run the bare broker.
 */
async function beside(what, cwd, script, made, most, rounds = 5, bareFlags = [""]) {
  const clean = () => {
    made.forEach((name) => rmSync(join(cwd, name), { recursive: true }));
    execFileSync("sync");
  };
  const clients = await Promise.all([serve(cwd), serve(cwd, FLOOR)]);
  const jailed = clients.map((client) => () => ask(client, `sh ${script}`).then(() => clean));
  const brokered = process.arch === "x64" ? bareFlags.map((flag) => `${required("BENCH_BARE")} ${flag} ${script}`) : [];
  const unjailed = [script, ...brokered].map((it) => async () => (sh(cwd, it), clean));
  const [best, floor, plain, bare, asTheGate] = await inTurns(rounds, [...jailed, ...unjailed]);
  row(what, best, "ms", plain, most);
  row("The same at the floor", floor, "ms", plain, most);
  if (bare) row("The same under a broker that checks nothing", bare, "ms", plain);
  if (asTheGate) row("The same under one that also makes the gate's system calls", asTheGate, "ms", plain);
  await Promise.all(clients.map((client) => client.close()));
}

async function unpack() {
  const cwd = project("unpack", sources(5000));
  sh(cwd, "tar cf files.tar src; rm -r src");
  await beside("Unpacking 5,000 small files", cwd, "tar xf files.tar", ["src"], 3, 11, ["", "--as-the-gate"]);
}

async function cargo() {
  const crate = (/** @type {number} */ at) => `[package]\nname = "c${at}"\nversion = "0.1.0"\nedition = "2024"\n`;
  const code = Array.from({ length: 60 }, (_, at) => `#[derive(Clone, Debug, Hash, PartialEq)] pub struct S${at}(Vec<String>);`);
  const cwd = project("cargo", [
    ["Cargo.toml", '[workspace]\nresolver = "3"\nmembers = ["c*"]\n'],
    ...many(16, (at) => [`c${at}/Cargo.toml`, crate(at)]),
    ...many(16, (at) => [`c${at}/src/lib.rs`, code.join("\n")]),
  ]);
  await beside("`cargo build -j8` of 16 crates", cwd, "cargo build -q --offline -j8", ["target"], 1.2);
}

async function npm() {
  const cwd = project("npm", []);
  for (const name of ["package.json", "package-lock.json"]) copyFileSync(join(required("BENCH_PEERS"), name), join(cwd, name));
  const script = `npm ci --offline --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error --cache ${cache}`;
  await beside("An offline `npm ci`", cwd, script, ["node_modules"], 1.2);
}

async function edit() {
  for (const count of [1, 50_000]) {
    const cwd = project(`edit-${count}`, [...sources(count - 1), ["written.txt", "first"]]);
    sh(cwd, COMMIT);
    const client = await serve(cwd);
    const [write, read] = await inTurns(101, [() => ask(client, "write"), () => ask(client, "ping", "read-only")]);
    row(`Editing one file of ${count.toLocaleString("en")}, against a \`read-only\` call`, write, "ms", read, 1.5);
    await client.close();
  }
}

/**
 * Isolated calls beside `script`, which makes `../copy`.
 * @param {string} what
 * @param {string} cwd
 * @param {string} prompt
 * @param {string} script
 * @param {number} most
 */
async function isolatedBeside(what, cwd, prompt, script, most) {
  const clients = await Promise.all([serve(cwd), serve(cwd, FLOOR)]);
  const isolated = clients.map((client) => async () => {
    const { run_id } = await ask(client, prompt, "workspace-write", { isolate: true });
    return () => client.call("run_discard", { run_id }).then(() => execFileSync("sync"));
  });
  const [best, floor, plain] = await inTurns(7, [...isolated, async () => (sh(cwd, script), () => sh(cwd, "rm -r ../copy; sync"))]);
  row(what, best, "ms", plain, most);
  row("The same at the floor", floor, "ms", plain, most);
  await Promise.all(clients.map((client) => client.close()));
}

async function isolate() {
  const files = project("isolate", sources(20_000));
  sh(files, COMMIT);
  await isolatedBeside("Isolating 20,000 files, against `cp -a`", files, "write", "cp -a src ../copy", 1.5);
  const large = project("large", []);
  sh(large, `head -c 100000000 /dev/urandom > large; ${COMMIT}`);
  const change = "sh printf x | dd of=large bs=1 seek=99999999 conv=notrunc status=none; printf y >> written.txt";
  await isolatedBeside("A changed file of 100 MB, against `cp` and `sha256sum`", large, change, "cp large ../copy; sha256sum large", 4);
}

async function apply() {
  /** @type {number[][]} */
  const times = [];
  for (const count of [1000, 10_000]) {
    const cwd = project(`apply-${count}`, sources(count));
    const client = await serve(cwd);
    const { run_id } = await ask(client, "sh sed -i 1s/file/line/ src/*/*", "workspace-write", { isolate: true });
    const tasks = ["run_apply", "run_undo"].map((tool) => async () => {
      const { structuredContent: result } = await client.call(tool, { run_id });
      if (result.changed_files.length + result.changed_files_omitted !== count) throw new Error(JSON.stringify(result));
      return () => execFileSync("sync");
    });
    times.push(await inTurns(5, tasks));
    await client.close();
  }
  for (const [at, name] of ["Applying", "Undoing"].entries()) {
    row(`${name} 10,000 changed files, against 1,000`, times[1][at], "ms", times[0][at], 12);
  }
}

export const parts = { unpack, cargo, npm, edit, isolate, apply };
