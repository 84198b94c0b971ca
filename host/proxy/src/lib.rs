//! The egress proxy: a confined child's only way to the network.

mod address;
mod connections;
mod egress;
mod guarded;
mod http;
mod onward;
mod refresh;
mod scrub;
mod tls;
mod traffic;
mod upstream;
mod vault;

pub use address::target_of;
pub use egress::{Decider, Unreachable};
pub use refresh::{SignIn, Store, Tokens};
pub use scrub::Scrubber;
pub use tls::Authority;
pub use traffic::Exchanged;
pub use upstream::{BadUpstream, Upstream};
pub use vault::{Guard, Key, Vault};

use bridge_confine::Listener;
use bridge_manifest::hosts::Target;
use connections::{Client, Connections, SWEEP_TIME};
use egress::{Egress, Link};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

/// The proxy serves on a thread of its own until it is dropped.
pub struct Proxy {
    egress: Arc<Egress>,
    _stop: oneshot::Sender<()>,
}

impl Proxy {
    /// `admits` says whether a connection from this address is the child's, and not another local program's.
    pub fn start(
        listeners: Vec<Listener>,
        decider: impl Decider,
        upstream: Option<Upstream>,
        vault: Option<Vault>,
        admits: impl Fn(SocketAddr) -> bool + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (egress, (stop, stopped)) = (Arc::new(Egress::new(decider, upstream, vault)), oneshot::channel());
        if !listeners.is_empty() {
            serve(listeners, &egress, admits, stopped)?;
        }
        Ok(Self { egress, _stop: stop })
    }

    /// The hosts to which a connection was made.
    pub fn reached(&self) -> Vec<Exchanged> {
        self.egress.reached()
    }

    pub fn refused(&self) -> bridge_confine::Connections<Target> {
        self.egress.refused()
    }

    pub fn unreachable(&self) -> Vec<Unreachable> {
        self.egress.unreachable_hosts()
    }

    /// The hosts for which a request was refused, since it had someone else's key.
    pub fn foreign_keys(&self) -> Vec<Target> {
        self.egress.foreign_keys()
    }

    /// Waits for a refresh that is under way, whose tokens would otherwise be lost. Returns what the user should know.
    pub fn settle(&self) -> Vec<String> {
        let done = bridge_base::poll::within(3 * refresh::REFRESH_TIME, || self.egress.refreshes.try_lock().ok());
        done.map(|mut done| std::mem::take(&mut done.warnings)).unwrap_or_default()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.settle();
    }
}

fn serve(
    listeners: Vec<Listener>,
    egress: &Arc<Egress>,
    admits: impl Fn(SocketAddr) -> bool + Send + Sync + 'static,
    stopped: oneshot::Receiver<()>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (admits, connections) = (Arc::new(admits), Arc::new(Connections::new()));
    for Listener { socket, forward_to } in listeners {
        socket.set_nonblocking(true)?;
        let _entered = runtime.enter();
        let (listener, egress, admits) = (TcpListener::from_std(socket)?, Arc::clone(egress), Arc::clone(&admits));
        let connections = Arc::clone(&connections);
        runtime.spawn(async move {
            loop {
                let Ok((client, peer)) = listener.accept().await else {
                    // The process is most likely out of descriptors, so wait for some to be closed.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let _ = client.set_nodelay(true);
                match forward_to {
                    _ if !admits(peer) => {}
                    Some(address) => {
                        connections.add(client, |client| forward_port(client, address, Arc::clone(&egress)))
                    }
                    None => connections.add(client, |client| http::serve(client, Arc::clone(&egress))),
                }
                // The connections that were dropped to make room close now.
                tokio::task::yield_now().await;
            }
        });
    }
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(SWEEP_TIME).await;
            connections.drop_abandoned();
        }
    });
    if let Some(vault) = egress.vault.clone().filter(|vault| vault.uses_tls()) {
        // The roots are read while the CLI starts. An error comes again at the first request.
        runtime.spawn(async move { drop(vault.authority.connector()) });
    }
    let run = move || {
        // Nothing is ever sent, so this ends when the sender is dropped.
        let _ = runtime.block_on(stopped);
        runtime.shutdown_background();
    };
    thread::Builder::new().spawn(run).map(drop)
}

async fn forward_port(mut client: Client, address: SocketAddr, egress: Arc<Egress>) -> io::Result<()> {
    client.leads_to(address);
    let guarded = egress.vault.as_ref().and_then(|vault| vault.host_at(address));
    let server = egress::connect(&guarded.as_ref().map_or(vec![address], Target::loopback)).await?;
    let mut server = egress.meter(&address.into(), server);
    if let Some(target) = guarded {
        return guarded::serve(client, target, Link::Direct(server), egress).await;
    }
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
