// Checks the bill of materials against CycloneDX's schema, and against the files that it describes.
//
// usage: node check-sbom.mjs TOOLS FOLDER     (TOOLS has scripts/tools/sbom installed; FOLDER is the unpacked archive)

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

/** @typedef {{ "bom-ref": string, name: string, version: string, hashes: { content: string }[], licenses: { expression: string }[] }} Component */

const [tools, folder] = process.argv.slice(2);
const load = createRequire(join(tools, "package.json"));
const { JsonStrictValidator } = load("@cyclonedx/cyclonedx-library/Validation");
const parseLicence = load("spdx-expression-parse");

const text = fs.readFileSync(join(folder, "bridge-host.cdx.json"), "utf8");
const bill = JSON.parse(text);
assert.equal(await new JsonStrictValidator(bill.specVersion).validate(text), null);
assert.doesNotMatch(text, /"\/|file:|registry\+|sparse\+/, "the bill names a path or a registry");

/** @type {Component[]} */
const components = [bill.metadata.component, ...bill.components];
for (const { licenses } of components) parseLicence(licenses[0].expression);

const used = new Set(bill.dependencies.flatMap((/** @type {{ dependsOn: string[] }} */ { dependsOn }) => dependsOn));
assert.deepEqual(used, new Set(components.slice(1).map((it) => it["bom-ref"])), "the graph and the list differ");

const adapters = fs.readdirSync(join(folder, "adapters"));
const shipped = adapters.map((file) => [`adapter-${file.replace(".wasm", "")}`, `adapters/${file}`]);
for (const [name, file] of [["bridge-host", "bin/bridge-host"], ...shipped]) {
  const digest = createHash("sha256").update(fs.readFileSync(join(folder, file))).digest("hex");
  assert.equal(components.find((it) => it.name === name)?.hashes[0].content, digest, `${file} has another digest`);
}

// Panic messages hold their crate's folder, which gives a list that owes nothing to cargo's tree.
const binary = fs.readFileSync(join(folder, "bin/bridge-host"), "latin1");
const seen = new Set(Array.from(binary.matchAll(/registry\/src\/[^/]+\/([\w.+-]+)\//g), (match) => match[1]));
const listed = new Set(components.map(({ name, version }) => `${name}-${version}`));
assert.ok(seen.size > 0, "the binary names no crate");
assert.deepEqual([...seen].filter((crate) => !listed.has(crate)), [], "the binary has crates that the bill lacks");

for (const [name, kind] of [["wat", "tests"], ["cc", "build scripts"], ["serde_derive", "macros"]]) {
  assert.ok(!components.some((it) => it.name === name), `the bill has ${name}, which only ${kind} need`);
}
console.error(`check-sbom: the bill is valid; its ${components.length} components include the ${seen.size} crates that the binary names`);
