# playwright finds the browser that the user has fetched. Debian's chromium stands in for its own build.
use node
need chromium
mkdir node_modules
cp -R "$EVERYDAY/playwright/lib/node_modules/playwright-core" node_modules
browser=$(node -p 'require("playwright-core").chromium.executablePath()')
mkdir -p "${browser%/*}"
ln -s /usr/lib/chromium/* "${browser%/*}"
rm -f "$browser"
cp /usr/lib/chromium/chromium "$browser"
touch "${browser%/*/*}/INSTALLATION_COMPLETE"
write test.mjs <<'JS'
import { createServer } from "node:http";
import { chromium } from "playwright-core";
const server = createServer((_, response) => response.end("<html><button onclick='this.innerText = 6 * 7'>Go</button>"));
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const browser = await chromium.launch({ channel: "chromium" });
const page = await browser.newPage();
await page.goto(`http://127.0.0.1:${server.address().port}/`);
await page.click("button");
await page.screenshot({ path: "page.png" });
console.log("the button says", await page.innerText("button"));
await browser.close();
server.close();
JS
remember_caches ~/.cache/ms-playwright

prints 'the button says 42' jailed 'node test.mjs'
[ -s page.png ]
caches_are_unchanged
