//! The egress proxy: a confined child's only way to the network. It lives as long as the runner.

mod egress;
mod http;
mod upstream;

pub use egress::Egress;
pub use upstream::Upstream;

use bridge_confine::Listener;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};
use tokio::net::{TcpListener, TcpStream};

/// Serves the jail's listeners on a thread of its own. `admits` tells the child's connections from others.
pub fn start(
    listeners: Vec<Listener>,
    egress: Arc<Egress>,
    admits: impl Fn(SocketAddr) -> bool + Send + Sync + 'static,
) -> io::Result<()> {
    if listeners.is_empty() {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let admits = Arc::new(admits);
    for Listener { socket, forward_to } in listeners {
        socket.set_nonblocking(true)?;
        let _entered = runtime.enter();
        let (listener, egress, admits) = (TcpListener::from_std(socket)?, Arc::clone(&egress), Arc::clone(&admits));
        runtime.spawn(async move {
            loop {
                let Ok((client, peer)) = listener.accept().await else {
                    // Out of descriptors, most likely. Some will come free.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let _ = client.set_nodelay(true);
                match forward_to {
                    Some(address) => drop(tokio::spawn(forward_port(client, address))),
                    None if admits(peer) => drop(tokio::spawn(http::serve(client, Arc::clone(&egress)))),
                    None => {}
                }
            }
        });
    }
    thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>())).map(drop)
}

async fn forward_port(mut client: TcpStream, address: SocketAddr) -> io::Result<()> {
    let mut server = egress::connect(&[address]).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
