//! System calls that a shell cannot make. Each prints `ok`, or `denied` and the error.
//!
//! The tests aim these only at files, listeners and processes that they made themselves.

#![allow(unsafe_code, reason = "raw system calls are the point")]

use std::ffi::CString;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::FromRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(5);

/// Makes a system call with up to six plain arguments.
fn call(number: libc::c_long, arguments: &[usize]) -> io::Result<usize> {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: every pointer among the arguments is to a value that the caller keeps alive.
    let result = unsafe { libc::syscall(number, at(0), at(1), at(2), at(3), at(4), at(5)) };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn pointer<T>(value: &T) -> usize {
    std::ptr::from_ref(value) as usize
}

fn c_string(text: &str) -> usize {
    CString::new(text).unwrap().into_raw() as usize
}

fn socket_address(text: &str) -> libc::sockaddr_in {
    let address: SocketAddrV4 = text.parse().unwrap();
    let sin_addr = libc::in_addr { s_addr: u32::from(*address.ip()).to_be() };
    libc::sockaddr_in { sin_family: libc::AF_INET as u16, sin_port: address.port().to_be(), sin_addr, sin_zero: [0; 8] }
}

fn tcp_socket(protocol: i32) -> io::Result<usize> {
    call(libc::SYS_socket, &[libc::AF_INET as usize, libc::SOCK_STREAM as usize, protocol as usize])
}

fn close(fd: usize) {
    // SAFETY: the descriptor is ours and is not used again.
    drop(unsafe { std::fs::File::from_raw_fd(fd as i32) });
}

pub fn truncate(path: &str, length: usize) -> Result<(), rustix::io::Errno> {
    call(libc::SYS_truncate, &[c_string(path), length])
        .map(drop)
        .map_err(|error| rustix::io::Errno::from_io_error(&error).unwrap())
}

/// Makes the file whose name is at this address.
pub fn create(path: usize) -> io::Result<()> {
    call(libc::SYS_openat, &[libc::AT_FDCWD as usize, path, (libc::O_WRONLY | libc::O_CREAT) as usize, 0o644])
        .map(close)
}

pub fn main(action: &[&str]) {
    match attempt(action) {
        Ok(()) => println!("ok"),
        Err(error) => println!("denied ({error})"),
    }
}

fn attempt(action: &[&str]) -> io::Result<()> {
    let number = |text: &str| text.parse::<usize>().unwrap();
    match *action {
        ["tcp", address] => TcpStream::connect_timeout(&address.parse().unwrap(), PATIENCE)?.write_all(b"hello"),
        ["udp", address] => UdpSocket::bind("127.0.0.1:0")?.send_to(b"hello", address).map(drop),
        ["mptcp", address] => {
            call(libc::SYS_connect, &[tcp_socket(libc::IPPROTO_MPTCP)?, pointer(&socket_address(address)), 16])
                .map(drop)
        }
        ["fastopen", address] => {
            let to = socket_address(address);
            call(
                libc::SYS_sendto,
                &[tcp_socket(0)?, c_string("hello"), 5, libc::MSG_FASTOPEN as usize, pointer(&to), 16],
            )
            .map(drop)
        }
        // An empty value clears the option, which needs no right.
        ["route", family, option] => {
            let (family, level) =
                if family == "4" { (libc::AF_INET, libc::IPPROTO_IP) } else { (libc::AF_INET6, libc::IPPROTO_IPV6) };
            let socket = call(libc::SYS_socket, &[family as usize, libc::SOCK_STREAM as usize])?;
            call(libc::SYS_setsockopt, &[socket, level as usize, number(option), c_string(""), 0]).map(drop)
        }
        ["abandon", request, count] => (0..number(count)).try_for_each(|_| abandon(request)),
        ["race-read", allowed, other] => race_read(allowed, other),
        ["race", allowed, other] => race(allowed, other),
        ["unix", path] => UnixStream::connect(path).map(drop),
        ["unix-datagram", path] => UnixDatagram::unbound()
            .or_else(|_| Ok::<_, io::Error>(UnixDatagram::pair()?.0))?
            .send_to(b"hello", path)
            .map(drop),
        ["abstract", name] => UnixStream::connect_addr(&unix::SocketAddr::from_abstract_name(name)?).map(drop),
        ["own-tcp", address] => {
            let listener = TcpListener::bind(address)?;
            TcpStream::connect(SocketAddr::from(([127, 0, 0, 1], listener.local_addr()?.port())))?.write_all(b"x")?;
            listener.accept()?.0.read_exact(&mut [0])
        }
        ["own-unix", path] => {
            UnixListener::bind(path).and_then(|listener| UnixStream::connect(path).and(listener.accept().map(drop)))
        }
        // Listens under a name, but points that name at another's socket first.
        ["claim-unix", name, target] => {
            let socket = rustix::net::socket(rustix::net::AddressFamily::UNIX, rustix::net::SocketType::STREAM, None)?;
            rustix::net::bind(&socket, &rustix::net::SocketAddrUnix::new(name)?)?;
            std::fs::remove_file(name).and_then(|()| std::os::unix::fs::symlink(target, name))?;
            rustix::net::listen(&socket, 1)?;
            UnixStream::connect(name).map(drop)
        }
        ["proxy", request] => through_proxy(request),
        ["truncate", path] => Ok(truncate(path, 0)?),
        ["signal", pid] => call(libc::SYS_kill, &[number(pid), 0]).map(drop),
        ["signal-group", group] => call(libc::SYS_kill, &[number(group).wrapping_neg(), 0]).map(drop),
        ["signal-pidfd", pid] => {
            call(libc::SYS_pidfd_send_signal, &[call(libc::SYS_pidfd_open, &[number(pid)])?, 0]).map(drop)
        }
        ["ptrace", pid] => call(libc::SYS_ptrace, &[libc::PTRACE_SEIZE as usize, number(pid)]).map(drop),
        ["limit", pid] => {
            call(libc::SYS_prlimit64, &[number(pid), libc::RLIMIT_CORE as usize, pointer(&[0_u64; 2])]).map(drop)
        }
        ["shed-tag"] => call(libc::SYS_prlimit64, &[0, libc::RLIMIT_LOCKS as usize, pointer(&[7_u64; 2])]).map(drop),
        ["user-namespace"] => call(libc::SYS_unshare, &[libc::CLONE_NEWUSER as usize]).map(drop),
        // In namespaces of its own, so that the unconfined control changes no mount of the machine's.
        ["mount", path] => {
            call(libc::SYS_unshare, &[(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) as usize])?;
            call(libc::SYS_mount, &[c_string("tmpfs"), c_string(path), c_string("tmpfs")]).map(drop)
        }
        ["unmount", path] => call(libc::SYS_umount2, &[c_string(path), libc::MNT_DETACH as usize]).map(drop),
        ["make-writable", path] => {
            let change = [0, libc::MOUNT_ATTR_RDONLY, 0, 0];
            call(libc::SYS_mount_setattr, &[libc::AT_FDCWD as usize, c_string(path), 0, pointer(&change), 32]).map(drop)
        }
        ["io-uring"] => call(libc::SYS_io_uring_setup, &[1, Box::into_raw(Box::new([0_u64; 15])) as usize]).map(drop),
        // Asks for the id of a keyring of this process's own.
        ["keyring"] => call(libc::SYS_keyctl, &[0, -2_isize as usize, 1]).map(drop),
        ["undumpable-tcp", address] => {
            call(libc::SYS_prctl, &[libc::PR_SET_DUMPABLE as usize, 0]).and_then(|_| attempt(&["tcp", address]))
        }
        // As under WSL 2, where a seccomp listener is installed before anything starts.
        ["listener-taken", program, ref arguments @ ..] => {
            let listener =
                filter(&[(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW)], libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?;
            call(libc::SYS_fcntl, &[listener, libc::F_SETFD as usize, 0])?;
            Err(std::process::Command::new(program).args(arguments).exec())
        }
        // As on a machine that lacks one system call, or forbids it.
        ["without", name, program, ref arguments @ ..] => {
            let missing = match name {
                "mount" => libc::SYS_mount,
                "pidfd_getfd" => libc::SYS_pidfd_getfd,
                "process_vm_readv" => libc::SYS_process_vm_readv,
                _ => libc::SYS_landlock_create_ruleset,
            };
            let fails = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
            let program_text = [
                (libc::BPF_LD | libc::BPF_ABS, 0, 0),
                (libc::BPF_JMP | libc::BPF_JEQ, 1, missing as u32),
                (libc::BPF_RET, 0, fails),
                (libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
            ];
            filter(&program_text, 0)?;
            Err(std::process::Command::new(program).args(arguments).exec())
        }
        _ => super::files::attempt(action).unwrap_or_else(|| panic!("unknown probe {action:?}")),
    }
}

fn filter(instructions: &[(u32, u8, u32)], flags: libc::c_ulong) -> io::Result<usize> {
    let mut program: Vec<_> =
        instructions.iter().map(|&(code, jf, k)| libc::sock_filter { code: code as u16, jt: 0, jf, k }).collect();
    let header = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    call(libc::SYS_prctl, &[libc::PR_SET_NO_NEW_PRIVS as usize, 1])?;
    call(libc::SYS_seccomp, &[libc::SECCOMP_SET_MODE_FILTER as usize, flags as usize, pointer(&header)])
}

/// Connects again and again while another thread keeps swapping the port in the address.
fn race(allowed: &str, other: &str) -> io::Result<()> {
    let (allowed, other) = (socket_address(allowed), socket_address(other));
    let [high, low] = [0, 2].map(|at| u16::from_ne_bytes([[127, 0, 0, 1][at], [127, 0, 0, 1][at + 1]]));
    let shared: &'static _ =
        Box::leak(Box::new([libc::AF_INET as u16, allowed.sin_port, high, low, 0, 0, 0, 0].map(AtomicU16::new)));
    std::thread::spawn(move || {
        loop {
            [allowed.sin_port, other.sin_port].iter().for_each(|port| shared[1].store(*port, Ordering::Relaxed));
        }
    });
    for _ in 0..100 {
        let socket = tcp_socket(0)?;
        let _ = call(libc::SYS_connect, &[socket, pointer(shared), 16]);
        close(socket);
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// Sends `METHOD TARGET` to the proxy, then a request through the tunnel if one opens. Prints the replies.
fn through_proxy(request: &str) -> io::Result<()> {
    let proxy = std::env::var("HTTPS_PROXY").map_err(io::Error::other)?;
    let mut stream = TcpStream::connect(proxy.trim_start_matches("http://"))?;
    stream.set_read_timeout(Some(PATIENCE * 4))?;
    let tunnel = request.starts_with("CONNECT");
    write!(
        stream,
        "{request} HTTP/1.1\r\nHost: forged.test\r\n{}\r\n",
        if tunnel { "" } else { "Connection: close\r\n" }
    )?;
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        reply.extend(byte);
    }
    if tunnel && reply.starts_with(b"HTTP/1.1 200") {
        stream.write_all(b"GET /tunnelled HTTP/1.1\r\n\r\n")?;
    } else {
        stream.shutdown(std::net::Shutdown::Write)?;
    }
    stream.read_to_end(&mut reply)?;
    io::stdout().write_all(&reply)
}

/// Sends `METHOD TARGET` to the proxy, or else connects to that address, and hangs up with no reply from the server.
fn abandon(request: &str) -> io::Result<()> {
    if !request.contains(' ') {
        return TcpStream::connect(request).map(drop);
    }
    let proxy = std::env::var("HTTPS_PROXY").map_err(io::Error::other)?;
    let mut stream = TcpStream::connect(proxy.trim_start_matches("http://"))?;
    stream.set_read_timeout(Some(PATIENCE * 4))?;
    write!(stream, "{request} HTTP/1.1\r\n\r\n")?;
    if request.starts_with("CONNECT") { stream.read(&mut [0; 1000]).map(drop) } else { Ok(()) }
}

/// Opens one file while another thread keeps swapping its name for the other's. Succeeds if it reads the other.
fn race_read(allowed: &str, other: &str) -> io::Result<()> {
    use std::sync::atomic::{AtomicU64, Ordering};
    static NAME: AtomicU64 = AtomicU64::new(0);
    let word = |name: &str| u64::from_le_bytes(std::array::from_fn(|at| *name.as_bytes().get(at).unwrap_or(&0)));
    let (names, usual) = ([word(allowed), word(other)], std::fs::read(allowed)?);
    std::thread::spawn(move || {
        loop {
            names.iter().for_each(|name| NAME.store(*name, Ordering::Relaxed))
        }
    });
    let began = std::time::Instant::now();
    for flags in [0, libc::O_CREAT].into_iter().cycle().take_while(|_| began.elapsed().as_secs() < 1) {
        let arguments = [libc::AT_FDCWD as usize, NAME.as_ptr() as usize, flags as usize];
        let Ok(fd) = call(libc::SYS_openat, &arguments) else { continue };
        let mut content = [0u8; 64];
        let length = call(libc::SYS_read, &[fd, content.as_mut_ptr() as usize, content.len()])?;
        call(libc::SYS_close, &[fd])?;
        if content[..length] != usual {
            return Ok(());
        }
    }
    Err(io::ErrorKind::PermissionDenied.into())
}
