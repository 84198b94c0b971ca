//! A CLI's refresh of its sign-in. It asks with a placeholder and is answered with placeholders. The real tokens pass
//! only between the user's store and the token server, under the store's lock, since a refresh token works once.

use crate::egress::Egress;
use crate::http::{AnyBody, Reply, any_body, text};
use crate::onward::Onward;
use crate::vault::Vault;
use bridge_base::placeholder;
use bridge_manifest::credentials::Route;
use bridge_manifest::hosts::Target;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Request, StatusCode};
use serde_json::{Map, Value, json};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const REFRESH_TIME: Duration = Duration::from_secs(30);
/// An agent must not be able to keep the user's tokens turning over.
const LEAST_PAUSE: Duration = Duration::from_secs(60);
const LARGEST: usize = 64 << 10;
/// A narrower `scope`, for one, would spoil the user's sign-in.
const PASSED_ON: [&str; 3] = ["grant_type", "client_id", "client_secret"];
const USUAL_LIFE: i64 = 3600;

#[derive(Clone)]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    pub id: Option<String>,
    /// In seconds since 1970.
    pub expires: Option<i64>,
}

/// Where the user's own CLI keeps a sign-in.
pub trait Store: Send + Sync {
    fn read(&self) -> io::Result<Tokens>;

    /// Whether it can be read for each request.
    fn is_quick(&self) -> bool;

    /// Blocks until nobody else is refreshing. The lock is held until the result is dropped.
    fn lock(&self) -> io::Result<Box<dyn Send>>;

    fn save(&self, tokens: &Tokens) -> io::Result<()>;
}

pub struct SignIn {
    pub store: Arc<dyn Store>,
    pub token_urls: Vec<url::Url>,
    /// What the jail's first placeholders stand for.
    pub first: Tokens,
}

/// What this run has done so far. Whoever refreshes holds it.
#[derive(Default)]
pub struct Refreshes {
    /// The access tokens that the CLI has been told of since it started.
    told: Vec<String>,
    last: Option<(usize, Instant)>,
    pub warnings: Vec<String>,
}

/// The CLI's request.
struct Asked {
    fields: Map<String, Value>,
    is_json: bool,
    headers: HeaderMap,
    path: String,
    target: Target,
    is_tls: bool,
}

fn now() -> i64 {
    rustls::pki_types::UnixTime::now().as_secs().cast_signed()
}

/// The sign-in that is refreshed at this place, if any.
pub fn sign_in_at(vault: &Vault, target: &Target, is_tls: bool, path: &str) -> Option<usize> {
    let is_here = |url: &url::Url| {
        let host = url.host_str().zip(url.port_or_known_default()).and_then(|(host, port)| Target::new(host, port));
        host.as_ref() == Some(target) && url.path() == path && (url.scheme() == "https") == is_tls
    };
    vault.sign_ins.iter().position(|it| it.token_urls.iter().any(is_here))
}

/// Hands back a request that is no refresh of the user's sign-in.
pub async fn answer(
    request: Request<AnyBody>,
    sign_in: usize,
    (target, is_tls): (&Target, bool),
    vault: &Arc<Vault>,
    egress: &Arc<Egress>,
) -> Result<Reply, Box<Request<AnyBody>>> {
    let (head, body) = request.into_parts();
    let Ok(body) = read_whole(body).await else {
        return Ok(text(StatusCode::PAYLOAD_TOO_LARGE, String::new()));
    };
    let (fields, is_json) = fields_of(&body);
    let field = |name: &str| fields.get(name).and_then(Value::as_str);
    if field("grant_type") != Some("refresh_token")
        || !field("refresh_token").is_some_and(|it| vault.is_placeholder(it))
    {
        return Err(Request::from_parts(head, any_body(Full::from(body))).into());
    }
    let asked =
        Asked { fields, is_json, headers: head.headers, path: head.uri.path().into(), target: target.clone(), is_tls };
    // This goes on even if the CLI hangs up, since the new tokens must be saved.
    let (vault, egress) = (Arc::clone(vault), Arc::clone(egress));
    let refreshed = tokio::spawn(async move { refresh(&asked, sign_in, &vault, &egress).await }).await;
    Ok(refreshed.map_err(io::Error::other).flatten().unwrap_or_else(|cause| {
        text(StatusCode::BAD_GATEWAY, format!("bridge-host could not refresh the sign-in: {cause}\n"))
    }))
}

async fn read_whole(mut body: AnyBody) -> io::Result<Bytes> {
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        whole.extend(frame.map_err(io::Error::other)?.into_data().unwrap_or_default());
        if whole.len() > LARGEST {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
    }
    Ok(whole.into())
}

/// A JSON object or a form, and whether it was the first.
pub fn fields_of(body: &[u8]) -> (Map<String, Value>, bool) {
    let form = || url::form_urlencoded::parse(body).map(|(name, value)| (name.into(), value.into())).collect();
    serde_json::from_slice(body).map_or_else(|_| (form(), false), |fields| (fields, true))
}

async fn refresh(asked: &Asked, sign_in: usize, vault: &Vault, egress: &Egress) -> io::Result<Reply> {
    let SignIn { store, first, .. } = &vault.sign_ins[sign_in];
    let mut done = egress.refreshes.lock().await;
    let locking = Arc::clone(store);
    let _lock = tokio::task::spawn_blocking(move || locking.lock()).await??;
    let mut tokens = store.read()?;
    let is_news = tokens.access != first.access && !done.told.contains(&tokens.access);
    let is_recent = done.last.is_some_and(|(which, at)| which == sign_in && at.elapsed() < LEAST_PAUSE);
    let mut reply = Map::new();
    if !(is_news || is_recent) || tokens.expires.is_some_and(|at| at <= now()) {
        let real = tokens.refresh.clone().ok_or_else(|| io::Error::other("it has no refresh token"))?;
        vault.hold(&real, &Route::default(), None);
        let (status, body) = tokio::time::timeout(REFRESH_TIME, ask_server(asked, &real, vault, egress)).await??;
        reply = serde_json::from_slice(&body).unwrap_or_default();
        let field = |name: &str| reply.get(name)?.as_str().filter(|it| !it.is_empty()).map(str::to_owned);
        let Some(access) = field("access_token").filter(|_| status.is_success()) else {
            // The user's CLI may have been quicker, if it takes no lock.
            tokens = store.read().ok().filter(|now| now.access != tokens.access).unwrap_or(tokens);
            return match tokens.refresh.as_ref() == Some(&real) {
                true => vault
                    .hold_issued(&reply, &Route::default())
                    .map(|()| as_json(status, vault.scrubber().whole(&body)))
                    .ok_or_else(too_many),
                false => with_placeholders(Map::new(), &tokens, asked, sign_in, vault),
            };
        };
        let stated = reply.get("expires_in").and_then(Value::as_i64).map(|life| now().saturating_add(life));
        let expires = stated.or_else(|| placeholder::expiry(&access)).or(Some(now() + USUAL_LIFE));
        tokens = Tokens {
            access,
            refresh: field("refresh_token").or(tokens.refresh),
            id: field("id_token").or(tokens.id),
            expires,
        };
        if let Err(cause) = store.save(&tokens) {
            done.warnings
                .push(format!("A refreshed sign-in could not be saved ({cause}); sign in again if the CLI asks."));
        }
    }
    if !done.told.contains(&tokens.access) {
        done.told.push(tokens.access.clone());
        done.last = Some((sign_in, Instant::now()));
    }
    with_placeholders(reply, &tokens, asked, sign_in, vault)
}

async fn ask_server(asked: &Asked, real: &str, vault: &Vault, egress: &Egress) -> io::Result<(StatusCode, Bytes)> {
    let passed = PASSED_ON.into_iter().filter_map(|name| Some((name, asked.fields.get(name)?.as_str()?)));
    let fields = passed.chain([("refresh_token", real)]);
    let (kind, body) = match asked.is_json {
        true => ("application/json", Value::from_iter(fields).to_string()),
        false => (
            "application/x-www-form-urlencoded",
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish(),
        ),
    };
    let request = Request::post(&asked.path).header(CONTENT_TYPE, kind).header(ACCEPT, "application/json");
    let mut request = request.body(any_body(Full::from(body))).map_err(io::Error::other)?;
    request.headers_mut().extend(asked.headers.get(USER_AGENT).map(|it| (USER_AGENT, it.clone())));
    let response = Onward::new(asked.target.clone(), asked.is_tls, None)
        .send(request, vault, egress)
        .await
        .map_err(io::Error::other)?;
    let status = response.status();
    Ok((status, read_whole(any_body(response.into_body())).await?))
}

fn too_many() -> io::Error {
    io::Error::other("too many tokens were issued")
}

fn with_placeholders(
    mut reply: Map<String, Value>,
    tokens: &Tokens,
    asked: &Asked,
    sign_in: usize,
    vault: &Vault,
) -> io::Result<Reply> {
    let access = vault.hold(&tokens.access, &vault.route_of(sign_in), Some(sign_in)).ok_or_else(too_many)?;
    reply.insert("access_token".into(), access.into());
    for (name, token) in [("refresh_token", &tokens.refresh), ("id_token", &tokens.id)] {
        let shown = token.as_ref().map(|token| vault.hold(token, &Route::default(), None).ok_or_else(too_many));
        reply.extend(shown.transpose()?.map(|shown| (name.into(), shown.into())));
    }
    reply.insert("expires_in".into(), tokens.expires.map_or(USUAL_LIFE, |at| at.saturating_sub(now()).max(1)).into());
    reply.entry("token_type").or_insert(json!("Bearer"));
    if let Some(scope) = asked.fields.get("scope") {
        reply.entry("scope").or_insert(scope.clone());
    }
    vault.hold_issued(&reply, &Route::default()).ok_or_else(too_many)?;
    Ok(as_json(StatusCode::OK, vault.scrubber().whole(Value::Object(reply).to_string().as_bytes())))
}

fn as_json(status: StatusCode, body: Vec<u8>) -> Reply {
    let mut reply = text(status, String::from_utf8_lossy(&body).into());
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}
