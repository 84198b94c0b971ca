// How ../record.mjs runs two agents that speak ACP.

import { dialogue } from "../acp-dialogue.mjs";
import copilot from "../copilot/record.mjs";
import opencode from "../opencode/record.mjs";

/** @import { Cli } from "../record.mjs" */

const shared = {
  preset: false,
  converse: dialogue({ negotiate: true, promptId: 4 }),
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
