// The client's side of the Agent Client Protocol, for the recorders of the adapters that speak it.

/**
 * @param {number} promptId The id under which the adapter sends its prompt.
 * @returns {NonNullable<import("../record.mjs").Cli["converse"]>}
 */
export const dialogue = (promptId) => ({ prompt, session, tier }, cwd, stdin) => {
  /** @param {object} message */
  const send = (message) => stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  send({ id: 1, method: "initialize", params: { protocolVersion: 1, clientCapabilities: {} } });
  return (line) => {
    const { id, method, params, result, error } = JSON.parse(line);
    if (method === "session/request_permission") {
      const wanted = tier === "read-only" ? "reject_once" : "allow_once";
      const { optionId } = params.options.find((/** @type {{ kind: string }} */ { kind }) => kind === wanted);
      send({ id, result: { outcome: { outcome: "selected", optionId } } });
    } else if (error || (!method && id === promptId)) {
      stdin.end();
    } else if (!method && id === 1) {
      const again = result.agentCapabilities.sessionCapabilities?.resume ? "session/resume" : "session/load";
      send({ id: 2, method: session ? again : "session/new", params: { cwd, mcpServers: [], sessionId: session } });
    } else if (!method && id === 2) {
      const params = { sessionId: session ?? result.sessionId, prompt: [{ type: "text", text: prompt }] };
      send({ id: promptId, method: "session/prompt", params });
    }
  };
};
