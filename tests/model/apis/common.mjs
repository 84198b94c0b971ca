// What the providers' wire formats share.

import { randomBytes } from "node:crypto";

/** @import { Failure, Json, Tool, Turn } from "../types.js" */

export const INPUT_TOKENS = 11;
export const OUTPUT_TOKENS = 7;
export const TOTAL_TOKENS = INPUT_TOKENS + OUTPUT_TOKENS;

/** @type {Record<string, string>} */
const OPENAI_CODES = {
  401: "invalid_api_key",
  429: "rate_limit_exceeded",
  quota: "insufficient_quota",
  500: "server_error",
};

/** @param {string} prefix */
export function newId(prefix) {
  return prefix + randomBytes(10).toString("hex");
}

/**
 * Splits text in two, between code points, so that a client has to join deltas.
 * @param {string} text
 */
export function halves(text) {
  const points = [...text];
  const middle = Math.floor(points.length / 2);
  return [points.slice(0, middle).join(""), points.slice(middle).join("")];
}

/**
 * Reads OpenAI's and Anthropic's message lists, which are alike enough for one reader.
 * @param {Json[]} messages
 * @param {Json[] | undefined} offered
 */
export function readMessages(messages, offered) {
  const tools = [...(offered ?? []), ...messages.flatMap((message) => message.tools ?? [])];
  return { turns: messages.flatMap(readTurns), tools: tools.flatMap(readTools) };
}

/**
 * @param {Json} offer one tool, or a namespace of them
 * @returns {Tool[]}
 */
export function readTools(offer) {
  const namespace = offer.type === "namespace" ? offer.name : null;
  /** @type {Json[]} */
  const functions = namespace ? offer.tools : [offer.function ?? offer];
  return functions.map((tool) => ({
    name: String(tool.name ?? tool.type),
    schema: tool.parameters ?? tool.input_schema ?? tool.parametersJsonSchema ?? {},
    namespace,
  }));
}

/**
 * @param {string} kind
 * @param {Failure} failure
 */
export function openAiError(kind, { message }) {
  return { error: { message, type: OPENAI_CODES[kind], code: OPENAI_CODES[kind], param: null } };
}

/**
 * @param {Json} message
 * @returns {Turn[]}
 */
function readTurns(message) {
  if (message.type?.endsWith("_output")) return [["tool", textOf(message.output)]];
  if (!message.role) return [];
  return [message.content]
    .flat()
    .map((part) => (part?.type === "tool_result" ? ["tool", textOf(part.content)] : [message.role, textOf(part)]));
}

/**
 * @param {string | Json | Json[] | null | undefined} content
 * @returns {string}
 */
function textOf(content) {
  if (Array.isArray(content)) return content.map(textOf).join("\n");
  return typeof content === "string" ? content : (content?.text ?? "");
}
