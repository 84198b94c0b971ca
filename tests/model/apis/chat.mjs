// OpenAI's Chat Completions API.

import { INPUT_TOKENS, OUTPUT_TOKENS, TOTAL_TOKENS, halves, newId, openAiError, readMessages } from "./common.mjs";

/** @import { Api, Json } from "../types.js" */

const USAGE = { prompt_tokens: INPUT_TOKENS, completion_tokens: OUTPUT_TOKENS, total_tokens: TOTAL_TOKENS };

/** @type {Api} */
export const chat = {
  name: "chat",
  path: /\/chat\/completions$/,
  error: openAiError,
  read: ({ messages, tools }) => readMessages(messages ?? [], tools),

  render({ think, text, call }, model) {
    /** @type {Json} */
    const message = { role: "assistant", content: text };
    /** @type {Json[]} */
    const deltas = [{ role: "assistant", content: "" }];
    if (think) {
      message.reasoning_content = think;
      deltas.push({ reasoning_content: think });
    }
    deltas.push(...halves(text).map((content) => ({ content })));
    if (call) {
      const target = { name: call[0], arguments: JSON.stringify(call[1]) };
      message.tool_calls = [{ index: 0, id: newId("call_"), type: "function", function: target }];
      deltas.push({ tool_calls: message.tool_calls });
    }

    const base = { id: newId("chatcmpl-"), created: 1, model };
    const chunk = { ...base, object: "chat.completion.chunk" };
    const finish = { index: 0, finish_reason: call ? "tool_calls" : "stop" };
    return {
      events: [
        ...deltas.map((delta) => ({ ...chunk, choices: [{ index: 0, delta, finish_reason: null }] })),
        { ...chunk, choices: [{ ...finish, delta: {} }], usage: USAGE },
        "[DONE]",
      ],
      whole: { ...base, object: "chat.completion", choices: [{ ...finish, message }], usage: USAGE },
    };
  },
};
