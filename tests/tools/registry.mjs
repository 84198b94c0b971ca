// usage: registry.mjs FOLDER PORT
// Serves FOLDER on loopback, which is enough to be any package registry. Prints "ready", then a line for each request.
import { readFileSync, statSync, writeSync } from "node:fs";
import { createServer } from "node:http";
import { extname, join, normalize } from "node:path";

const [folder, port] = process.argv.slice(2);
const types = { ".html": "text/html", ".json": "application/json" };

function fileFor(url) {
  const path = join(folder, normalize(decodeURIComponent(url.split("?")[0])));
  const candidates = [path, join(path, "index.json"), join(path, "index.html")];
  return candidates.find((candidate) => {
    try {
      return statSync(candidate).isFile();
    } catch {
      return false;
    }
  });
}

// The line is written before the answer, so it is in the log by the time the client exits.
const log = (request, status) => writeSync(1, `${request.method} ${status} ${request.url}\n`);

const server = createServer((request, response) => {
  const asProxy = !request.url.startsWith("/");
  const file = asProxy ? undefined : fileFor(request.url);
  if (!file) {
    const status = asProxy ? 403 : 404;
    log(request, status);
    response.writeHead(status).end();
    return;
  }
  const body = readFileSync(file);
  log(request, 200);
  response.writeHead(200, {
    "cache-control": "public, max-age=86400",
    "content-length": body.length,
    "content-type": types[extname(file)] ?? "application/octet-stream",
  });
  response.end(body);
});

// As a proxy it refuses everything, which lets a control stand in for the jail's proxy.
server.on("connect", (request, socket) => {
  log(request, 403);
  socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
});

server.listen(Number(port), "127.0.0.1", () => writeSync(1, "ready\n"));
