// OpenAI's Responses API.

import { INPUT_TOKENS, OUTPUT_TOKENS, TOTAL_TOKENS, halves, newId, openAiError, readMessages } from "./common.mjs";

/** @import { Api, Json, Reply } from "../types.js" */
/** @typedef {{ item: Json, atStart: Json, steps: Json[] }} Output an item, how it first differs, and the events between */

const USAGE = {
  input_tokens: INPUT_TOKENS,
  output_tokens: OUTPUT_TOKENS,
  total_tokens: TOTAL_TOKENS,
  input_tokens_details: { cached_tokens: 0 },
  output_tokens_details: { reasoning_tokens: 0 },
};

/** @type {Api} */
export const responses = {
  name: "responses",
  path: /\/responses$/,
  error: openAiError,

  read({ input, tools }) {
    return readMessages(typeof input === "string" ? [{ role: "user", content: input }] : (input ?? []), tools);
  },

  render({ think, text, call, code }, model) {
    const outputs = [
      ...(think ? [reasoning(think)] : []),
      message(text),
      ...(call ? [functionCall(call)] : []),
      ...(code ? [codeCall(code)] : []),
    ];
    const base = { id: newId("resp_"), object: "response", created_at: 1, model };
    const whole = { ...base, status: "completed", output: outputs.map(({ item }) => item), usage: USAGE };
    const events = [
      { type: "response.created", response: { ...base, status: "in_progress", output: [] } },
      ...outputs.flatMap(stream),
      { type: "response.completed", response: whole },
    ];
    return { events: events.map((event, index) => ({ ...event, sequence_number: index })), whole };
  },
};

/**
 * @param {Output} output
 * @param {number} index
 */
function stream({ item, atStart, steps }, index) {
  return [
    { type: "response.output_item.added", output_index: index, item: { ...item, ...atStart } },
    ...steps.map((step) => ({ ...step, output_index: index, item_id: item.id })),
    { type: "response.output_item.done", output_index: index, item },
  ];
}

/** @param {string} text */
function reasoning(text) {
  const part = { type: "summary_text", text };
  return {
    item: { type: "reasoning", id: newId("rs_"), summary: [part] },
    atStart: { summary: [] },
    steps: [
      { type: "response.reasoning_summary_part.added", summary_index: 0, part: { ...part, text: "" } },
      { type: "response.reasoning_summary_text.delta", summary_index: 0, delta: text },
      { type: "response.reasoning_summary_part.done", summary_index: 0, part },
    ],
  };
}

/** @param {string} text */
function message(text) {
  const part = { type: "output_text", text, annotations: [] };
  return {
    item: { type: "message", id: newId("msg_"), role: "assistant", status: "completed", content: [part] },
    atStart: { content: [], status: "in_progress" },
    steps: [
      { type: "response.content_part.added", content_index: 0, part: { ...part, text: "" } },
      ...halves(text).map((delta) => ({ type: "response.output_text.delta", content_index: 0, delta })),
    ],
  };
}

/** @param {NonNullable<Reply["call"]>} call */
function functionCall([name, args, namespace]) {
  const json = JSON.stringify(args);
  return {
    item: { type: "function_call", id: newId("fc_"), ...callFields(name, namespace), arguments: json },
    atStart: { arguments: "" },
    steps: [{ type: "response.function_call_arguments.delta", delta: json }],
  };
}

/** @param {NonNullable<Reply["code"]>} code */
function codeCall([namespace, input]) {
  return {
    item: { type: "custom_tool_call", id: newId("ctc_"), ...callFields("exec", namespace), input },
    atStart: { input: "" },
    steps: [],
  };
}

/**
 * @param {string} name
 * @param {string | null} namespace
 */
function callFields(name, namespace) {
  return { call_id: newId("call_"), name, status: "completed", ...(namespace && { namespace }) };
}
