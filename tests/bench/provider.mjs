// What it costs that the proxy holds a key: a provider over TLS, asked from the jail with the key outside and inside.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, readFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { Readable } from "node:stream";
import { Client, machine, median, required, runnerPeak } from "./rig.mjs";
import { row } from "./table.mjs";

/** @import { AddressInfo } from "node:net" */

const KEY = "sk-0123456789abcdef0123456789abcdef";
const EVENTS = Buffer.from('data: {"text":"some words of an answer"}\n\n'.repeat(1500));

/** @param {number} bytes */
function* events(bytes) {
  for (let sent = 0; sent < bytes; sent += EVENTS.length) yield EVENTS;
}

export async function proxy() {
  const world = machine();
  const [key, cert] = ["key.pem", "cert.pem"].map((name) => join(world.root, name));
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost".split(" ");
  const names = ["-addext", "subjectAltName=DNS:localhost"];
  execFileSync("openssl", [...request, ...names, "-keyout", key, "-out", cert], { stdio: "ignore" });
  copyFileSync(join(import.meta.dirname, "provider-client.mjs"), join(world.workspace, "client.mjs"));

  const server = createServer({ key: readFileSync(key), cert: readFileSync(cert) }, ({ headers, url }, response) => {
    response.writeHead(headers.authorization === `Bearer ${KEY}` ? 200 : 401, { "content-type": "text/event-stream" });
    Readable.from(events(Number(url?.slice(1)))).pipe(response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `https://localhost:${/** @type {AddressInfo} */ (server.address()).port}`;
  const env = { ...world.env, OPENAI_API_KEY: KEY, OPENAI_BASE_URL: url, NODE_EXTRA_CA_CERTS: cert };
  const serve = (/** @type {string} */ where) =>
    new Client([required("BENCH_HOST"), `--credentials=${where}`], world.workspace, env).open();
  const [outside, inside] = await Promise.all(["outside", "inside"].map(serve));

  /**
   * The median milliseconds to a reply's first byte.
   * @param {Client} client
   * @param {string} words The client's arguments.
   */
  async function firstByte(client, words) {
    const prompt = `sh node client.mjs ${words} > times`;
    const { structuredContent: result } = await client.call("ask_codex", { prompt, tier: "workspace-write", wait_seconds: 600 });
    if (result.status !== "completed") throw new Error(JSON.stringify(result));
    return median(JSON.parse(readFileSync(join(world.workspace, "times"), "utf8")));
  }

  for (const connection of ["kept", "new"]) {
    const added = [];
    for (let round = 0; round < 5; round++) {
      added.push((await firstByte(outside, `${connection} 201 1`)) - (await firstByte(inside, `${connection} 201 1`)));
    }
    row(`Added to the first byte on a ${connection} connection, against the limit`, median(added), "ms", 2, 1);
  }
  const peak = (/** @type {number} */ bytes) => runnerPeak(world.home, firstByte(outside, `new 1 ${bytes}`));
  const small = await peak(1e7);
  row("The runner's peak with a reply of 1 GB, against 10 MB", await peak(1e9), "MiB", small, 1.2);
  await Promise.all([outside.close(), inside.close()]);
  server.close();
}
