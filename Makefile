# `make` lists the targets.

CARGO_TARGET_DIR ?= $(CURDIR)/target

.PHONY: help build install demo test test-clis test-tools test-kernels test-slow lint check-macos bench soak fuzz dist check-dist deb check-deb wasm-target

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

build: wasm-target ## Build target/release/bridge-host
	cargo build --locked --release

install: wasm-target ## Install bridge-host into Cargo's bin folder, or into PREFIX/bin
	cargo install --locked --path host --target-dir "$(CARGO_TARGET_DIR)" $(if $(PREFIX),--root "$(PREFIX)")

demo: wasm-target ## Run the real codex, confined, against a scripted model; needs no account
	cargo build --locked
	scripts/install-clis codex
	@scripts/demo

test: wasm-target ## Run the tests, those with the real codex included
	scripts/install-clis codex mcp-sdk
	cargo test --locked --workspace -- --skip ::slow_

test-clis: wasm-target ## Run the tests of every real CLI, each at its pinned version
	scripts/install-clis
	cargo test --locked --workspace -- --ignored clis:: --skip ::slow_

test-tools: wasm-target ## Run everyday tools in the jail, with namespaces and at the floor
	cargo build --locked
	scripts/install-tools
	scripts/test-tools

test-kernels: build ## Run doctor and the confinement tests on Debian's Linux 6.1 and 6.12, under QEMU; needs Debian 12
	scripts/test-kernels

test-slow: wasm-target ## Run the slow tests of the real CLIs and of the other modes, and search the write gate and apply for longer
	scripts/install-clis
	GATE_SEEDS=200 cargo test --locked --workspace -- --include-ignored ::slow_ random_

lint: wasm-target ## Check formatting, and lint the Rust, shell, JavaScript and Python
	cargo fmt --all --check
	rustfmt --check --edition 2024 tests/fuzz/targets/*.rs
	scripts/lint
	scripts/check-layers
	scripts/check-macos confine
	cargo clippy --locked --workspace --all-targets -- -D warnings

check-macos: wasm-target ## Type-check and lint the macOS build; off a Mac, needs python3
	scripts/check-macos

bench: build ## Measure speed and memory beside two peers from npm; needs bubblewrap, socat and ripgrep
	scripts/bench bench

soak: build ## Put 10,000 runs through one server, with crashes, time-outs and cancels; then fill its queue
	scripts/bench soak
	scripts/bench queue

fuzz: ## Fuzz each of our parsers for three minutes; needs a C++ compiler
	scripts/fuzz

dist: build ## Pack the binary, adapters, completions, man page and SBOM into target/dist
	scripts/dist

check-dist: build ## Run the demo on that archive and on a `cargo install`, with Rust hidden
	scripts/install-clis codex
	scripts/check-dist

deb: build ## Pack a Debian package, with an AppArmor profile, into target/dist; needs dpkg-dev
	scripts/deb

check-deb: build ## Lint that package, install it on overlays and run the demo; needs lintian, and root or sudo
	scripts/install-clis codex
	scripts/check-deb

wasm-target:
	@scripts/wasm-target
