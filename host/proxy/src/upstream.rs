//! The operator's own proxy, through which the egress proxy makes its connections.

use bridge_base::Env;
use bridge_base::failure::{Failure, invalid};
use bridge_manifest::hosts::Target;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Upstream {
    http: Option<String>,
    https: Option<String>,
    exceptions: Option<String>,
}

/// The message leaves the URL out, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("The upstream proxy is not of the form http://[user:password@]host:port; correct it.")]
pub struct BadUpstream;

impl From<BadUpstream> for Failure {
    fn from(error: BadUpstream) -> Self {
        invalid(error)
    }
}

type Result<T> = std::result::Result<T, BadUpstream>;

fn either_case(env: &Env, name: &str) -> Option<String> {
    env.text(name).or_else(|| env.text(&name.to_lowercase()))
}

fn parse(url: &str) -> Option<url::Url> {
    url::Url::parse(&if url.contains("://") { url.into() } else { format!("http://{url}") }).ok()
}

impl Upstream {
    pub fn single(url: &str, exceptions: Option<String>) -> Result<Self> {
        Self::checked(Some(url.into()), Some(url.into()), exceptions)
    }

    pub fn inherited(env: &Env) -> Result<Option<Self>> {
        match ["HTTP_PROXY", "HTTPS_PROXY"].map(|name| either_case(env, name).or_else(|| either_case(env, "ALL_PROXY")))
        {
            [None, None] => Ok(None),
            [http, https] => Self::checked(http, https, Self::inherited_exceptions(env)).map(Some),
        }
    }

    pub fn inherited_exceptions(env: &Env) -> Option<String> {
        either_case(env, "NO_PROXY")
    }

    /// An unusable proxy URL is an error, so that the host never falls back to a direct connection.
    fn checked(http: Option<String>, https: Option<String>, exceptions: Option<String>) -> Result<Self> {
        let normalise = |url: String| {
            let url = parse(url.trim()).filter(|url| url.scheme() == "http").map(String::from);
            let probe = hyper::Uri::from_static("http://example.com");
            url.filter(|url| Matcher::builder().all(url.clone()).build().intercept(&probe).is_some()).ok_or(BadUpstream)
        };
        Ok(Self { http: http.map(normalise).transpose()?, https: https.map(normalise).transpose()?, exceptions })
    }

    /// The proxy to use for `target`, if any. This machine is always reached directly.
    pub fn route(&self, target: &Target, tunnel: bool) -> Option<Intercept> {
        let url = if tunnel && target.port != 80 {
            self.https.as_ref().or(self.http.as_ref())
        } else {
            self.http.as_ref().or(self.https.as_ref())
        };
        let matcher = Matcher::builder().all(url?.clone()).no(self.exceptions.clone().unwrap_or_default()).build();
        target.loopback().is_empty().then(|| matcher.intercept(&format!("http://{target}").parse().ok()?))?
    }

    /// The proxy variables for a child that is not confined.
    pub fn variables(&self) -> Vec<(String, String)> {
        let values = [
            (["HTTP_PROXY", "http_proxy"], &self.http),
            (["HTTPS_PROXY", "https_proxy"], &self.https),
            (["NO_PROXY", "no_proxy"], &self.exceptions),
        ];
        values
            .into_iter()
            .flat_map(|(names, value)| names.into_iter().filter_map(|name| Some((name.into(), value.clone()?))))
            .collect()
    }
}

/// Shows the host alone, never the credentials.
impl std::fmt::Debug for Upstream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let url = self.https.as_ref().or(self.http.as_ref()).and_then(|url| parse(url));
        f.write_str(&url.map(|url| url.origin().ascii_serialization()).unwrap_or_default())
    }
}
