//! The child's environment: empty, plus a small base and what is named.

use super::hosts::{HostPattern, Target};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

/// Set for every child: how many runs it is nested in.
const DEPTH: &str = "BRIDGE_HOST_DEPTH";
/// Set for a confined child.
pub const CONFINED: &str = "BRIDGE_HOST_CONFINED";

#[rustfmt::skip]
const BASE: &[&str] = &[
    "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ",
    "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME",
];

/// Each names a file or folder of certificates, which is made readable.
#[rustfmt::skip]
pub const CERTIFICATES: &[&str] = &[
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO", "PIP_CERT", "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE",
];

/// Variables that make a program load or run other code, or that the host alone decides.
#[rustfmt::skip]
const RESERVED: &[&str] = &[
    "PATH", "HOME", "SHELL", "ENV", "IFS", "CDPATH", "ZDOTDIR", "PS4", "PROMPT_COMMAND", "SHELLOPTS", "BASHOPTS",
    "TMPDIR", "PWD", "OLDPWD", "EDITOR", "VISUAL", "PAGER", "BROWSER", "LESSOPEN", "NODE_OPTIONS", "NODE_PATH",
    "NODE_TLS_REJECT_UNAUTHORIZED", "BUN_OPTIONS", "PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP", "PYTHONUSERBASE",
    "PYTHONWARNINGS", "PYTHONBREAKPOINT", "PERL5OPT", "PERL5LIB", "PERLLIB", "RUBYOPT", "RUBYLIB", "CLASSPATH",
    "JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS", "GCONV_PATH", "LOCPATH", "NLSPATH", "HOSTALIASES",
    "GLIBC_TUNABLES", "OPENSSL_CONF", "OPENSSL_MODULES", "OPENSSL_ENGINES", "RUSTC_WRAPPER", "DOTNET_STARTUP_HOOKS",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "MCP_BRIDGE_LOG_DIR", "XDG_RUNTIME_DIR",
];
const RESERVED_PREFIXES: &[&str] = &["LD_", "DYLD_", "BASH_", "GIT_", "SSH_", "DBUS_", "NPM_CONFIG_", "BRIDGE_"];

/// Caches that tools write unasked. The real ones feed builds outside the jail, so a run gets its own.
const CACHES: [(&str, &str); 6] = [
    ("XDG_CACHE_HOME", "cache"),
    ("npm_config_cache", "cache/npm"),
    ("PIP_CACHE_DIR", "cache/pip"),
    ("UV_CACHE_DIR", "cache/uv"),
    ("GOCACHE", "cache/go-build"),
    ("MISE_CACHE_DIR", "cache/mise"),
];

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn adapter_may_use(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    is_variable_name(name)
        && !RESERVED.iter().chain(CERTIFICATES).any(|reserved| *reserved == upper)
        && !RESERVED_PREFIXES.iter().any(|prefix| upper.starts_with(prefix))
}

/// How many runs this process is nested in. Some CLIs clear their servers' environment; the tag stays.
pub fn depth() -> u32 {
    let told = crate::settings::variable(DEPTH).and_then(|depth| depth.parse().ok());
    bridge_confine::Tag::depth().max(told.unwrap_or(0))
}

pub fn is_confined() -> bool {
    std::env::var_os(CONFINED).is_some() || bridge_confine::is_confined()
}

#[derive(Clone, Default)]
pub struct Environment {
    pub values: BTreeMap<String, OsString>,
    /// Those that a manifest or the operator asked for.
    named: Vec<String>,
}

impl Environment {
    pub fn base() -> Self {
        let mut env = Self::default();
        BASE.iter().chain(CERTIFICATES).for_each(|name| env.inherit(name));
        env.set("TERM", "dumb");
        env.set(DEPTH, depth().saturating_add(1).to_string());
        env
    }

    /// A client that is told to forward a variable which it lacks may send the reference itself.
    pub fn inherit(&mut self, name: &str) {
        let value = std::env::var_os(name).filter(|value| *value != *format!("${{{name}}}"));
        self.values.extend(value.map(|value| (name.to_owned(), value)));
    }

    pub fn pass(&mut self, name: &str) {
        self.inherit(name);
        self.named.push(name.into());
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.values.insert(name.into(), value.into());
    }

    pub fn redirect_caches(&mut self, tmp: &Path) {
        for (name, folder) in CACHES {
            if !self.named.iter().any(|named| named == name) {
                self.set(name, tmp.join(folder));
            }
        }
    }

    fn passed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.named.iter().filter_map(|name| Some((name.as_str(), self.values.get(name)?.to_str()?)))
    }

    /// The hosts of passed variables such as `OPENAI_BASE_URL`.
    pub fn base_url_hosts(&self) -> Vec<HostPattern> {
        let is_base = |name: &str| ["_URL", "_BASE", "_ENDPOINT", "_HOST"].iter().any(|end| name.ends_with(end));
        let host = |value: &str| {
            let url = url::Url::parse(value).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
            Target::new(url.host_str()?, url.port_or_known_default()?).map(HostPattern::from)
        };
        self.passed().filter(|(name, _)| is_base(name)).filter_map(|(_, value)| host(value)).collect()
    }

    /// Passed values that look like credentials, with their names. They are kept out of the records.
    pub fn secrets(&self) -> Vec<(String, String)> {
        let is_secret =
            |name: &str| ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL"].iter().any(|it| name.contains(it));
        let secrets = self.passed().filter(|(name, value)| value.len() >= 8 && is_secret(&name.to_ascii_uppercase()));
        secrets.map(|(name, value)| (name.into(), value.into())).collect()
    }

    pub fn pairs(&self) -> Vec<(OsString, OsString)> {
        self.values.iter().map(|(name, value)| (name.into(), value.clone())).collect()
    }
}
