// agy is not run: its recordings are written from its published format, and are marked as synthetic.

/**
 * @import { Line } from "../record.mjs"
 *
 * @typedef {object} Synthetic
 * @property {string} name
 * @property {Line[]} lines
 * @property {string} [answer]
 * @property {string} [failure]
 * @property {string} [session] The session that is resumed.
 * @property {number} [exit]
 */

const UNKNOWN_SESSION = "00000000-0000-4000-8000-000000000000";

/** @param {(name: string, records: object[]) => void} save */
export function synthesize(save) {
  const id = "5f0c1d9e-7a42-4b6f-9c3d-2e8a1b7c4d60";
  const nonce = "0123456789abcdef0123456789abcdef";
  const marker = `AGY_RUN_COMPLETE_${nonce}`;
  /** @param {number} calls */
  const usage = (calls) => ({
    input_tokens: 11 * calls,
    output_tokens: 7 * calls,
    thinking_tokens: 0,
    cache_read_tokens: 0,
    total_tokens: 18 * calls,
  });
  /** @param {object} event */
  const line = (event) => ({ stdout: `${JSON.stringify(event)}\n` });
  /** @type {(index: number, type: string, state: string, more?: object) => Line} */
  const step = (step_index, step_type, state, more) =>
    line({ event: "step_update", step_update: { conversation_id: id, step_index, state, step_type, ...more } });
  /** @type {(status: string, response: string, more?: object) => Line} */
  const result = (status, response, more) =>
    line({
      event: "result",
      result: { conversation_id: id, status, response, num_turns: 1, usage: usage(1), ...more },
    });
  /** @type {(index: number, text: string, more?: object) => Line[]} */
  const reply = (index, text, more) => [
    step(index, "agent_response", "ACTIVE", { text_delta: `${text}\n${marker.slice(0, 9)}`, ...more }),
    step(index, "agent_response", "DONE", { text_delta: `${marker.slice(9)}\n`, usage: usage(1) }),
  ];
  /** @type {(state: string, more?: object) => Line} */
  const command = (state, more) =>
    step(1, "tool", state, {
      tool_name: "run_command",
      tool_info: { name: "run_command", parameters: { CommandLine: "echo hello" }, ...more },
    });
  const init = line({
    event: "init",
    conversation_id: id,
    init: { cwd: "/workspace", permission_mode: "request-review" },
  });
  const start = [init, step(0, "user_input", "DONE")];
  const pong = result("SUCCESS", `pong\n${marker}\n`);
  /** @type {(name: string, failure: string, error: string) => Synthetic} */
  const failed = (name, failure, error) => ({
    name,
    failure,
    exit: 3,
    lines: [...start, result("ERROR", "", { error })],
  });

  /** @type {Synthetic[]} */
  const cases = [
    { name: "pong", answer: "pong", lines: [...start, ...reply(1, "pong"), pong] },
    {
      name: "think",
      answer: "pong",
      lines: [...start, ...reply(1, "pong", { thinking: "Thinking about what to say." }), pong],
    },
    {
      name: "shell",
      answer: "pong",
      lines: [...start, command("ACTIVE"), command("DONE", { output: "hello\n" }), ...reply(2, "pong"), pong],
    },
    {
      name: "resume",
      answer: "pong",
      session: id,
      lines: [init, ...reply(3, "pong"), result("SUCCESS", `pong\n${marker}`, { num_turns: 2, usage: usage(2) })],
    },
    {
      name: "denied",
      failure: "denied",
      lines: [
        ...start,
        command("ACTIVE"),
        command("ERROR", { error: { type: "TOOL_ERROR", message: "permission denied" } }),
        result("SUCCESS", "", { denied_actions: [{ action: "command", display_name: "RunCommand" }] }),
      ],
    },
    {
      name: "print-timeout",
      answer: "Half of",
      failure: "timeout",
      lines: [...start, result("SUCCESS", "Half of"), { stderr: "[agy] print timeout after 30s\n" }],
    },
    { name: "blank", failure: "bad_output", lines: [...start, result("SUCCESS", "")] },
    failed("401", "auth", "authentication required"),
    failed("429", "rate_limit", "429 too many requests"),
    failed("quota", "quota", "RESOURCE_EXHAUSTED: quota reached. Resets in 4h33m29s"),
    { name: "unknown-session", failure: "session_not_found", session: UNKNOWN_SESSION, lines: start },
  ];
  for (const { name, lines, answer = "", failure = null, session, exit = 0 } of cases) {
    const resume = Boolean(session);
    const request = { prompt: "Hello.", tier: "workspace-write", session, resume, options: {}, nonce };
    const header = { recording: 1, synthetic: true, request, expect: { answer, failure, session: id } };
    save(name, [header, ...lines, { exit }]);
  }
}
