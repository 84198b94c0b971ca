name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The confinement suite needs root and user namespaces, and Ubuntu's Chromium is a snap.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: .ci/run
      - run: scripts/offline scripts/check-jail

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: rustup toolchain install --profile minimal --component clippy "$RUSTUP_TOOLCHAIN"
      - run: make check-macos
      - run: cargo test --locked --workspace --lib
      - id: build
        if: ${{ !cancelled() }}
        run: make wasm-target && cargo build --locked && scripts/install-clis codex
      # The end-to-end tests need Linux. These three try the real Seatbelt, each even if another has failed.
      - name: Confinement
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: scripts/check-jail
      - name: Real codex, against the scripted model
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: make demo
      - name: Doctor's probes
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: PATH="$PWD/target/tools/codex/node_modules/.bin:$PATH" target/debug/bridge-host doctor
      - name: What Seatbelt denied
        if: failure()
        run: sudo log show --last 20m --style compact --predicate 'sender == "Sandbox"'
