//! The proxy's protocol: `CONNECT` tunnels and plain HTTP. TLS passes through untouched, unless its host is guarded.

use super::egress::{Egress, Link, NoLink};
use crate::connections::Client;
use crate::guarded;
use crate::onward::Onward;
use crate::traffic::Metered;
use bridge_manifest::hosts::Target;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};

pub type AnyBody = BoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;
pub type Reply = Response<AnyBody>;

/// Copies bytes both ways once the connection has left HTTP behind.
pub type Splice = Pin<Box<dyn Future<Output = ()> + Send>>;
pub type Answer = (Reply, Option<Splice>);

pub async fn serve(client: Client, egress: Arc<Egress>) {
    serve_with(client.clone(), |request| answer(request, &client, &egress)).await;
}

pub async fn serve_with<F: Future<Output = Answer>>(
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let (upgraded, mut splices) = tokio::sync::mpsc::unbounded_channel();
    let service = hyper::service::service_fn(|request| {
        let (answering, upgraded) = (answer(request), upgraded.clone());
        async move {
            let (reply, splice) = answering.await;
            splice.into_iter().for_each(|splice| drop(upgraded.send(splice)));
            Ok::<_, Infallible>(reply)
        }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    let _ = server.half_close(true).serve_connection(TokioIo::new(client), service).with_upgrades().await;
    if let Ok(splice) = splices.try_recv() {
        splice.await;
    }
}

async fn answer(request: Request<Incoming>, client: &Client, egress: &Arc<Egress>) -> Answer {
    let tunnel = request.method() == Method::CONNECT;
    let Some(target) = crate::target_of(request.uri(), tunnel) else {
        return (
            text(StatusCode::BAD_REQUEST, "bridge-host: expected CONNECT host:port or an http:// URL\n".into()),
            None,
        );
    };
    client.leads_to(&target);
    let reply = async {
        let link = egress.open(&target, tunnel).await?;
        match egress.vault.as_ref().filter(|vault| vault.guards(&target)) {
            Some(_) if tunnel => return Ok(open_guarded(request, target.clone(), link, Arc::clone(egress))),
            Some(vault) => {
                let mut onward = Onward::new(target.clone(), false, Some(link));
                return Ok(guarded::exchange(request, &mut onward, vault, egress).await);
            }
            None => {}
        }
        let reply = if tunnel { open_tunnel(request, &target, link).await } else { forward(request, link).await };
        reply.map_err(|cause| egress.unreachable(&target, cause))
    };
    reply.await.unwrap_or_else(|refusal| (explain(refusal, &target), None))
}

pub fn explain(refusal: NoLink, target: &Target) -> Reply {
    match refusal {
        NoLink::NotAllowed(setting) => text(
            StatusCode::FORBIDDEN,
            format!("bridge-host refused {target}. The operator can allow it with {setting}\n"),
        ),
        NoLink::Unreachable(why) => text(StatusCode::BAD_GATEWAY, format!("bridge-host: {why}\n")),
    }
}

pub fn any_body(
    body: impl Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + Sync + 'static,
) -> AnyBody {
    body.map_err(Into::into).boxed()
}

pub fn text(status: StatusCode, body: String) -> Reply {
    let mut reply = Response::new(any_body(Full::from(body)));
    *reply.status_mut() = status;
    reply
}

pub type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

async fn open_tunnel(request: Request<Incoming>, target: &Target, link: Link) -> Outcome<Answer> {
    let client = hyper::upgrade::on(request);
    let splice = match link {
        Link::Direct(server) => splice(client, server),
        Link::Upstream(proxy, credentials) => splice(client, tunnel_through(proxy, credentials, target).await?),
    };
    Ok((text(StatusCode::OK, String::new()), Some(splice)))
}

fn open_guarded(request: Request<Incoming>, target: Target, link: Link, egress: Arc<Egress>) -> Answer {
    let client = hyper::upgrade::on(request);
    let serve = async move {
        if let Ok(client) = client.await {
            // The child sees its connection end.
            let _ = guarded::serve(TokioIo::new(client), target, link, egress).await;
        }
    };
    (text(StatusCode::OK, String::new()), Some(Box::pin(serve)))
}

pub async fn tunnel_through(
    proxy: Metered,
    credentials: Option<HeaderValue>,
    target: &Target,
) -> Outcome<TokioIo<Upgraded>> {
    let onward = Request::connect(target.to_string()).header(HOST, target.to_string());
    let response = send(onward.body(Empty::<Bytes>::new())?, proxy, credentials).await?;
    if !response.status().is_success() {
        return Err(format!("the upstream proxy answered {}", response.status()).into());
    }
    Ok(TokioIo::new(hyper::upgrade::on(response).await?))
}

async fn forward(mut request: Request<Incoming>, link: Link) -> Outcome<Answer> {
    let client = hyper::upgrade::on(&mut request);
    // The server must be asked for the host that was checked, whatever the header said.
    let authority = request.uri().authority().map_or("", |it| it.as_str().rsplit('@').next().unwrap_or_default());
    let host = HeaderValue::from_str(authority)?;
    request.headers_mut().insert(HOST, host);
    request.headers_mut().remove(PROXY_AUTHORIZATION);
    request.headers_mut().remove("proxy-connection");
    let mut response = match link {
        Link::Direct(server) => {
            *request.uri_mut() = request.uri().path_and_query().map_or("/", |path| path.as_str()).parse()?;
            send(request, server, None).await?
        }
        Link::Upstream(proxy, credentials) => send(request, proxy, credentials).await?,
    };
    let splice = match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => Some(splice(client, TokioIo::new(hyper::upgrade::on(&mut response).await?))),
        _ => None,
    };
    Ok((response.map(any_body), splice))
}

async fn send<B>(
    mut request: Request<B>,
    stream: Metered,
    credentials: Option<HeaderValue>,
) -> Outcome<Response<Incoming>>
where
    B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    request.headers_mut().extend(credentials.map(|value| (PROXY_AUTHORIZATION, value)));
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

fn splice(client: OnUpgrade, mut server: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Splice {
    Box::pin(async move {
        if let Ok(client) = client.await {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut server).await;
        }
    })
}
