// Gemini's generateContent API.

import { INPUT_TOKENS, OUTPUT_TOKENS, TOTAL_TOKENS, halves, readTools } from "./common.mjs";

/** @import { Api, Json, Turn } from "../types.js" */

const USAGE = { promptTokenCount: INPUT_TOKENS, candidatesTokenCount: OUTPUT_TOKENS, totalTokenCount: TOTAL_TOKENS };
const DAILY_QUOTA = {
  "@type": "type.googleapis.com/google.rpc.QuotaFailure",
  violations: [{ quotaId: "RequestsPerDay" }],
};

/** @type {Record<number, string>} */
const STATUS_NAMES = { 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL" };

/** @type {Api} */
export const gemini = {
  name: "gemini",
  path: /:(streamG|g)enerateContent$/,

  error(kind, { status, message }) {
    const details = kind === "quota" ? [DAILY_QUOTA] : undefined;
    return { error: { code: status, message, status: STATUS_NAMES[status], details } };
  },

  /** @param {{ contents?: Json[], tools?: Json[] }} body */
  read({ contents = [], tools = [] }) {
    const declared = tools.flatMap((tool) => tool.functionDeclarations ?? []);
    return { turns: contents.flatMap(readTurns), tools: declared.flatMap(readTools) };
  },

  render({ think, text, call }, model) {
    const parts = [
      ...(think ? [{ text: think, thought: true }] : []),
      ...halves(text).map((half) => ({ text: half })),
      ...(call ? [{ functionCall: { name: call[0], args: call[1] } }] : []),
    ];
    return {
      events: parts.map((part) => response([part], model, part === parts.at(-1))),
      whole: response(parts, model, true),
    };
  },
};

/**
 * @param {{ role?: string, parts?: Json[] }} content
 * @returns {Turn[]}
 */
function readTurns({ role, parts = [] }) {
  const speaker = role === "model" ? "assistant" : "user";
  return parts
    .filter((part) => part.functionResponse || "text" in part)
    .map(({ functionResponse, text }) =>
      functionResponse ? ["tool", JSON.stringify(functionResponse.response ?? null)] : [speaker, text],
    );
}

/**
 * @param {Json[]} parts
 * @param {string} model
 * @param {boolean} last
 */
function response(parts, model, last) {
  const candidate = { index: 0, content: { role: "model", parts }, ...(last && { finishReason: "STOP" }) };
  return { candidates: [candidate], usageMetadata: USAGE, modelVersion: model };
}
