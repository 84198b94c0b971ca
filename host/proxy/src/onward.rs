//! The proxy's own connection to a guarded host. It is kept for as long as the child keeps its own.

use crate::egress::{Egress, Link, NoLink};
use crate::http::{AnyBody, Outcome, tunnel_through};
use crate::tls::Authority;
use crate::vault::Vault;
use bridge_manifest::hosts::Target;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{ACCEPT_ENCODING, HOST, HeaderValue, PROXY_AUTHORIZATION, SEC_WEBSOCKET_EXTENSIONS};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};

const HANDSHAKE_TIME: Duration = Duration::from_secs(20);

pub struct Onward {
    pub target: Target,
    pub is_tls: bool,
    /// A connection that has been made and not used yet.
    link: Option<Link>,
    sender: Option<SendRequest<AnyBody>>,
    /// Set if requests go to the upstream proxy as they are, to its credentials.
    by_proxy: Option<Option<HeaderValue>>,
}

async fn speak_http(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Outcome<SendRequest<AnyBody>> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

impl Onward {
    pub fn new(target: Target, is_tls: bool, link: Option<Link>) -> Self {
        Self { target, is_tls, link, sender: None, by_proxy: None }
    }

    async fn speak_tls(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        vault: &Vault,
    ) -> Outcome<SendRequest<AnyBody>> {
        let connecting = vault.authority.connector()?.connect(Authority::server_name(&self.target)?, stream);
        speak_http(tokio::time::timeout(HANDSHAKE_TIME, connecting).await??).await
    }

    async fn begin(&mut self, link: Link, vault: &Vault) -> Outcome<SendRequest<AnyBody>> {
        match (link, self.is_tls) {
            (Link::Direct(server), true) => self.speak_tls(server, vault).await,
            (Link::Direct(server), false) => speak_http(server).await,
            (Link::Upstream(proxy, login), true) => {
                self.speak_tls(tunnel_through(proxy, login, &self.target).await?, vault).await
            }
            (Link::Upstream(proxy, login), false) => {
                self.by_proxy = Some(login);
                speak_http(proxy).await
            }
        }
    }

    /// Whatever the child wrote, the server is asked for the host that was checked, and for a reply that can be read.
    fn address(&self, request: &mut Request<AnyBody>) -> Outcome<()> {
        let is_usual = self.target.port == if self.is_tls { 443 } else { 80 };
        let host = if is_usual { self.target.host.to_string() } else { self.target.to_string() };
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() =
            if self.by_proxy.is_some() { format!("http://{host}{path}").parse()? } else { path.parse()? };
        let headers = request.headers_mut();
        for name in [PROXY_AUTHORIZATION.as_str(), "proxy-connection", "te", SEC_WEBSOCKET_EXTENSIONS.as_str()] {
            headers.remove(name);
        }
        headers.insert(HOST, host.try_into()?);
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.extend(self.by_proxy.clone().flatten().map(|login| (PROXY_AUTHORIZATION, login)));
        Ok(())
    }

    pub async fn send(
        &mut self,
        mut request: Request<AnyBody>,
        vault: &Vault,
        egress: &Egress,
    ) -> Result<Response<Incoming>, NoLink> {
        let target = self.target.clone();
        let failed = |cause: Box<dyn std::error::Error + Send + Sync>| egress.unreachable(&target, cause);
        if let Some(mut sender) = self.sender.take()
            && sender.ready().await.is_ok()
        {
            self.address(&mut request).map_err(failed)?;
            match sender.try_send_request(request).await {
                Ok(response) => {
                    self.sender = Some(sender);
                    return Ok(response);
                }
                // The server may have closed the idle connection just now.
                Err(mut error) => request = error.take_message().ok_or_else(|| failed(error.into_error().into()))?,
            }
        }
        let link = match self.link.take().filter(Link::is_open) {
            Some(link) => link,
            None => egress.open(&target, self.is_tls).await?,
        };
        let mut sender = self.begin(link, vault).await.map_err(failed)?;
        self.address(&mut request).map_err(failed)?;
        let response = sender.send_request(request).await.map_err(|error| failed(error.into()))?;
        self.sender = Some(sender);
        Ok(response)
    }
}
