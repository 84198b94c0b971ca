//! Guesses by their names which changed files hold secrets, so that they stay out of prompts and review files.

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

pub fn is_named_so(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let in_folder = path.parent().into_iter().flatten().any(|folder| FOLDERS.iter().any(|known| folder == *known));
    (in_folder || NAMES.iter().any(|pattern| WildMatch::new(pattern).matches(&name)))
        && !HARMLESS.iter().any(|it| name.ends_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_told_from_their_lookalikes() {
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
    }
}
