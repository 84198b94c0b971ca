/** A request or response body. Its shape is the provider's, so only the parts in use are checked. */
export type Json = Record<string, any>;

/** The role is `user`, `assistant`, `tool`, `system` or `developer`. */
export type Turn = [role: string, text: string];

export interface Schema {
  properties?: Record<string, { type?: unknown } | undefined>;
  required?: string[];
}

export interface Tool {
  name: string;
  schema: Schema;
  namespace: string | null;
}

export interface Reply {
  text: string;
  think?: string;
  call?: [name: string, args: unknown, namespace: string | null];
  code?: [namespace: string | null, source: string];
}

export type Plan = Reply | { error: string };

export interface Failure {
  status: number;
  message: string;
}

/** One provider's wire format. */
export interface Api {
  name: string;
  /** Matches the request paths that it serves. */
  path: RegExp;
  read(body: Json): { turns: Turn[]; tools: Tool[] };
  /** The reply both as a stream of events and as one body. */
  render(reply: Reply, model: string): { events: (Json | string)[]; whole: Json };
  error(kind: string, failure: Failure): Json;
}
