//! Decides one request, and connects to where it may go.

use super::Upstream;
use crate::address::keep_public;
use crate::refresh::Refreshes;
use crate::traffic::{Exchanged, Metered, Traffic};
use crate::vault::Vault;
use bridge_confine::Connections;
use bridge_manifest::hosts::{Target, Verdict};
use hyper::header::HeaderValue;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// The time limit for a lookup when there is an upstream proxy. The local resolver then often cannot resolve outside
/// names, and may be slow to fail.
const ADVISORY_LOOKUP_TIME: Duration = Duration::from_secs(2);
const MOST_NOTES: usize = 64;

/// Says which hosts the child may reach.
pub trait Decider: Send + Sync + 'static {
    fn judge(&self, target: &Target) -> Verdict;

    /// Whether [`Self::ask`] could change the verdict on a target that is refused.
    fn may_ask(&self, target: &Target) -> bool;

    /// Blocks while someone decides. The connection is held meanwhile.
    fn ask(&self, target: &Target);

    /// The setting that would allow a target that was refused.
    fn advice(&self, target: &Target) -> String;
}

/// An allowed host to which no connection could be made.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{target} could not be reached ({cause})")]
pub struct Unreachable {
    target: Target,
    cause: String,
}

pub struct Egress {
    decider: Arc<dyn Decider>,
    upstream: Option<Upstream>,
    refused: Mutex<Connections<Target>>,
    reached: Mutex<Traffic>,
    unreachable: Mutex<Vec<Unreachable>>,
    /// The hosts for which a request had someone else's key.
    foreign_keys: Mutex<Vec<Target>>,
    pub vault: Option<Arc<Vault>>,
    pub refreshes: tokio::sync::Mutex<Refreshes>,
}

pub enum Link {
    Direct(Metered),
    /// A connection to the upstream proxy, with that proxy's credentials.
    Upstream(Metered, Option<HeaderValue>),
}

impl Link {
    /// Whether the other side is still waiting for the first request.
    pub fn is_open(&self) -> bool {
        let (Self::Direct(link) | Self::Upstream(link, _)) = self;
        link.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NoLink {
    /// The target is refused. The string is the setting that would allow it.
    #[error("its host is refused; allow it with {0}")]
    NotAllowed(String),
    #[error(transparent)]
    Unreachable(Unreachable),
}

fn note<T: PartialEq>(list: &Mutex<Vec<T>>, item: T) {
    let mut list = list.lock().unwrap_or_else(PoisonError::into_inner);
    if list.len() < MOST_NOTES && !list.contains(&item) {
        list.push(item);
    }
}

impl Egress {
    pub fn new(decider: impl Decider, upstream: Option<Upstream>, vault: Option<Vault>) -> Self {
        Self {
            decider: Arc::new(decider),
            upstream,
            refused: Mutex::default(),
            reached: Mutex::default(),
            unreachable: Mutex::default(),
            foreign_keys: Mutex::default(),
            vault: vault.map(Arc::new),
            refreshes: Default::default(),
        }
    }

    pub fn reached(&self) -> Vec<Exchanged> {
        self.reached.lock().unwrap_or_else(PoisonError::into_inner).so_far()
    }

    pub fn meter(&self, target: &Target, stream: TcpStream) -> Metered {
        self.reached.lock().unwrap_or_else(PoisonError::into_inner).add(target, stream)
    }

    pub fn refused(&self) -> Connections<Target> {
        self.refused.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn note_foreign_key(&self, target: &Target) {
        note(&self.foreign_keys, target.clone());
    }

    pub fn foreign_keys(&self) -> Vec<Target> {
        self.foreign_keys.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Notes a handshake that the child broke off with an alert. One that only hung up may have changed its mind.
    pub fn note_distrust(&self, target: &Target, cause: &io::Error) {
        if let Some(rustls::Error::AlertReceived(_)) = cause.get_ref().and_then(|it| it.downcast_ref()) {
            self.unreachable(
                target,
                "a program in the jail does not trust the proxy's certificate; `--credentials inside` does without it",
            );
        }
    }

    pub fn unreachable_hosts(&self) -> Vec<Unreachable> {
        self.unreachable.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// A name is looked up only once it is allowed. A direct connection uses the very addresses that were checked.
    pub async fn open(&self, target: &Target, tunnel: bool) -> Result<Link, NoLink> {
        if self.decider.may_ask(target) {
            let (decider, target) = (Arc::clone(&self.decider), target.clone());
            // Without an answer, the verdict stands.
            let _ = tokio::task::spawn_blocking(move || decider.ask(&target)).await;
        }
        let verdict = self.decider.judge(target);
        if verdict == Verdict::Refused {
            return Err(self.refuse(target));
        }
        let route = self.upstream.as_ref().and_then(|upstream| upstream.route(target, tunnel));
        let mut addresses = match (&route, &verdict) {
            (Some(_), Verdict::Allowed) => Vec::new(),
            (Some(_), _) => resolve(target.to_string(), ADVISORY_LOOKUP_TIME).await.unwrap_or_default(),
            (None, _) => {
                resolve(target.to_string(), CONNECT_TIME).await.map_err(|cause| self.unreachable(target, cause))?
            }
        };
        if verdict == Verdict::PublicOnly && !keep_public(target, &mut addresses) {
            return Err(self.refuse(target));
        }
        let Some(route) = route else {
            let stream = connect(&addresses).await.map_err(|cause| self.unreachable(target, cause))?;
            return Ok(Link::Direct(self.meter(target, stream)));
        };
        let proxy = format!("{}:{}", route.uri().host().unwrap_or_default(), route.uri().port_u16().unwrap_or(80));
        match async { connect(&resolve(proxy, CONNECT_TIME).await?).await }.await {
            Ok(stream) => Ok(Link::Upstream(self.meter(target, stream), route.basic_auth().cloned())),
            Err(cause) => Err(self.unreachable(target, format_args!("the upstream proxy: {cause}"))),
        }
    }

    fn refuse(&self, target: &Target) -> NoLink {
        self.refused.lock().unwrap_or_else(PoisonError::into_inner).count(target.clone());
        NoLink::NotAllowed(self.decider.advice(target))
    }

    pub fn unreachable(&self, target: &Target, cause: impl std::fmt::Display) -> NoLink {
        let host = Unreachable { target: target.clone(), cause: cause.to_string() };
        note(&self.unreachable, host.clone());
        NoLink::Unreachable(host)
    }
}

async fn resolve(authority: String, limit: Duration) -> io::Result<Vec<SocketAddr>> {
    Ok(timeout(limit, lookup_host(authority)).await??.collect())
}

pub async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut last = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for address in addresses {
        match timeout(CONNECT_TIME, TcpStream::connect(address)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => last = error,
        }
    }
    Err(last)
}
