// How ../record.mjs runs two agents that speak ACP. The dialogue is the adapter's, under the same request ids.

import copilot from "../copilot/record.mjs";
import opencode from "../opencode/record.mjs";

/** @import { Cli } from "../record.mjs" */

/** @type {NonNullable<Cli["converse"]>} */
function converse({ prompt, session, tier }, cwd, stdin) {
  /** @param {object} message */
  const send = (message) => stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  send({ id: 1, method: "initialize", params: { protocolVersion: 1, clientCapabilities: {} } });
  return (line) => {
    const { id, method, params, result, error } = JSON.parse(line);
    if (method === "session/request_permission") {
      const wanted = tier === "read-only" ? "reject_once" : "allow_once";
      const { optionId } = params.options.find((/** @type {{ kind: string }} */ { kind }) => kind === wanted);
      send({ id, result: { outcome: { outcome: "selected", optionId } } });
    } else if (error || (!method && id === 4)) {
      stdin.end();
    } else if (!method && id === 1) {
      const again = result.agentCapabilities.sessionCapabilities.resume ? "session/resume" : "session/load";
      send({ id: 2, method: session ? again : "session/new", params: { cwd, mcpServers: [], sessionId: session } });
    } else if (!method && id === 2) {
      const sessionId = session ?? result.sessionId;
      send({ id: 4, method: "session/prompt", params: { sessionId, prompt: [{ type: "text", text: prompt }] } });
    }
  };
}

const shared = {
  preset: false,
  converse,
  session: /"sessionId":"([^"]+)"/,
  noise: /"sessionUpdate":"(available_commands|config_option)_update"/,
  trimmed: ["authMethods", "configOptions", "modes"],
  cases: [
    { name: "denied", prompt: "[[shell:echo hello > a]]", tier: "read-only", answer: "Running it.", failure: "denied" },
  ],
};

/** @type {Cli[]} */
export default [
  { ...copilot, ...shared, program: "copilot", args: () => ["--acp", "--no-auto-update"] },
  {
    ...opencode,
    ...shared,
    program: "opencode",
    args: () => ["acp"],
    env: (url) => ({ ...opencode.env(url), OPENCODE_PERMISSION: '{"bash":"ask"}' }),
  },
];
