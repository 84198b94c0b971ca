use bun
serve_npm
write ~/.bunfig.toml 'telemetry = false'
write sum.test.ts 'import { expect, test } from "bun:test";' 'test("adds", () => expect(1 + 1).toBe(2));'
as_user 'bun install'
remember_caches ~/.bun

hides_token ~/.npmrc
prints 'loaded tiny-old' jailed 'bun run main.js'
prints '1 pass' jailed 'bun test 2>&1'
check_package_manager 'rm -rf node_modules' 'bun install >&2; bun run main.js' 'bun add tiny-new >&2'
