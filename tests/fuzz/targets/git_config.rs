//! Any git config is read or refused, and one that passes as harmless names no program.

#![no_main]

use bridge_policy::git_config;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let facts = git_config::RepositoryFacts { users: true, is_own_work_tree: &|_| false };
    let programs = |bytes: &[u8]| {
        let entries = git_config::parse(bytes).unwrap_or_default();
        git_config::programs(&entries, |path| std::path::Path::new("/nowhere").join(path))
    };
    git_config::rebase_gains_no_command(b"", input);
    for config in [input, &git_config::harmless_part(input, &facts)] {
        let named = programs(config);
        assert!(named.is_empty() || !git_config::changes_are_harmless(b"", config, &facts));
    }
});
