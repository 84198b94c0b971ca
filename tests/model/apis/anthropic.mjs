// Anthropic's Messages API.

import { INPUT_TOKENS, OUTPUT_TOKENS, halves, newId, readMessages } from "./common.mjs";

/** @import { Api, Json, Reply } from "../types.js" */
/** @typedef {{ block: Json, atStart: Json, deltas: Json[] }} Content a block, how it first differs, and its deltas */

const SIGNATURE = "c2ln";

/** @type {Record<number, string>} */
const ERROR_TYPES = { 401: "authentication_error", 429: "rate_limit_error", 500: "api_error" };

/** @type {Api} */
export const anthropic = {
  name: "anthropic",
  path: /\/messages$/,
  error: (_kind, { status, message }) => ({ type: "error", error: { type: ERROR_TYPES[status], message } }),
  read: ({ messages, tools }) => readMessages(messages ?? [], tools),

  render({ think, text, call }, model) {
    const contents = [...(think ? [thinking(think)] : []), answer(text), ...(call ? [toolUse(call)] : [])];
    const stop = { stop_reason: call ? "tool_use" : "end_turn", stop_sequence: null };
    const whole = {
      id: newId("msg_"),
      type: "message",
      role: "assistant",
      model,
      ...stop,
      content: contents.map(({ block }) => block),
      usage: { input_tokens: INPUT_TOKENS, output_tokens: OUTPUT_TOKENS },
    };
    const events = [
      { type: "message_start", message: { ...whole, content: [], stop_reason: null } },
      ...contents.flatMap(stream),
      { type: "message_delta", delta: stop, usage: { output_tokens: OUTPUT_TOKENS } },
      { type: "message_stop" },
    ];
    return { events, whole };
  },
};

/**
 * @param {Content} content
 * @param {number} index
 */
function stream({ block, atStart, deltas }, index) {
  return [
    { type: "content_block_start", index, content_block: { ...block, ...atStart } },
    ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
    { type: "content_block_stop", index },
  ];
}

/** @param {string} thought */
function thinking(thought) {
  return {
    block: { type: "thinking", thinking: thought, signature: SIGNATURE },
    atStart: { thinking: "", signature: "" },
    deltas: [
      { type: "thinking_delta", thinking: thought },
      { type: "signature_delta", signature: SIGNATURE },
    ],
  };
}

/** @param {string} text */
function answer(text) {
  return {
    block: { type: "text", text },
    atStart: { text: "" },
    deltas: halves(text).map((half) => ({ type: "text_delta", text: half })),
  };
}

/** @param {NonNullable<Reply["call"]>} call */
function toolUse([name, input]) {
  return {
    block: { type: "tool_use", id: newId("toolu_"), name, input },
    atStart: { input: {} },
    deltas: [{ type: "input_json_delta", partial_json: JSON.stringify(input) }],
  };
}
