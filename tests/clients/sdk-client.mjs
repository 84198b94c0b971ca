// An MCP client on the official TypeScript SDK, for the end-to-end tests.
//
// stdin:  {command, args, env, cwd, calls: [{name, arguments, cancelOnProgress?}]}
// stdout: {server, tools, results: [{result | error, progress: [...]}]}
//
// The calls are made in order, on one connection. One is canceled when a progress message holds its `cancelOnProgress`.
// The SDK adds HOME, PATH and a few more to `env` where it lacks them.

import { createRequire } from "node:module";
import { resolve } from "node:path";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

const toolsFolder = process.env.BRIDGE_TEST_TOOLS || fileURLToPath(new URL("../../target/tools", import.meta.url));
const require = createRequire(resolve(toolsFolder, "mcp-sdk/package.json"));
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

const { command, args, env, cwd, calls = [] } = await json(process.stdin);
const client = new Client({ name: "bridge-host-tests", version: "1.0.0" });
client.onerror = (error) => console.error(`sdk-client: ${error.message}`);
try {
  await client.connect(new StdioClientTransport({ command, args, env, cwd }));
  // Listing also makes the SDK check each result against its tool's output schema.
  const { tools } = await client.listTools();
  const results = [];
  for (const call of calls) results.push(await makeCall(call));
  console.log(JSON.stringify({ server: client.getServerVersion(), tools, results }));
} finally {
  await client.close();
}

async function makeCall({ cancelOnProgress, ...request }) {
  const progress = [];
  const cancel = new AbortController();
  const onprogress = (update) => {
    progress.push(update);
    if (cancelOnProgress && update.message?.includes(cancelOnProgress)) cancel.abort("canceled");
  };
  const options = { onprogress, resetTimeoutOnProgress: true, signal: cancel.signal };
  try {
    return { result: await client.callTool(request, undefined, options), progress };
  } catch ({ code, message }) {
    return { error: { code, message }, progress };
  }
}
