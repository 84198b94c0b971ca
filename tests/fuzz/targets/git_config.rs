//! Any git config is read or refused, and one that passes as harmless names no program.

#![no_main]
#![allow(dead_code, reason = "only a part of the module is fuzzed")]

#[path = "../../../host/src/policy/git_config.rs"]
mod git_config;

/// What that module uses of the host's.
mod files {
    pub fn private() -> std::fs::OpenOptions {
        std::fs::OpenOptions::new()
    }

    pub fn read_at_most(mut file: impl std::io::Read, _: u64) -> std::io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map(|_| bytes)
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let setting = git_config::Setting { users: true, is_own_work_tree: &|_| false };
    let programs = |bytes: &[u8]| {
        let entries = git_config::parse(bytes).unwrap_or_default();
        git_config::programs(&entries, |path| std::path::Path::new("/nowhere").join(path))
    };
    git_config::rebase_gains_no_command(b"", input);
    for config in [input, &git_config::harmless_part(input, &setting)] {
        let named = programs(config);
        assert!(named.is_empty() || !git_config::changes_are_harmless(b"", config, &setting));
    }
});
