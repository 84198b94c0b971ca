// usage: node token-server.mjs KEY CERTIFICATE
// An OAuth server that swaps the refresh token "old-refresh" for "new-refresh". As a proxy it answers every tunnel,
// so it can stand in for a maker's host. It prints its URL, and ends when stdin closes.

import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { text } from "node:stream/consumers";

async function answer(request, response) {
  const issuer = `http://${request.headers.host}`;
  const send = (status, body) =>
    response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
  if (request.url.endsWith("/openid-configuration")) {
    send(200, { issuer, authorization_endpoint: `${issuer}/authorize`, token_endpoint: `${issuer}/token` });
  } else if (request.url.endsWith("/token") && (await text(request)).includes("old-refresh")) {
    send(200, { access_token: "new", refresh_token: "new-refresh", expires_in: 36_000, scope: "user:inference" });
  } else {
    send(404, {});
  }
}

const [key, cert] = process.argv.slice(2).map((path) => readFileSync(path));
const tls = createTlsServer({ key, cert }, answer);
const server = createServer(answer).on("connect", (_request, socket) => {
  socket.on("error", () => socket.destroy()).write("HTTP/1.1 200 OK\r\n\r\n");
  tls.emit("connection", socket);
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
process.stdin.on("end", () => process.exit(0)).resume();
