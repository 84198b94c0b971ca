// usage: node provider-client.mjs kept|new REQUESTS BYTES
// Runs in the jail. Asks the provider for BYTES each time, and prints the milliseconds to each reply's first byte.

import { once } from "node:events";
import { Agent, get } from "node:https";

const [connection, requests, bytes] = process.argv.slice(2);
const agent = new Agent({ keepAlive: connection === "kept" });
const headers = { authorization: `Bearer ${process.env.OPENAI_API_KEY}` };
const times = [];
for (let count = 0; count < Number(requests); count++) {
  const start = performance.now();
  const [response] = await once(get(`${process.env.OPENAI_BASE_URL}/${bytes}`, { agent, headers }), "response");
  let received = 0;
  for await (const chunk of response) {
    if (received === 0) times.push(performance.now() - start);
    received += chunk.length;
  }
  if (response.statusCode !== 200 || received < Number(bytes)) throw new Error(`status ${response.statusCode}`);
}
console.log(JSON.stringify(times));
agent.destroy();
