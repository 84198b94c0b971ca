// Writes the bill of materials and the licence notices of what is linked into the binary and its adapters.
//
// usage: node sbom.mjs FOLDER     (scripts/dist has put bin/bridge-host and adapters/*.wasm there)

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

/**
 * @typedef {object} Crate a package, as `cargo metadata` gives it
 * @property {string} name
 * @property {string} version
 * @property {string | null} license
 * @property {string | null} source null for this workspace's own crates
 * @property {string | null} repository
 * @property {string[]} authors
 * @property {string} manifest_path
 */

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const WASM = "wasm32-unknown-unknown";
const LICENCE_FILE = /(^|-)(licen[cs]e|copying|copyright|notice)/i;
// A few copies lack the line that ends the terms.
const APACHE_TERMS =
  /Apache License\s+Version 2\.0, January 2004[^]*?(END OF TERMS AND CONDITIONS|additional liability\.(?![^]*END OF TERMS))/;
const APACHE_APPENDIX = /APPENDIX: How to apply the Apache License[^]*?third-party archives\./;

const folder = process.argv[2];
const native = run("rustc", "--print", "host-tuple").trim();
const platforms = [native, WASM].map((target) => `--filter-platform=${target}`);
/** @type {Crate[]} */
const packages = JSON.parse(run("cargo", "metadata", "--locked", "--format-version=1", ...platforms)).packages;
const lock = fs.readFileSync(join(ROOT, "Cargo.lock"), "utf8").split("[[package]]");

/** @type {Map<Crate, Set<string>>} Each linked crate, with the references of what it uses. */
const uses = new Map();
/** @type {Map<Crate, string>} The file that each top crate is built into. */
const files = new Map();

const host = addTree("bridge-host", native, "bin/bridge-host");
for (const file of fs.readdirSync(join(folder, "adapters")).sort()) {
  const adapter = addTree(`adapter-${basename(file, ".wasm")}`, WASM, `adapters/${file}`);
  uses.get(host)?.add(purl(adapter));
}
const others = [standardLibrary(), sqlite()];
const crates = [...uses.keys()].sort((a, b) => (purl(a) < purl(b) ? -1 : 1));

fs.writeFileSync(join(folder, "bridge-host.cdx.json"), `${JSON.stringify(bill(), null, 2)}\n`);
fs.writeFileSync(join(folder, "THIRD-PARTY-NOTICES"), notices());

/**
 * Cargo's tree, unlike its metadata, leaves out what only tests, build scripts and macros need, and their features.
 * @param {string} name
 * @param {string} target
 * @param {string} file
 */
function addTree(name, target, file) {
  const flags = ["--locked", "--edges=normal,no-proc-macro", "--prefix=depth", "--color=never"];
  const tree = run("cargo", "tree", ...flags, `--package=${name}`, `--target=${target}`);
  /** @type {Crate[]} */
  const ancestors = [];
  for (const line of tree.trim().split("\n")) {
    const [, depth, name, version] = /^(\d+)(\S+) v(\S+)/.exec(line) ?? [];
    const crate = find(name, version);
    if (!uses.has(crate)) uses.set(crate, new Set());
    ancestors[Number(depth)] = crate;
    uses.get(ancestors[Number(depth) - 1])?.add(purl(crate));
  }
  files.set(ancestors[0], file);
  return ancestors[0];
}

/** Cargo does not list the standard library. */
function standardLibrary() {
  const version = run("rustc", "--version").split(" ")[1];
  return outsideCargo(host, "rust-std", version, "MIT OR Apache-2.0");
}

/** A scanner knows SQLite's faults by SQLite's version, not by that of the crate that compiles it in. */
function sqlite() {
  const crate = find("libsqlite3-sys");
  const header = fs.readFileSync(join(dirname(crate.manifest_path), "sqlite3/sqlite3.h"), "utf8");
  const version = /#define SQLITE_VERSION +"(.+)"/.exec(header)?.[1] ?? fail("sqlite3.h names no version");
  return { ...outsideCargo(crate, "sqlite", version, "blessing"), cpe: `cpe:2.3:a:sqlite:sqlite:${version}:*:*:*:*:*:*:*` };
}

/**
 * @param {Crate} user
 * @param {string} name
 * @param {string} version
 * @param {string} expression
 */
function outsideCargo(user, name, version, expression) {
  const purl = `pkg:generic/${name}@${version}`;
  uses.get(user)?.add(purl);
  return { type: "library", "bom-ref": purl, name, version, purl, licenses: [{ expression }] };
}

function bill() {
  return {
    bomFormat: "CycloneDX",
    specVersion: "1.6",
    version: 1,
    metadata: {
      timestamp: new Date(Number(process.env.SOURCE_DATE_EPOCH) * 1000).toISOString(),
      component: component(host),
      properties: [{ name: "cdx:rustc:sbom:target:triple", value: native }],
    },
    components: [...crates.filter((crate) => crate !== host).map(component), ...others],
    dependencies: [
      ...crates.map((crate) => ({ ref: purl(crate), dependsOn: [...(uses.get(crate) ?? [])].sort() })),
      ...others.map((other) => ({ ref: other.purl, dependsOn: [] })),
    ],
  };
}

/** @param {Crate} crate */
function component(crate) {
  const digest = sha256(crate);
  return {
    type: crate === host ? "application" : "library",
    "bom-ref": purl(crate),
    name: crate.name,
    version: crate.version,
    purl: purl(crate),
    licenses: [{ expression: licence(crate) }],
    hashes: digest && [{ alg: "SHA-256", content: digest }],
    externalReferences: crate.repository ? [{ type: "vcs", url: crate.repository }] : undefined,
  };
}

/**
 * The digest of the file that we ship, or of the crate's published source.
 * @param {Crate} crate
 */
function sha256(crate) {
  const file = files.get(crate);
  if (file) return createHash("sha256").update(fs.readFileSync(join(folder, file))).digest("hex");
  const entry = lock.find((it) => it.includes(`\nname = "${crate.name}"\nversion = "${crate.version}"\n`));
  return entry?.match(/^checksum = "(\w+)"/m)?.[1];
}

/** Lists the crates, and then gives each licence text once, under the names of the crates that carry it. */
function notices() {
  const foreign = crates.filter((crate) => crate.source);
  /** @type {Map<string, { text: string, names: Set<string> }>} */
  const texts = new Map();
  for (const crate of foreign) {
    for (const text of licenceTexts(crate)) {
      const key = text.replace(/\s+/g, " ");
      const entry = texts.get(key) ?? { text, names: new Set() };
      entry.names.add(crate.name);
      texts.set(key, entry);
    }
  }
  const list = [
    ...others.map(({ name, version, licenses }) => `  ${name} ${version}: ${licenses[0].expression}`),
    ...foreign.map((crate) => `  ${crate.name} ${crate.version}: ${licence(crate)}`),
  ];
  const sections = [...texts.values()].map(({ text, names }) => `${"=".repeat(79)}\n${[...names].join("\n")}\n\n${text}\n`);
  return [`These are linked into bridge-host or its adapters:\n\n${list.join("\n")}\n`, ...sections].join("\n");
}

/** @param {Crate} crate */
function licenceTexts(crate) {
  const source = dirname(crate.manifest_path);
  const texts = fs
    .readdirSync(source, { recursive: true, encoding: "utf8" })
    // Where a crate offers the GPL, we take its other licence.
    .filter((path) => LICENCE_FILE.test(basename(path)) && !/GPL|\.rs$|^(tests|benches|examples)\//.test(path))
    .filter((path) => fs.statSync(join(source, path)).isFile())
    .sort()
    .map((path) => fs.readFileSync(join(source, path), "utf8").replaceAll("\r", ""))
    .map((text) => text.replace(APACHE_TERMS, "[The Apache License 2.0: see LICENSE-APACHE.]").replace(APACHE_APPENDIX, "").trim());
  const authors = crate.authors.join(", ") || "its authors";
  return texts.length > 0 ? texts : [`Published by ${authors} under ${licence(crate)}, with no licence file.`];
}

/**
 * Old crates write "A/B" for SPDX's "A OR B".
 * @param {Crate} crate
 */
function licence(crate) {
  return crate.license?.replace(/ *\/ */g, " OR ") ?? fail(`${crate.name} names no licence`);
}

/**
 * Our own crates are not published, so a `cargo` URL would name someone else's.
 * @param {Crate} crate
 */
function purl(crate) {
  return `pkg:${crate.source ? "cargo" : "generic"}/${crate.name}@${encodeURIComponent(crate.version)}`;
}

/**
 * @param {string} name
 * @param {string} [version]
 */
function find(name, version) {
  const found = packages.find((crate) => crate.name === name && (!version || crate.version === version));
  return found ?? fail(`cargo's metadata has no ${name}`);
}

/**
 * @param {string} program
 * @param {string[]} args
 */
function run(program, ...args) {
  return execFileSync(program, args, { cwd: ROOT, encoding: "utf8", maxBuffer: Infinity });
}

/**
 * @param {string} message
 * @returns {never}
 */
function fail(message) {
  throw new Error(message);
}
