//! rmcp's stdio transport, behind two filters for input that would otherwise end the server.

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, ReadBuf, Stdin, Stdout};

/// A parsed value takes a hundred times the two bytes that can spell it. No tool takes nearly this many.
const MOST_VALUES: usize = 100_000;

pub struct Stdio(AsyncRwTransport<RoleServer, FewValues, Stdout>);

impl Stdio {
    pub fn new(longest_message: usize) -> Self {
        let input = FewValues { stdin: tokio::io::stdin(), values: 0, quoted: false, escaped: false };
        Self(AsyncRwTransport::new_server(input, tokio::io::stdout()).with_max_line_length(longest_message))
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.0.send(message)
    }

    /// We ask a client nothing, and rmcp gives up on one that opens with an answer.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            match self.0.receive().await? {
                JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => {}
                message => return Some(message),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.0.close().await
    }
}

/// Blanks the rest of a line that has too many values, which makes it a syntax error.
struct FewValues {
    stdin: Stdin,
    values: usize,
    quoted: bool,
    escaped: bool,
}

impl AsyncRead for FewValues {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stdin).poll_read(task, buffer))?;
        let Self { values, quoted, escaped, .. } = &mut *self;
        for byte in &mut buffer.filled_mut()[start..] {
            match *byte {
                b'\n' => (*values, *quoted, *escaped) = (0, false, false),
                _ if *values > MOST_VALUES => *byte = b' ',
                _ if *escaped => *escaped = false,
                b'\\' => *escaped = true,
                b'"' => *quoted = !*quoted,
                b',' | b'[' | b'{' if !*quoted => *values += 1,
                _ => {}
            }
        }
        Poll::Ready(Ok(()))
    }
}
