//! Messages between the caller and the warden: length-prefixed JSON, with descriptors attached.

use crate::{Error, Exit, Report};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

const MOST_DESCRIPTORS: usize = 3;

/// After its `Launch`, the caller sends only these bytes. If it sent a Landlock ruleset, the first says that this is whole.
pub const RULES_ADDED: u8 = b'l';
pub const STOP: u8 = b's';
pub const INTERRUPT: u8 = b'i';
pub const RESUME: u8 = b'r';

/// From the warden.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Carries a listener: the proxy's, or one whose connections go on to this address.
    Listener(Option<SocketAddr>),
    /// Carries the seccomp notification descriptor.
    Notifications(Report),
    /// Carries the child's stdin, stdout and stderr.
    Started(Report),
    /// A child on a terminal has been suspended.
    Suspended,
    /// Sent once the child and all its descendants are dead.
    Exited(Exit),
    Failed(Error),
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    let header = (body.len() as u64).to_le_bytes();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !attached.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::Error::other("too many descriptors"));
    }
    let sent = rustix::net::sendmsg(socket, &[IoSlice::new(&header)], &mut attached, SendFlags::empty())?;
    socket.write_all(&header[sent..])?;
    socket.write_all(&body)
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut header = [0; 8];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut header)], &mut attached, RecvFlags::empty())
    })?;
    let mut fds = Vec::new();
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    for fd in &fds {
        rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::CLOEXEC)?;
    }
    socket.read_exact(&mut header[received.bytes..])?;
    let mut body = Vec::new();
    socket.take(u64::from_le_bytes(header)).read_to_end(&mut body)?;
    Ok((serde_json::from_slice(&body)?, fds))
}
