//! Both sides of a guarded host's TLS: an authority that lives as long as the run, and the check of the real server.

use bridge_manifest::hosts::Target;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// A wildcard stands for any number of hosts.
const MOST_HOSTS: usize = 256;
const PROTOCOL: &[u8] = b"http/1.1";

/// Its key exists only in the host's memory.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    system_roots: Option<PathBuf>,
    users_roots: Vec<CertificateDer<'static>>,
    acceptors: Mutex<HashMap<String, TlsAcceptor>>,
    connector: OnceLock<Result<TlsConnector, String>>,
}

/// `path` is a file or a folder. What cannot be listed or is no certificate adds no trust.
fn certificates(path: impl AsRef<Path>) -> Vec<CertificateDer<'static>> {
    let path = path.as_ref();
    let in_folder = bridge_base::files::entries(path).unwrap_or_default().into_iter().map(|entry| entry.path());
    let files = in_folder.chain([path.into()]).filter(|file| file.is_file());
    files.flat_map(CertificateDer::pem_file_iter).flatten().flatten().collect()
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, and the provider that has takes minutes to build")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // A server is offered the first group, and P-384 takes a millisecond of arithmetic.
    provider.kx_groups.sort_by_key(|group| group.name() == rustls::NamedGroup::secp384r1);
    provider.into()
}

fn name_of(target: &Target) -> String {
    target.host.to_string().trim_matches(['[', ']']).into()
}

/// Valid from yesterday for a year, since some clients refuse a certificate that lasts much longer.
fn parameters(name: &str, hosts: Vec<String>) -> io::Result<CertificateParams> {
    let mut parameters = CertificateParams::new(hosts).map_err(io::Error::other)?;
    let day = std::time::Duration::from_secs(86_400);
    let now = rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(UnixTime::now().as_secs());
    (parameters.not_before, parameters.not_after) = (now - day, now + 365 * day);
    parameters.distinguished_name = rcgen::DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    Ok(parameters)
}

impl Authority {
    /// The roots are those by which real servers are checked.
    pub fn new(system_roots: Option<PathBuf>, users_roots: &[PathBuf]) -> io::Result<Self> {
        let mut parameters = parameters("bridge-host, for one run", Vec::new())?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = KeyPair::generate()
            .and_then(|key| CertifiedIssuer::self_signed(parameters, key))
            .map_err(io::Error::other)?;
        let mut users_roots =
            Vec::from_iter(std::collections::BTreeSet::from_iter(users_roots).into_iter().flat_map(certificates));
        users_roots.sort_by(|one, other| one.as_ref().cmp(other));
        users_roots.dedup();
        Ok(Self { issuer, system_roots, users_roots, acceptors: Mutex::default(), connector: OnceLock::new() })
    }

    /// What the jail must trust beside the system's roots, as PEM.
    pub fn extra_roots(&self) -> String {
        let settings = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let all = self.users_roots.iter().chain([self.issuer.der()]);
        all.map(|it| pem::encode_config(&pem::Pem::new("CERTIFICATE", it.as_ref()), settings)).collect()
    }

    pub(crate) fn acceptor(&self, target: &Target) -> io::Result<TlsAcceptor> {
        let (name, mut acceptors) = (name_of(target), self.acceptors.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(known) = acceptors.get(&name) {
            return Ok(known.clone());
        }
        let mut parameters = parameters("bridge-host", vec![name.clone()])?;
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let leaf = parameters.signed_by(&key, &self.issuer).map_err(io::Error::other)?;
        // As a server rustls picks P-384 if it can, for which clients need a second round. Every one has another group.
        let mut quick = Arc::unwrap_or_clone(provider());
        quick.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
        let config = ServerConfig::builder_with_provider(quick.into())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth();
        let mut config = config
            .with_single_cert(vec![leaf.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![PROTOCOL.into()];
        if acceptors.len() == MOST_HOSTS {
            acceptors.clear();
        }
        Ok(acceptors.entry(name).or_insert(Arc::new(config).into()).clone())
    }

    /// Reading the system's roots takes a few milliseconds, the first time.
    pub(crate) fn connector(&self) -> io::Result<TlsConnector> {
        let build = || {
            let trusted = self.system_roots.iter().flat_map(certificates).chain(self.users_roots.clone());
            // This reads `SSL_CERT_FILE` and `SSL_CERT_DIR` itself. A runner has neither, so it gets the Keychain's roots.
            #[cfg(target_os = "macos")]
            let trusted = trusted.chain(rustls_native_certs::load_native_certs().certs);
            let trusted = Vec::from_iter(trusted);
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
                .build()
                .map_err(|error| error.to_string())?;
            let verifier = Arc::new(Verifier { usual, trusted });
            let mut config = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .map_err(|error| error.to_string())?
                .dangerous()
                .with_custom_certificate_verifier(verifier)
                .with_no_client_auth();
            config.alpn_protocols = vec![PROTOCOL.into()];
            Ok(Arc::new(config).into())
        };
        self.connector.get_or_init(build).clone().map_err(io::Error::other)
    }

    pub(crate) fn server_name(target: &Target) -> io::Result<ServerName<'static>> {
        name_of(target).try_into().map_err(io::Error::other)
    }
}

/// The usual check. As OpenSSL does, it also accepts a server whose own certificate is among the trusted ones.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.usual.verify_server_cert(server, chain, name, ocsp, now) {
            // This is the error for an authority's certificate that is valid at this time, and is used by a server.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.trusted.iter().any(|it| it == server) =>
            {
                rustls::client::verify_server_name(&server.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, server, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, server, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
