//! Parses the kernel's socket addresses, and finds the sockets that listen on an address.

use super::checked;
use super::notify::{Call, errno};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, Shutdown, SocketFlags, SocketType};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Debug, PartialEq)]
pub enum Address {
    Ip(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
    /// `AF_UNSPEC`, which disconnects a socket.
    Unspecified,
}

impl Address {
    /// The address in a call to `connect` or `bind`.
    pub fn of(call: &Call) -> Result<Self, Errno> {
        let length = usize::try_from(call.int(2)).ok().filter(|length| *length <= size_of::<libc::sockaddr_storage>());
        Self::parse(&call.bytes(1, length.ok_or(Errno::INVAL)?)?)
    }

    /// Reads a `sockaddr`. The unspecified address, such as `0.0.0.0`, becomes loopback. The kernel would otherwise
    /// replace it with the socket's own address, which the child chooses.
    pub fn parse(raw: &[u8]) -> Result<Self, Errno> {
        fn field<const N: usize>(raw: &[u8], at: usize) -> Result<[u8; N], Errno> {
            raw.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
        }
        let v4 = |ip: Ipv4Addr| if ip.is_unspecified() { Ipv4Addr::LOCALHOST } else { ip };
        let port = || field(raw, 2).map(u16::from_be_bytes);
        match i32::from(u16::from_ne_bytes(field(raw, 0)?)) {
            libc::AF_UNSPEC => Ok(Self::Unspecified),
            libc::AF_INET => Ok(Self::Ip((v4(field(raw, 4)?.into()), port()?).into())),
            libc::AF_INET6 => {
                let ip = Ipv6Addr::from(field::<16>(raw, 8)?);
                let ip = match ip.to_ipv4_mapped() {
                    Some(mapped) => v4(mapped).to_ipv6_mapped(),
                    None if ip.is_unspecified() => Ipv6Addr::LOCALHOST,
                    None => ip,
                };
                let scope = field(raw, 24).map_or(0, u32::from_ne_bytes);
                Ok(Self::Ip(SocketAddrV6::new(ip, port()?, 0, scope).into()))
            }
            libc::AF_UNIX => match &raw[2..] {
                [] => Err(Errno::INVAL),
                [0, name @ ..] => Ok(Self::Abstract(name.to_vec())),
                path => Ok(Self::Path(OsStr::from_bytes(path.split(|byte| *byte == 0).next().unwrap_or(path)).into())),
            },
            _ => Err(Errno::ACCESS),
        }
    }
}

/// The same address, with an IPv4-mapped IPv6 address turned into plain IPv4.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

/// The inodes of the TCP listeners, in our own network, that could take a connection to `target`.
pub fn listeners(target: SocketAddr) -> Vec<u64> {
    const LISTEN: &str = "0A";
    let mut found = Vec::new();
    for table in ["/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"] {
        let Ok(file) = File::open(table) else { continue };
        for line in BufReader::new(file).lines().skip(1).map_while(Result::ok) {
            // Listeners come first in the table.
            let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                break;
            };
            let takes = |local: SocketAddr| {
                let any = local.ip().is_unspecified() && (local.is_ipv6() || target.is_ipv4());
                local.port() == target.port() && (any || local.ip() == target.ip())
            };
            if table_address(local).is_some_and(takes) {
                found.push(inode.parse().unwrap_or(0));
            }
        }
    }
    found
}

fn table_address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word = |at: usize| Some(u32::from_str_radix(ip.get(at * 8..at * 8 + 8)?, 16).ok()?.to_ne_bytes());
    let ip: IpAddr = match ip.len() {
        8 => word(0)?.into(),
        _ => <[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].concat()).ok()?.into(),
    };
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?).into())
}

/// A UDP socket that can never send, and hears only this machine. Java lists the network's interfaces through one, and
/// gradle does not start without binding one.
pub fn mute_datagram(call: &Call) -> Result<OwnedFd, Errno> {
    if ![0, libc::IPPROTO_UDP].contains(&call.int(2)) {
        return Err(Errno::PERM);
    }
    let flags =
        SocketFlags::from_bits_retain((call.int(1) & libc::SOCK_NONBLOCK).cast_unsigned()) | SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::from_raw(call.int(0) as _), SocketType::DGRAM, flags, None)?;
    keep_on_loopback(&socket)?;
    // The kernel reports that the socket is not connected, and shuts it all the same. Nothing can open it again.
    let _ = rustix::net::shutdown(&socket, Shutdown::Write);
    if shutting_holds()? { Ok(socket) } else { Err(Errno::PERM) }
}

/// Tries on two sockets of our own that this kernel sends nothing from one that is shut.
fn shutting_holds() -> Result<bool, Errno> {
    let new = || rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    let (sender, receiver) = (new()?, new()?);
    rustix::net::bind(&receiver, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
    let _ = rustix::net::shutdown(&sender, Shutdown::Write);
    Ok(rustix::net::sendto(&sender, b"", SendFlags::NOSIGNAL, &rustix::net::getsockname(&receiver)?)
        == Err(Errno::PIPE))
}

/// Ties a socket to the loopback interface. Undoing that takes a capability.
pub fn keep_on_loopback(socket: &OwnedFd) -> Result<(), Errno> {
    const SO_BINDTOIFINDEX: i32 = 62;
    const LOOPBACK: i32 = 1;
    let (fd, mut index, mut size) = (socket.as_raw_fd(), 0, size_of::<i32>() as libc::socklen_t);
    // SAFETY: both calls take a pointer to one `int`, with its size.
    let result = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, SO_BINDTOIFINDEX, (&raw mut index).cast(), &mut size);
        if index == LOOPBACK {
            return Ok(());
        }
        index = LOOPBACK;
        libc::setsockopt(fd, libc::SOL_SOCKET, SO_BINDTOIFINDEX, (&raw const index).cast(), size)
    };
    checked(result).map(drop).map_err(errno)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raw(family: i32, rest: &[u8]) -> Vec<u8> {
        [&(family as u16).to_ne_bytes(), rest].concat()
    }

    #[test]
    fn any_address_is_read_as_loopback() {
        let parsed = Address::parse(&raw(libc::AF_INET, &[0, 80, 0, 0, 0, 0]));
        assert_eq!(parsed, Ok(Address::Ip(([127, 0, 0, 1], 80).into())));
    }

    #[test]
    fn short_and_foreign_addresses_are_errors() {
        assert_eq!(Address::parse(&[2]), Err(Errno::INVAL));
        assert_eq!(Address::parse(&raw(libc::AF_INET6, &[0; 10])), Err(Errno::INVAL));
        assert_eq!(Address::parse(&raw(libc::AF_VSOCK, &[0; 14])), Err(Errno::ACCESS));
    }

    #[test]
    fn a_path_ends_at_its_first_zero() {
        assert_eq!(Address::parse(&raw(libc::AF_UNIX, b"/a\0/b")), Ok(Address::Path("/a".into())));
    }
}
