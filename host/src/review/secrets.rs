//! Guesses which changed files hold secrets, so that they stay out of prompts and review files.

use std::path::Path;
use wildmatch::WildMatch;

#[rustfmt::skip]
const NAMES: &[&str] = &[
    ".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", ".git-credentials",
    "id_rsa", "id_dsa", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks",
    "*.keystore", "*.kdbx", "*.tfvars", "*.tfstate", "*.tfstate.*", "kubeconfig", "credentials", "auth.json",
    "*credentials*.json", "*secret*.json", "*secret*.y*ml", "*secret*.toml", "service-account*.json",
    "credentials.toml", "credentials.y*ml", "credentials.ini", ".env-*", ".env_*", ".dev.vars", ".secrets", "*password*.txt",
];
const FOLDERS: &[&str] = &["secrets", ".secrets", ".ssh", ".aws", ".azure", ".docker", ".kube", ".gnupg"];
const HARMLESS: &[&str] = &[".example", ".sample", ".template", ".dist", ".pub"];

/// Each kind of token's prefix, and the least length of the rest.
#[rustfmt::skip]
const TOKENS: &[(&str, usize)] = &[
    ("AKIA", 16), ("ASIA", 16), ("AIza", 35), ("ghp_", 36), ("gho_", 36), ("ghs_", 36), ("ghu_", 36), ("github_pat_", 40),
    ("glpat-", 20), ("npm_", 36), ("pypi-", 50), ("hf_", 34), ("sk-", 32), ("sk_live_", 24), ("xai-", 40), ("xoxb-", 24),
    ("xoxp-", 24),
];

pub fn is_named_so(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let in_folder = path.parent().into_iter().flatten().any(|folder| FOLDERS.iter().any(|known| folder == *known));
    (in_folder || NAMES.iter().any(|pattern| WildMatch::new(pattern).matches(&name)))
        && !HARMLESS.iter().any(|it| name.ends_with(it))
}

pub fn appear_in(text: &str) -> bool {
    let is_token = |word: &str| {
        // A long name in kebab or snake case is not a token, and has no digits or capitals.
        let random = |rest: &str| rest.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
        let follows = |(start, least): &(&str, usize)| {
            word.strip_prefix(start).is_some_and(|it| it.len() >= *least && random(it))
        };
        TOKENS.iter().any(follows)
    };
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
    // A diff's line may open with a minus.
    words.any(|word| is_token(word.trim_start_matches('-')))
        || text.lines().any(|line| line.contains("-----BEGIN ") && line.contains("PRIVATE KEY"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_tokens_are_told_from_their_lookalikes() {
        for (name, secret) in [
            ("a/.env", true),
            (".env.local", true),
            (".env.example", false),
            ("TLS.KEY", true),
            (".docker/config.json", true),
            ("secrets.rs", false),
        ] {
            assert_eq!(is_named_so(name.as_ref()), secret, "{name}");
        }
        let token = format!("ghp_{}", "a1".repeat(18));
        assert!(appear_in(&format!("-{token}")) && appear_in(&format!("+key = \"{token}\"")));
        assert!(!appear_in("class=\"sk-fading-circle-with-a-long-descriptive-name\" task-1234 ghp_short"));
    }
}
