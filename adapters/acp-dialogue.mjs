// The client's side of the Agent Client Protocol, for the recorders of the acp and gemini adapters. It sends the same
// sequence of requests as sdk/src/acp_client.rs, so that the recorded responses have the ids that an adapter expects.

const INITIALIZE_ID = 1;
const OPEN_SESSION_ID = 2;

/**
 * @param {object} options These must match the options that the adapter gives the SDK's client.
 * @param {boolean} options.negotiate Whether to resume with `session/resume` if the agent advertises it.
 * @param {number} options.promptId The id of the `session/prompt` request.
 * @returns {NonNullable<import("./record.mjs").Cli["converse"]>}
 */
export const dialogue = ({ negotiate, promptId }) => ({ prompt, session, tier }, cwd, stdin) => {
  /** @param {object} message */
  const send = (message) => stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  send({ id: INITIALIZE_ID, method: "initialize", params: { protocolVersion: 1, clientCapabilities: {} } });
  return (line) => {
    const { id, method, params, result, error } = JSON.parse(line);
    if (method === "session/request_permission") {
      const wanted = tier === "read-only" ? "reject_once" : "allow_once";
      const { optionId } = params.options.find((/** @type {{ kind: string }} */ { kind }) => kind === wanted);
      send({ id, result: { outcome: { outcome: "selected", optionId } } });
    } else if (error || (!method && id === promptId)) {
      stdin.end();
    } else if (!method && id === INITIALIZE_ID) {
      const canResume = negotiate && result.agentCapabilities.sessionCapabilities?.resume;
      const resumeMethod = canResume ? "session/resume" : "session/load";
      const params = { cwd, mcpServers: [], sessionId: session };
      send({ id: OPEN_SESSION_ID, method: session ? resumeMethod : "session/new", params });
    } else if (!method && id === OPEN_SESSION_ID) {
      const params = { sessionId: session ?? result.sessionId, prompt: [{ type: "text", text: prompt }] };
      send({ id: promptId, method: "session/prompt", params });
    }
  };
};
