// A scripted stand-in for a model provider, so that real CLIs run with no account. It speaks four providers' APIs;
// script.mjs lists the markers that steer it. Used as a proxy, it logs each request and forwards nothing,
// but answers for http://model.test itself. POST /oauth/token refreshes any sign-in.
//
// It binds 127.0.0.1 (port 0 picks one), prints its base URL, and appends one JSON line per request to LOGFILE.

import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";

import { anthropic } from "./apis/anthropic.mjs";
import { chat } from "./apis/chat.mjs";
import { INPUT_TOKENS } from "./apis/common.mjs";
import { gemini } from "./apis/gemini.mjs";
import { responses } from "./apis/responses.mjs";
import { FAILURES, decide } from "./script.mjs";

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { AddressInfo } from "node:net" */
/** @import { Api, Json } from "./types.js" */

const UNTIL_STDIN_CLOSES = "--until-stdin-closes";
const PROXIED = "model.test";
const APIS = [responses, chat, anthropic, gemini];
const MODELS = { object: "list", data: [{ id: "mock-model", object: "model", context_length: 1_000_000 }] };
const LOGGED_PARAMETERS = [
  "reasoning", "reasoning_effort", "thinking", "output_config", "generationConfig", "text", "response_format",
];

const [port, logFile, ...extra] = process.argv.slice(2).filter((word) => word !== UNTIL_STDIN_CLOSES);
if (!/^\d+$/.test(port) || !logFile || extra.length > 0) {
  console.error(`usage: node server.mjs PORT LOGFILE [${UNTIL_STDIN_CLOSES}]`);
  process.exit(2);
}
if (process.argv.includes(UNTIL_STDIN_CLOSES)) process.stdin.on("end", () => process.exit(0)).resume();

// Idle connections stay open: closing one races with a client that is about to reuse it.
const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
  route(request, response).catch((error) => send(response, 400, { error: { message: String(error) } }));
});
server.on("connect", (request, socket) => {
  log({ proxy: `CONNECT ${request.url}` });
  socket.on("error", () => socket.destroy());
  if (request.url === `${PROXIED}:80`) {
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    return void server.emit("connection", socket);
  }
  socket.end("HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
});
server.listen(Number(port), "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`);
});

/**
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 */
async function route(request, response) {
  let { url = "" } = request;
  const { method } = request;
  if (!url.startsWith("/")) {
    log({ proxy: `${method} ${url}` });
    const { host, pathname, search } = new URL(url);
    if (host !== PROXIED) return send(response, 403, { error: "this proxy forwards nothing" });
    url = pathname + search;
  }
  const [path] = url.split("?");
  if (method === "POST") {
    if (path === "/oauth/token") return refresh(await text(request), response);
    if (/(count_tokens|:countTokens)$/.test(path)) {
      return send(response, 200, { input_tokens: INPUT_TOKENS, totalTokens: INPUT_TOKENS });
    }
    const api = APIS.find((candidate) => candidate.path.test(path));
    if (api) {
      log({ authorization: request.headers.authorization });
      return answer(api, url, /** @type {Json} */ (await json(request)), response);
    }
  }
  log({ other: `${method} ${url}` });
  if (path === "/v1/models") return send(response, 200, MODELS);
  send(response, 404, { error: { message: "not found" } });
}

/**
 * @param {Api} api
 * @param {string} url
 * @param {Json} body
 * @param {ServerResponse} response
 */
function answer(api, url, body, response) {
  const model = body.model ?? /\/models\/([^:]+):/.exec(url)?.[1] ?? "";
  const { turns, tools } = api.read(body);
  const plan = decide(turns, tools);
  log({
    api: api.name,
    path: url,
    model,
    turns,
    tools: tools.map(({ name, namespace }) => (namespace ? `${namespace}.${name}` : name)),
    plan,
    pngs: JSON.stringify(body).match(/iVBORw0KGg[A-Za-z0-9+/=]*/g) ?? undefined,
    params: Object.fromEntries(Object.entries(body).filter(([key]) => LOGGED_PARAMETERS.includes(key))),
  });

  if ("error" in plan) {
    if (plan.error === "hang") return;
    const failure = FAILURES[plan.error];
    return send(response, failure.status, api.error(plan.error, failure));
  }
  const { events, whole } = api.render(plan, model);
  if (!body.stream && !url.includes(":streamGenerateContent")) return send(response, 200, whole);
  response.setHeader("Content-Type", "text/event-stream");
  response.end(events.map(serverSentEvent).join(""));
}

/**
 * @param {string} grant
 * @param {ServerResponse} response
 */
function refresh(grant, response) {
  log({ refresh: grant });
  const claims = Buffer.from(JSON.stringify({ exp: Math.floor(Date.now() / 1000) + 86_400 })).toString("base64url");
  send(response, 200, { access_token: `e30.${claims}.e30`, refresh_token: "rotated-refresh-token", expires_in: 86_400 });
}

/** @param {Json | string} event */
function serverSentEvent(event) {
  if (typeof event === "string") return `data: ${event}\n\n`;
  return `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`;
}

/**
 * @param {ServerResponse} response
 * @param {number} status
 * @param {Json} body
 */
function send(response, status, body) {
  response.statusCode = status;
  response.setHeader("Content-Type", "application/json");
  if (status === 429) response.setHeader("Retry-After", "1");
  response.end(JSON.stringify(body));
}

/**
 * Writes at once, so that a test which has seen the answer finds the line.
 * @param {Json} record
 */
function log(record) {
  appendFileSync(logFile, `${JSON.stringify(record)}\n`);
}
