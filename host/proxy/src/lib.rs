//! The egress proxy: a confined child's only way to the network.

mod address;
mod connections;
mod egress;
mod http;
mod upstream;

pub use address::target_of;
pub use egress::{Decider, Unreachable};
pub use upstream::{BadUpstream, Upstream};

use bridge_confine::Listener;
use bridge_manifest::hosts::Target;
use connections::{Client, Connections, SWEEP_TIME};
use egress::Egress;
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
        admits: impl Fn(SocketAddr) -> bool + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (egress, (stop, stopped)) = (Arc::new(Egress::new(decider, upstream)), oneshot::channel());
        if !listeners.is_empty() {
            serve(listeners, &egress, admits, stopped)?;
        }
        Ok(Self { egress, _stop: stop })
    }

    /// The hosts to which a connection was made.
    pub fn reached(&self) -> Vec<Target> {
        self.egress.reached()
    }

    /// Each with the number of attempts.
    pub fn refused(&self) -> Vec<(Target, u32)> {
        self.egress.refused()
    }

    pub fn unreachable(&self) -> Vec<Unreachable> {
        self.egress.unreachable_hosts()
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
                    Some(address) => {
                        connections.add(client, |client| forward_port(client, address, Arc::clone(&egress)))
                    }
                    None if admits(peer) => connections.add(client, |client| http::serve(client, Arc::clone(&egress))),
                    None => {}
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
    let run = move || {
        // Nothing is ever sent, so this ends when the sender is dropped.
        let _ = runtime.block_on(stopped);
        runtime.shutdown_background();
    };
    thread::Builder::new().spawn(run).map(drop)
}

async fn forward_port(mut client: Client, address: SocketAddr, egress: Arc<Egress>) -> io::Result<()> {
    client.leads_to(address);
    let mut server = egress::connect(&[address]).await?;
    egress.note_reached(&address.into());
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
