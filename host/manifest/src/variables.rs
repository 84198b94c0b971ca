//! The variables that an adapter may not pass or set.

/// Variables that name files or folders of certificates, which are made readable for the run.
pub fn certificates() -> impl Iterator<Item = &'static str> {
    CERTIFICATES.iter().chain(OTHER_TOOLS_CERTIFICATES).copied()
}

#[rustfmt::skip]
const CERTIFICATES: &[&str] = &[
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO", "PIP_CERT", "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE",
];

/// A manifest may name these as well.
#[rustfmt::skip]
const OTHER_TOOLS_CERTIFICATES: &[&str] = &[
    "GIT_SSL_CAPATH", "DENO_CERT", "NPM_CONFIG_CAFILE", "npm_config_cafile", "YARN_HTTPS_CA_FILE_PATH", "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "CONDA_SSL_VERIFY", "BUNDLE_SSL_CA_CERT",
    "HEX_CACERTS_PATH", "COMPOSER_CAFILE",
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

pub fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn adapter_may_use(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    is_name(name)
        && !RESERVED.iter().chain(CERTIFICATES).any(|reserved| *reserved == upper)
        && !RESERVED_PREFIXES.iter().any(|prefix| upper.starts_with(prefix))
}
