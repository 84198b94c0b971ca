// usage: node server.mjs LOG AGENT
// The back end of a stand-in IDE. It prints its address, logs what its windows report, and for each prompt runs the
// shell script AGENT in the current folder, with the prompt on stdin.

import { spawn } from "node:child_process";
import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import process from "node:process";
import { json } from "node:stream/consumers";

const [log, agent] = process.argv.slice(2);
const FILES = { "/": ["index.html", "text/html"], "/page.mjs": ["page.mjs", "text/javascript"] };

function note(report) {
  appendFileSync(log, `${JSON.stringify(report)}\n`);
  if (report.event !== "prompt") return;
  const { stdin } = spawn("/bin/sh", [agent], { stdio: ["pipe", "ignore", "inherit"] });
  // A script need not read the prompt.
  stdin.on("error", () => {}).end(report.text);
}

const server = createServer(async (request, response) => {
  const [path] = request.url.split("?");
  if (path === "/event") {
    note(await json(request));
    response.end();
  } else if (Object.hasOwn(FILES, path)) {
    const [name, type] = FILES[path];
    response.writeHead(200, { "content-type": type }).end(readFileSync(new URL(name, import.meta.url)));
  } else {
    response.writeHead(404).end();
  }
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
