//! SSH keys and signatures, made with the stock `ssh-keygen`.

use super::World;
use std::path::{Path, PathBuf};

impl World {
    pub fn trust_file(&self) -> PathBuf {
        self.home.join(".config/bridge-host/allowed_signers")
    }

    /// Returns the private key's path and the public key's line.
    pub fn key(&self, name: &str, options: &str) -> (PathBuf, String) {
        let key = self.outside.join(name);
        self.sh(&format!("ssh-keygen -q -N '' -t ed25519 {options} -f {}", key.display())).ok();
        (key.clone(), self.read(key.with_extension("pub")).unwrap())
    }

    pub fn trusted_key(&self) -> PathBuf {
        let (key, public) = self.key("trusted", "");
        self.write(self.trust_file(), format!("author@example.com {public}"));
        key
    }

    pub fn sign(&self, file: &Path, key: &Path, namespace: &str) {
        let (file, key) = (file.display(), key.display());
        self.sh(&format!("rm -f {file}.sig; ssh-keygen -q -Y sign -n {namespace} -f {key} {file}")).ok();
    }
}
