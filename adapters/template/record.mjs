// The template adapter's cases, for ../record.mjs. It reads any CLI's plain text, so they are made up.

const TO_FILE = ["--out", "{output-file}"];

/**
 * @param {string[]} args
 * @param {string} answer
 * @param {string | null} failure
 */
function header(args, answer, failure) {
  const request = { prompt: "Hello.", config: { args } };
  return { recording: 1, synthetic: true, request, arguments: args, expect: { answer, failure, session: null } };
}

/** @param {(title: string, lines: object[]) => void} save */
export function synthesize(save) {
  const working = { stdout: "Working\n" };
  const lines = ["  The quota is fine.\n", "\n", '{"a":\n'];
  save("stdout", [
    header(["-p", "{prompt}"], lines.join("").trimEnd(), null),
    { stderr: "starting\n" },
    ...lines.map((stdout) => ({ stdout })),
    { exit: 0 },
  ]);
  save("file", [header(TO_FILE, "pong", null), working, { exit: 0, output_file: "pong\n" }]);
  save("no-file", [header(TO_FILE, "", "bad_output"), working, { exit: 0 }]);
  save("no-file-quota", [header(TO_FILE, "", "quota"), { stderr: "You have hit your usage limit.\n" }, { exit: 0 }]);
  save("blank", [header([], "", "bad_output"), { stdout: " \n" }, { exit: 0 }]);
  save("crash", [header([], "half", "cli_failed"), { stdout: "half\n" }, { stderr: "Segmentation fault\n" }, { exit: 139 }]);
  save("401", [header([], "API Error: 401 no", "auth"), { stdout: "API Error: 401 no\n" }, { exit: 1 }]);
  save("429", [header(TO_FILE, "", "rate_limit"), { stderr: "ERROR: last status: 429 Too Many Requests\n" }, { exit: 1 }]);
}
