// Decides what the scripted model does. The script is the last marker in the user's messages:
//
//   [[pong]] or none      answer "pong"
//   [[say:TEXT]]          answer TEXT
//   [[unique]]            answer "reply" and a new UUID
//   [[recall]]            answer "recalled WORD" if an earlier turn held CODEWORD=WORD, else "no history"
//   [[think]]             reasoning text, then "pong"
//   [[shell:CMD]]         say "Running it.", call the CLI's shell tool with CMD, then answer "done"
//   [[show:CMD]]          the same, but answer with the tool's output
//   [[tool:PART:JSON]]    call the first offered tool whose name matches PART, then answer "done"
//   [[tool:=NAME:JSON]]   call NAME even if it was not offered (deferred tools)
//   [[401]] [[429]] [[quota]] [[500]]   HTTP errors in the provider's shape
//   [[hang]]              never answer

/** @import { Failure, Plan, Reply, Schema, Tool, Turn } from "./types.js" */

const MARKER = /\[\[(pong|say|unique|recall|think|shell|show|tool|401|429|quota|500|hang)(?::(.*?))?\]\]/gs;
const THOUGHT = "Thinking about what to say.";
const CALLING = "Running it.";
const NO_SUCH_TOOL = { text: "no such tool" };
const SHELL_TOOLS = new Set([
  "exec_command",
  "shell_command",
  "shell",
  "bash",
  "Bash",
  "run_shell_command",
  "terminal",
  "run_terminal_command",
  "run_terminal_cmd",
]);

/** @type {Record<string, unknown>} */
const FILLERS = { string: "scripted", boolean: false, number: 30000, integer: 30000 };

/** @type {Record<string, Failure>} */
export const FAILURES = {
  401: { status: 401, message: "Incorrect API key provided." },
  429: { status: 429, message: "Rate limit reached for requests." },
  quota: { status: 429, message: "You exceeded your current quota, please check your plan and billing details." },
  500: { status: 500, message: "Internal server error." },
};

/**
 * @param {Turn[]} turns
 * @param {Tool[]} tools
 * @returns {Plan}
 */
export function decide(turns, tools) {
  const { at, kind, argument } = lastMarker(turns);
  const output = turns.slice(at).findLast(([role]) => role === "tool")?.[1];
  switch (kind) {
    case "pong":
      return { text: "pong" };
    case "say":
      return { text: argument };
    case "unique":
      return { text: `reply ${crypto.randomUUID()}` };
    case "think":
      return { think: THOUGHT, text: "pong" };
    case "recall":
      return recall(turns.slice(0, at));
    case "shell":
      return output === undefined ? callShell(tools, argument) : { text: "done" };
    case "show":
      // Some CLIs take an empty answer for a fault and ask again.
      return output === undefined ? callShell(tools, argument) : { text: output || "(no output)" };
    case "tool":
      return output === undefined ? callTool(tools, argument) : { text: "done" };
    default:
      return { error: kind };
  }
}

/** @param {Turn[]} turns */
function lastMarker(turns) {
  let last = { at: 0, kind: "pong", argument: "" };
  for (const [at, [role, text]] of turns.entries()) {
    if (role !== "user") continue;
    for (const [, kind, argument = ""] of text.matchAll(MARKER)) last = { at, kind, argument };
  }
  return last;
}

/** @param {Turn[]} earlier */
function recall(earlier) {
  const history = earlier.map(([, text]) => text).join("\n");
  const word = /CODEWORD=([\p{L}\p{N}_]+)/u.exec(history)?.[1];
  return { text: word ? `recalled ${word}` : "no history" };
}

/**
 * @param {Tool[]} tools
 * @param {string} command
 * @returns {Reply}
 */
function callShell(tools, command) {
  const shell = tools.find(({ name }) => SHELL_TOOLS.has(name));
  if (shell) return { text: CALLING, call: [shell.name, shellArguments(shell.schema, command), shell.namespace] };

  // Codex's "code mode" offers one free-form JavaScript tool instead of a shell.
  const exec = tools.find(({ name }) => name === "exec");
  if (!exec) return NO_SUCH_TOOL;
  const source = `text(JSON.stringify(await tools.exec_command(${JSON.stringify({ cmd: command })})));`;
  return { text: CALLING, code: [exec.namespace, source] };
}

/**
 * @param {Schema} schema
 * @param {string} command
 */
function shellArguments({ properties = {}, required = [] }, command) {
  const key = "cmd" in properties ? "cmd" : "command";
  /** @type {Record<string, unknown>} */
  const args = { [key]: properties[key]?.type === "array" ? ["sh", "-c", command] : command };
  for (const name of required) args[name] ??= FILLERS[String(properties[name]?.type)] ?? null;
  return args;
}

/**
 * @param {Tool[]} tools
 * @param {string} argument
 * @returns {Reply}
 */
function callTool(tools, argument) {
  const [wanted, ...json] = argument.split(":");
  const args = JSON.parse(json.join(":") || "{}");
  if (wanted.startsWith("=")) return { text: CALLING, call: [wanted.slice(1), args, null] };
  const tool = tools.find(({ name }) => new RegExp(wanted).test(name));
  return tool ? { text: CALLING, call: [tool.name, args, tool.namespace] } : NO_SUCH_TOOL;
}
