//! Bounds the connections that the proxy holds.
//!
//! A client that has closed its connection looks like one that has only finished sending, and the server may never hang up.
//! So such a connection is kept only while it carries data.

use rustix::net::RecvFlags;
use rustix::process::Resource;
use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;

pub const SWEEP_TIME: Duration = Duration::from_secs(1);
/// How long a connection that its client has closed may be silent. Beyond a few of them, a sweep's time is enough.
const CLOSED_TIME: Duration = Duration::from_secs(30);
const FEW_CLOSED: usize = 16;
const MOST_CONNECTIONS: u64 = 1024;

struct Shared {
    stream: TcpStream,
    active: Mutex<Instant>,
    /// Where it leads, once that is known.
    target: OnceLock<String>,
}

impl Shared {
    fn silence(&self) -> Duration {
        self.active.lock().unwrap_or_else(PoisonError::into_inner).elapsed()
    }

    fn is_closed(&self) -> bool {
        let peeked = rustix::net::recv(&self.stream, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        peeked.map_or_else(|error| error != rustix::io::Errno::AGAIN, |(length, _)| length == 0)
    }

    /// Repeats `attempt` until the socket is truly ready, and notes the time if bytes moved.
    fn transfer(
        &self,
        mut readiness: impl FnMut() -> Poll<io::Result<()>>,
        mut attempt: impl FnMut() -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(readiness())?;
            match attempt() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                moved => {
                    if moved.as_ref().is_ok_and(|length| *length > 0) {
                        *self.active.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
                    }
                    return Poll::Ready(moved);
                }
            }
        }
    }
}

/// The child's end of a connection.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

impl Client {
    /// The first target counts.
    pub fn leads_to(&self, target: impl ToString) {
        self.0.target.get_or_init(|| target.to_string());
    }
}

impl AsyncRead for Client {
    fn poll_read(self: Pin<&mut Self>, task: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let stream = &self.0.stream;
        self.0.transfer(|| stream.poll_read_ready(task), || stream.try_read_buf(buffer)).map_ok(drop)
    }
}

impl AsyncWrite for Client {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let stream = &self.0.stream;
        self.0.transfer(|| stream.poll_write_ready(task), || stream.try_write(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(rustix::net::shutdown(&self.0.stream, rustix::net::Shutdown::Write)?))
    }
}

pub struct Connections {
    open: Mutex<Vec<(Weak<Shared>, AbortHandle)>>,
    most: usize,
}

impl Connections {
    /// Each connection takes two descriptors, and a third of the process's are left for the rest of the run.
    pub fn new() -> Self {
        let share = rustix::process::getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 3);
        Self { open: Mutex::default(), most: share.min(MOST_CONNECTIONS) as usize }
    }

    /// `serve` must own both ends of the connection, so that aborting it closes them.
    pub fn add<F: Future<Output: Send> + Send + 'static>(&self, stream: TcpStream, serve: impl FnOnce(Client) -> F) {
        self.sweep(self.most.saturating_sub(1));
        let shared = Arc::new(Shared { stream, active: Instant::now().into(), target: OnceLock::new() });
        let (watched, task) = (Arc::downgrade(&shared), tokio::spawn(serve(Client(shared))));
        self.open.lock().unwrap_or_else(PoisonError::into_inner).push((watched, task.abort_handle()));
    }

    pub fn drop_abandoned(&self) {
        self.sweep(self.most);
    }

    /// Keeps at most `room`. Closed connections go first, and then the idlest of the target that has the most: a
    /// provider's few are silent while its model thinks.
    fn sweep(&self, room: usize) {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let mut living = Vec::from_iter(open.drain(..).filter_map(|(watched, task)| Some((watched.upgrade()?, task))));
        living.sort_by_cached_key(|(shared, _)| shared.silence());
        let mut counts = HashMap::<_, usize>::new();
        let rank = |(shared, task): (Arc<Shared>, AbortHandle)| {
            let closed = shared.is_closed();
            let count = counts.entry((closed, shared.target.get().filter(|_| !closed).cloned())).or_default();
            *count += 1;
            ((closed, *count), shared, task)
        };
        let mut ranked = Vec::from_iter(living.into_iter().map(rank));
        ranked.sort_by_key(|(rank, ..)| *rank);
        for (at, ((closed, count), shared, task)) in ranked.into_iter().enumerate() {
            let patience = if count <= FEW_CLOSED { CLOSED_TIME } else { SWEEP_TIME };
            if at >= room || closed && shared.silence() >= patience {
                task.abort()
            } else {
                open.push((Arc::downgrade(&shared), task))
            }
        }
    }
}
