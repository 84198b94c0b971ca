//! Serves a provider's host: the credentials go into each request, and come out of each reply.

use crate::egress::{Egress, Link};
use crate::http::{self, Answer, Outcome, Reply, Splice, any_body, explain, text};
use crate::onward::Onward;
use crate::refresh;
use crate::scrub::{Scrubbed, Scrubber};
use crate::vault::{Foreign, Vault};
use bridge_manifest::credentials::Route;
use bridge_manifest::hosts::Target;
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::io;
use std::sync::Arc;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;

/// The first byte of a TLS handshake.
const HELLO: u8 = 0x16;
/// A longer reply is no token server's.
const LARGEST_ISSUE: usize = 256 << 10;

/// Serves a connection that the child takes for one to `target`. It speaks TLS onward if the child does.
pub async fn serve(
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    target: Target,
    link: Link,
    egress: Arc<Egress>,
) -> io::Result<()> {
    let (mut client, Some(vault)) = (BufReader::new(client), &egress.vault) else { return Ok(()) };
    let is_tls = client.fill_buf().await?.first() == Some(&HELLO);
    let onward = Mutex::new(Onward::new(target.clone(), is_tls, Some(link)));
    let answer = |request| async { exchange(request, &mut *onward.lock().await, vault, &egress).await };
    if is_tls {
        let accepted = vault.authority.acceptor(&target)?.accept(client).await;
        http::serve_with(accepted.inspect_err(|cause| egress.note_distrust(&target, cause))?, answer).await;
    } else {
        http::serve_with(client, answer).await;
    }
    Ok(())
}

pub async fn exchange(
    request: Request<Incoming>,
    onward: &mut Onward,
    vault: &Arc<Vault>,
    egress: &Arc<Egress>,
) -> Answer {
    let (target, is_tls) = (onward.target.clone(), onward.is_tls);
    let refuse = || {
        egress.note_foreign_key(&target);
        text(
            StatusCode::FORBIDDEN,
            format!("bridge-host refused a request to {target}, since its key is not the user's.\n"),
        )
    };
    let mut request = request.map(any_body);
    if let Some(sign_in) = refresh::sign_in_at(vault, &target, is_tls, request.uri().path()) {
        match refresh::answer(request, sign_in, (&target, is_tls), vault, egress).await {
            Ok(reply) => return (reply, None),
            // A credential that stays inside may have the same token server.
            Err(other) if vault.trusts(&target) => request = *other,
            Err(_) => return (refuse(), None),
        }
    }
    // Whatever followed any other upgrade could not be read.
    let upgrades =
        request.headers().get_all(UPGRADE).iter().any(|it| !it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    if upgrades {
        request.headers_mut().remove(UPGRADE);
    }
    let route = match vault.admit(&mut request, &target, is_tls) {
        _ if request.method() == Method::CONNECT => return (text(StatusCode::METHOD_NOT_ALLOWED, String::new()), None),
        Ok(route) => route,
        Err(Foreign) => return (refuse(), None),
    };
    let client = hyper::upgrade::on(&mut request);
    let mut response = match onward.send(request, vault, egress).await {
        Ok(response) => response,
        Err(refusal) => return (explain(refusal, &target), None),
    };
    let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let splice = is_upgraded.then(|| splice(client, hyper::upgrade::on(&mut response), vault.scrubber()));
    match scrubbed(response, route.as_ref(), vault).await {
        Ok(reply) => (reply, splice),
        Err(cause) => (explain(egress.unreachable(&target, cause), &target), None),
    }
}

/// `route` is that of a credential which the request had.
async fn scrubbed(response: Response<Incoming>, route: Option<&Route>, vault: &Vault) -> Outcome<Reply> {
    let (mut head, mut body) = response.into_parts();
    if head.headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        return Err("its reply is compressed against the request, and so cannot be checked for a credential".into());
    }
    let kind =
        head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next()).unwrap_or("application/json");
    let is_form = kind.trim() == "application/x-www-form-urlencoded";
    let (mut start, mut has_ended) = (Vec::new(), false);
    if let Some(route) =
        route.filter(|_| (is_form || kind.trim() == "application/json") && !head.status.is_informational())
    {
        // A list, or the spaces that keep a connection alive, may be the start of a stream.
        while !has_ended
            && start.len() < LARGEST_ISSUE
            && (start.is_empty() || is_form || start.trim_ascii_start().starts_with(b"{"))
        {
            match body.frame().await.transpose()? {
                Some(frame) => start.extend(frame.into_data().unwrap_or_default()),
                None => has_ended = true,
            }
        }
        if has_ended {
            vault.hold_issued(&refresh::fields_of(&start).0, route).ok_or("it has issued too many tokens")?;
        }
    }
    let scrubber = vault.scrubber();
    for value in head.headers.values_mut() {
        *value = HeaderValue::from_bytes(&scrubber.whole(value.as_bytes()))?;
    }
    // The server's own words for the status are dropped with the rest.
    head.extensions.clear();
    let body = Scrubbed { start: Bytes::from(start), rest: (!has_ended).then_some(body), scrubber };
    Ok(Response::from_parts(head, any_body(body)))
}

/// A WebSocket's frames from the server are not masked, and none is compressed, so they can be scrubbed as bytes.
fn splice(client: OnUpgrade, server: OnUpgrade, mut scrubber: Scrubber) -> Splice {
    Box::pin(async move {
        let (Ok(client), Ok(server)) = (client.await, server.await) else { return };
        let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
        let (mut from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
        let outward = async { tokio::io::copy(&mut from_client, &mut to_server).await.and(to_server.shutdown().await) };
        let inward = async {
            let mut buffer = vec![0; 16 << 10];
            while let length @ 1.. = from_server.read(&mut buffer).await? {
                to_client.write_all(&scrubber.next(&buffer[..length])).await?;
                to_client.flush().await?;
            }
            to_client.write_all(&scrubber.rest()).await.and(to_client.shutdown().await)
        };
        // Either side may just hang up.
        let _ = tokio::try_join!(outward, inward);
    })
}
