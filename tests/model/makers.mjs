// usage: node makers.mjs KEY.pem CERT.pem MODEL_URL LOGFILE SECRET
// A stand-in for the makers' hosts. As a proxy it answers every tunnel itself, over TLS; it serves plain HTTP too.
// A request for an answer goes to the scripted model at MODEL_URL if it carries SECRET or the newest access token.
// Refresh tokens work once: refresh-0-SECRET, then refresh-1-SECRET. /echo, /issue, /stream and
// the WebSocket at /socket give credentials back. /stream sends its second half once /release has been asked for.
//
// It binds 127.0.0.1, prints its URL, appends one JSON line per request to LOGFILE, and ends when stdin closes.

import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import * as zlib from "node:zlib";

/** @import { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http" */
/** @import { AddressInfo } from "node:net" */
/** @import { Json } from "./types.js" */
/** @typedef {{ status: number, body: string, headers?: Record<string, string> }} Answer */

const AUTH_HEADERS = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
const MODEL_PATH = /(\/(messages|count_tokens|completions|responses)|:((streamG|g)enerateContent|countTokens))$/;
const TOKEN_PATH = /^(\/v1)?(\/oauth)?\/token$/;
const REFRESH_DELAY_MS = 300;
const LIFETIME_SECONDS = 36_000;

const MODEL = {
  id: "mock-model",
  name: "mock-model",
  object: "model",
  model_picker_enabled: true,
  supported_endpoints: ["/chat/completions"],
  capabilities: {
    type: "chat",
    supports: { streaming: true, tool_calls: true },
    limits: { max_context_window_tokens: 1_000_000, max_prompt_tokens: 900_000 },
  },
};

/**
 * What the CLIs ask about an account, by path.
 * @type {Record<string, Json | undefined>}
 */
const ACCOUNT = {
  "/api/oauth/profile": { account: { uuid: "account", email: "user@example.test" }, organization: { uuid: "team" } },
  "/backend-api/wham/accounts/check": {
    accounts: [
      { id: "account", workspace_backend_origin: "https://chatgpt.com", account_routing_override: "NO_CONSTRAINT" },
    ],
  },
  "/copilot_internal/user": { login: "user", chat_enabled: true, endpoints: { api: "https://api.githubcopilot.com" } },
  "/models": { data: [MODEL] },
  "/tokeninfo": { expires_in: LIFETIME_SECONDS, scope: "email" },
  "/oauth2/v2/userinfo": { email: "user@example.test" },
  "/v1internal:loadCodeAssist": { currentTier: { id: "standard-tier" }, cloudaicompanionProject: "project" },
};

if (process.argv.length !== 7) {
  console.error("usage: node makers.mjs KEY.pem CERT.pem MODEL_URL LOGFILE SECRET");
  process.exit(2);
}
const [keyFile, certFile, modelUrl, logFile, secret] = process.argv.slice(2);
let refreshes = 0;
let accessToken = secret;
let release = () => {};

// Idle connections stay open: closing one races with a client that is about to reuse it.
const tls = createTlsServer({ key: readFileSync(keyFile), cert: readFileSync(certFile), keepAliveTimeout: 0 }, serve);
const server = createServer({ keepAliveTimeout: 0 }, serve).on("connect", (_request, socket) => {
  socket.on("error", () => socket.destroy()).write("HTTP/1.1 200 OK\r\n\r\n");
  tls.emit("connection", socket);
});
server.listen(0, "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`);
});
process.stdin.on("end", () => process.exit(0)).resume();

/**
 * Logs before it answers, so that a test which has seen the answer finds the line.
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 */
async function serve(request, response) {
  const { method, url, headers } = request;
  /** @type {Json} */
  const record = { host: headers.host, method, url, headers };
  if (url === "/socket" || url === "/stream") return giveBack(request, response);
  const answer = await route(request, record).catch((error) => reply(400, { error: { message: String(error) } }));
  appendFileSync(logFile, `${JSON.stringify({ ...record, status: answer.status })}\n`);
  response.statusCode = answer.status;
  response.setHeaders(new Headers({ "content-type": "application/json", ...answer.headers })).end(answer.body);
}

/**
 * @param {IncomingMessage} request
 * @param {Json} record The log line, to which a token request adds its body.
 * @returns {Promise<Answer>}
 */
async function route(request, record) {
  const { url = "", headers } = request;
  const { pathname: path, search } = new URL(url, modelUrl);
  const bytes = await buffer(request);
  const body = String(headers["content-encoding"] === "zstd" ? zlib.zstdDecompressSync(bytes) : bytes);

  if (path === "/echo") return { ...reply(200, headers), headers: { "x-echo": JSON.stringify(headers) } };
  if (path === "/release") release();
  if (path === "/issue") return reply(200, { access_token: `issued-${secret}` });
  if (TOKEN_PATH.test(path)) {
    record.body = body;
    return refresh(body, path === "/oauth/token");
  }
  // On this status codex turns from WebSocket to HTTP at once.
  if (headers.upgrade) return reply(426, { error: { message: "no WebSocket here" } });
  const account = ACCOUNT[path];
  if (!account && !MODEL_PATH.test(path)) return reply(404, { error: { message: "not found" } });
  if (!isSignedIn(headers)) return reply(401, { error: { type: "authentication_error", message: "bad credential" } });
  if (account) return reply(200, account);
  return path.startsWith("/v1internal:") ? askCodeAssist(path, JSON.parse(body)) : ask(path + search, body);
}

/**
 * Sends a first part at once, and cuts the rest in the middle of the credential.
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 */
async function giveBack({ url, headers, socket }, response) {
  const text = `signed in: ${isSignedIn(headers)}\n\n${headers.authorization}.\n`;
  const cut = text.length - 10;
  if (url === "/socket") {
    socket.write("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n");
    socket.write(Buffer.concat([Buffer.from([0x81, text.length]), Buffer.from(text.slice(0, cut))]));
    await sleep(50);
    return void socket.end(text.slice(cut));
  }
  const released = new Promise((resolve) => (release = () => resolve(undefined)));
  response.setHeader("content-type", "text/event-stream").write(text.slice(0, cut));
  await released;
  response.end(text.slice(cut));
}

/** @param {IncomingHttpHeaders} headers */
function isSignedIn(headers) {
  const credentials = AUTH_HEADERS.map((name) => String(headers[name] ?? "").replace(/^(bearer|token) /i, ""));
  return credentials.includes(secret) || credentials.includes(accessToken);
}

/**
 * @param {string} body A form or JSON.
 * @param {boolean} forCodex
 */
async function refresh(body, forCodex) {
  const grant = body.startsWith("{") ? JSON.parse(body) : Object.fromEntries(new URLSearchParams(body));
  await sleep(REFRESH_DELAY_MS);
  if (grant.refresh_token !== `refresh-${refreshes}-${secret}`) return reply(400, { error: "invalid_grant" });
  refreshes += 1;
  accessToken = forCodex ? jwt("access") : `access-${refreshes}-${secret}`;
  return reply(200, {
    access_token: accessToken,
    refresh_token: `refresh-${refreshes}-${secret}`,
    id_token: forCodex ? jwt("id") : undefined,
    token_type: "Bearer",
    expires_in: LIFETIME_SECONDS,
    scope: grant.scope,
  });
}

/** @param {string} kind */
function jwt(kind) {
  const claims = {
    jti: `${kind}-${refreshes}`,
    exp: Math.floor(Date.now() / 1000) + LIFETIME_SECONDS,
    email: "user@example.test",
    "https://api.openai.com/auth": { chatgpt_account_id: "account", chatgpt_plan_type: "plus" },
  };
  const parts = [{ alg: "RS256" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"));
  return [...parts, secret].join(".");
}

/**
 * The scripted model knows an API by the end of its path, and renders each stream in one piece.
 * @param {string} path
 * @param {string} body
 * @returns {Promise<Answer>}
 */
async function ask(path, body) {
  const response = await fetch(modelUrl + path, { method: "POST", body });
  const headers = [...response.headers].filter(([name]) => ["content-type", "retry-after"].includes(name));
  return { status: response.status, body: await response.text(), headers: Object.fromEntries(headers) };
}

/**
 * Code Assist is Gemini's API with the request and each response wrapped in an object.
 * @param {string} path
 * @param {Json} body
 */
async function askCodeAssist(path, { model, request }) {
  const answer = await ask(path.replace("/v1internal", `/v1beta/models/${model}`), JSON.stringify(request));
  if (answer.status !== 200 || path.endsWith(":countTokens")) return answer;
  return { ...answer, body: answer.body.replace(/\{.*\}/g, '{"response":$&}') };
}

/**
 * @param {number} status
 * @param {Json} body
 * @returns {Answer}
 */
function reply(status, body) {
  return { status, body: JSON.stringify(body) };
}
