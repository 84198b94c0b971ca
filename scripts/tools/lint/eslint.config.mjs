import { createRequire } from "node:module";
import { join } from "node:path";

// The linters are installed among the test tools, not beside this file. scripts/lint says where.
const require = createRequire(join(process.env.BRIDGE_TEST_TOOLS, "lint/package.json"));

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: require("globals").nodeBuiltin },
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
