//! Where this machine keeps the certificates that it trusts.

use std::path::{Path, PathBuf};

const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The variables whose file takes the place of the system's roots.
pub const REPLACING: [&str; 3] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
pub const ADDING: &str = "NODE_EXTRA_CA_CERTS";

pub fn of_system() -> Option<PathBuf> {
    BUNDLES.iter().map(Path::new).find(|file| file.is_file()).map(Path::to_owned)
}
