//! Counts the connections that the proxy makes for the child, and the bytes on them.

use bridge_confine::Connections;
use bridge_manifest::hosts::Target;
use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// What has passed between the child and one host.
pub struct Exchanged {
    /// None stands for all hosts that the list has no room for.
    pub target: Option<Target>,
    pub connections: u32,
    pub sent: u64,
    pub received: u64,
}

#[derive(Default)]
struct Bytes {
    sent: AtomicU64,
    received: AtomicU64,
}

#[derive(Default)]
pub struct Traffic {
    connections: Connections<Target>,
    /// By the index in `connections`.
    bytes: HashMap<Option<usize>, Arc<Bytes>>,
}

impl Traffic {
    pub fn add(&mut self, target: &Target, stream: TcpStream) -> Metered {
        Metered { stream, bytes: Arc::clone(self.bytes.entry(self.connections.count(target.clone())).or_default()) }
    }

    pub fn so_far(&self) -> Vec<Exchanged> {
        let Connections { listed, others } = &self.connections;
        let listed = listed.iter().enumerate().map(|(index, (target, count))| (Some(index), Some(target), *count));
        let with_bytes = |(index, target, connections): (_, Option<&Target>, _)| {
            let Bytes { sent, received } = &**self.bytes.get(&index)?;
            let (sent, received) = (sent.load(Relaxed), received.load(Relaxed));
            Some(Exchanged { target: target.cloned(), connections, sent, received })
        };
        listed.chain([(None, None, *others)]).filter_map(with_bytes).collect()
    }
}

/// A connection to a host, or to the upstream proxy on the way there.
pub struct Metered {
    pub stream: TcpStream,
    bytes: Arc<Bytes>,
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let polled = Pin::new(&mut self.stream).poll_read(task, buffer);
        self.bytes.received.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        polled
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(task, bytes);
        if let Poll::Ready(Ok(length)) = polled {
            self.bytes.sent.fetch_add(length as u64, Relaxed);
        }
        polled
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
