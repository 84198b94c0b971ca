//! The proxy's protocol: `CONNECT` tunnels and plain HTTP. TLS passes through untouched.

use super::egress::{Egress, Link, NoLink};
use crate::connections::Client;
use bridge_manifest::hosts::Target;
use http_body_util::{Either, Empty, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// Copies bytes both ways once the connection has left HTTP behind.
type Splice = Pin<Box<dyn Future<Output = ()> + Send>>;
type Answer = (Reply, Option<Splice>);

pub async fn serve(client: Client, egress: Arc<Egress>) {
    let (upgraded, mut splices) = tokio::sync::mpsc::unbounded_channel();
    let service = hyper::service::service_fn(|request| async {
        let (reply, splice) = answer(request, &client, &egress).await;
        splice.into_iter().for_each(|splice| drop(upgraded.send(splice)));
        Ok::<_, Infallible>(reply)
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    let _ = server.half_close(true).serve_connection(TokioIo::new(client.clone()), service).with_upgrades().await;
    if let Ok(splice) = splices.try_recv() {
        splice.await;
    }
}

async fn answer(request: Request<Incoming>, client: &Client, egress: &Egress) -> Answer {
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
        egress.note_reached(&target);
        let reply = if tunnel { open_tunnel(request, &target, link).await } else { forward(request, link).await };
        reply.map_err(|cause| egress.unreachable(&target, cause))
    };
    let explain = |refusal| match refusal {
        NoLink::NotAllowed(setting) => text(
            StatusCode::FORBIDDEN,
            format!("bridge-host refused {target}. The operator can allow it with {setting}\n"),
        ),
        NoLink::Unreachable(why) => text(StatusCode::BAD_GATEWAY, format!("bridge-host: {why}\n")),
    };
    reply.await.unwrap_or_else(|refusal| (explain(refusal), None))
}

fn text(status: StatusCode, body: String) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(body)));
    *reply.status_mut() = status;
    reply
}

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

async fn open_tunnel(request: Request<Incoming>, target: &Target, link: Link) -> Outcome<Answer> {
    let client = hyper::upgrade::on(request);
    let splice = match link {
        Link::Direct(server) => splice(client, server),
        Link::Upstream(proxy, credentials) => {
            let onward = Request::connect(target.to_string()).header(HOST, target.to_string());
            let response = send(onward.body(Empty::<Bytes>::new())?, proxy, credentials).await?;
            if !response.status().is_success() {
                return Err(format!("the upstream proxy answered {}", response.status()).into());
            }
            splice(client, TokioIo::new(hyper::upgrade::on(response).await?))
        }
    };
    Ok((text(StatusCode::OK, String::new()), Some(splice)))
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
    Ok((response.map(Either::Left), splice))
}

async fn send<B>(
    mut request: Request<B>,
    stream: TcpStream,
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
