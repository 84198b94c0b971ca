//! What a child may reach, and the report of what was enforced.

use crate::{Exceeded, Limits, Resources};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Everything needed to start one child.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// The child's whole environment.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub tag: Tag,
    /// None supervises the child without confining it.
    pub policy: Option<Policy>,
    pub mode: Mode,
    pub streams: Streams,
    /// With the temporary folder that they cover. The host's own short commands have none.
    pub limits: Option<(Limits, PathBuf)>,
}

/// What the child's stdin, stdout and stderr are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Streams {
    /// Stdin and stdout are a new terminal with this many rows and columns. Otherwise they are pipes.
    pub terminal: Option<(u16, u16)>,
    /// Stderr is the same as stdout, which keeps the two in order.
    pub merged: bool,
}

/// An allowlist. Paths are absolute and have no link among their parents; missing ones are skipped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    pub read: Vec<PathBuf>,
    /// Folders whose names may be listed, though their files cannot be read.
    pub list: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Exceptions inside `read`. A grant at or below one of them still holds.
    pub hidden: Vec<PathBuf>,
    /// Changes in `write` go through the write gate, to the caller's [`crate::Keeper`]. See [`crate::has_gate`].
    pub gated: bool,
    /// Folders in which the keeper of a gated child may hide files. The broker then opens all that the child reads.
    pub screened: Vec<PathBuf>,
    /// Exceptions inside `write`, for Seatbelt. On Linux the keeper knows them.
    pub protected: Vec<PathBuf>,
    pub protected_names: Names,
    /// It takes a mount namespace, without which the child is not started.
    pub stand_in: Option<StandIn>,
    /// The child's private temporary folder, which it may write.
    pub tmp: PathBuf,
    /// A folder that the child may write as it does `tmp`, and that outlasts it.
    pub cache: Option<PathBuf>,
    /// Only the broker of a gated child uses this.
    #[serde(skip)]
    pub view: View,
    /// Unix sockets, beside the child's own, that it may connect to.
    pub sockets: Vec<PathBuf>,
    pub network: Network,
    /// On macOS the child may read this keychain and reach its service. Linux has nothing that could be opened safely.
    pub keychain: Option<PathBuf>,
}

impl Policy {
    /// The folders that the child writes without the gate.
    pub fn scratch(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.tmp].into_iter().chain(&self.cache)
    }
}

/// How the files look to a gated child. This grants nothing: all that it shows comes from `tmp` and `cache`, or is in `read`.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// The child can make hidden folders here whose names start with a dot. They really lie in `tmp`.
    pub home: PathBuf,
    /// Exceptions to that, where a write should fail and not seem to succeed.
    pub closed: Vec<PathBuf>,
    /// The folders above this one can be listed, and hold only what the child may see.
    pub start: PathBuf,
    pub overlays: Vec<Overlay>,
}

/// The child finds `own` at `at`. The two may be the same.
#[derive(Clone, Debug)]
pub struct Overlay {
    pub at: PathBuf,
    /// In `tmp` or `cache`.
    pub own: PathBuf,
    pub source: Source,
}

/// What an overlay is filled with, as the child looks into it.
#[derive(Clone, Debug)]
pub enum Source {
    /// The child cannot change it.
    Text(Vec<u8>),
    /// The child can change its copy.
    Draft(Vec<u8>),
    /// Files are copied from `folder`. A folder below it that matches one of `linked` is complete and never changes, so it
    /// gets a link. In those patterns, `*` and `?` match within one name.
    Folder { folder: PathBuf, linked: &'static [&'static str] },
}

/// The child finds `copy` at the path of `original`, and that at `original_at`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StandIn {
    pub copy: PathBuf,
    pub original: PathBuf,
    /// An empty folder.
    pub original_at: PathBuf,
}

/// Relative paths that are protected at any depth beneath one folder. `*` stands for any part of a name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Names {
    pub beneath: PathBuf,
    pub patterns: Vec<String>,
    /// The names of folders in which the patterns do not hold.
    pub except_in: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Network {
    /// Any address may be reached directly.
    pub open: bool,
    /// The child gets proxy variables that name a listener, which the caller serves.
    pub proxy: bool,
    /// The proxy lets some host through, so the child may have certificates to verify.
    pub has_hosts: bool,
    /// Loopback addresses outside the jail that the child may reach.
    pub forward: Vec<SocketAddr>,
    /// Those of `forward` whose connections must come to the caller, even if the child shares the machine's network.
    pub divert: Vec<SocketAddr>,
    /// Variables to add to if there is a proxy. `{port}` stands for its port on 127.0.0.1.
    pub proxy_options: Vec<(String, String)>,
}

/// Which layers to try, and which to insist on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mode {
    pub no_namespaces: bool,
    /// Use no more of Landlock than this ABI offers.
    pub landlock_abi: Option<u8>,
    pub min_landlock_abi: Option<u8>,
    pub required: Vec<Layer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    Landlock,
    Seccomp,
    Namespaces,
    Seatbelt,
}

/// Something that the layers in use cannot stop. Stored runs name each of these, though a new one may not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Gap {
    /// The child is not confined.
    Everything,
    /// Modes, times and attributes of the user's files can be changed outside the grants.
    FileMetadata,
    /// Files outside the grants can be truncated.
    Truncate,
    /// Protected paths can be changed in a private copy. The caller adds this.
    ProtectedPathsDuringRun,
    /// The working files of a CLI that runs outside the jail can be changed.
    CliWorkingFiles,
    /// Other processes and their command lines can be seen, and their priority lowered.
    ProcessList,
    /// Other local programs can connect to the child's listeners.
    InboundLoopback,
    /// The network is open.
    Network,
    /// An allowed port is allowed on every local address.
    LoopbackAddress,
    /// A descendant that leaves the process group may be missed and outlive the run, still confined.
    ProcessTree,
    /// A folder that is moved into the workspace can bring a protected name with it.
    MovedFolders,
    /// The system's certificate verifier is within reach. It fetches URLs that a certificate names, past the proxy.
    TrustService,
    /// The Keychain service is within reach.
    Keyring,
    /// A credential is in the jail. The caller adds this.
    Credentials,
    /// Only the secrets at the top of the workspace are hidden. The caller adds this.
    NestedSecrets,
}

/// What was enforced on one child.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub layers: Vec<Layer>,
    pub landlock_abi: Option<u8>,
    pub unenforced: Vec<Gap>,
}

impl Report {
    pub fn unconfined() -> Self {
        Self { layers: Vec::new(), landlock_abi: None, unenforced: vec![Gap::Everything] }
    }
}

/// A connection that the child attempted and was denied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refused {
    Address(SocketAddr),
    Socket(PathBuf),
    AbstractSocket(String),
}

/// A file outside the grants that the child asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missed {
    pub path: PathBuf,
    pub need: Need,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Read,
    Write,
    /// To make, remove or rename it, which writes its folder.
    Name,
    /// To enter a folder that the child has made in its view alone.
    Enter,
}

/// Marks the processes of one run, so that they can be found after every supervisor has died.
///
/// On Linux the mark is the hard limit `RLIMIT_LOCKS`. The kernel ignores that limit, children
/// inherit it, and seccomp keeps a confined child from changing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag(pub(crate) u64);

impl Tag {
    /// A hard limit can only be lowered, so each level of nesting takes the next lower power of two.
    pub fn new(random: u64) -> Self {
        let lowest = 1 << (61 - Self::depth());
        Self(lowest + random % lowest)
    }

    /// How many runs this process is nested in, as far as its own tag tells.
    pub fn depth() -> u32 {
        crate::os::own_tag().map_or(0, |tag| tag.0.leading_zeros().saturating_sub(1))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub exceeded: Option<Exceeded>,
    pub used: Resources,
}

/// The namespaces that a warden makes. They take the longest of all, and need nothing else of the policy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Namespaces {
    None,
    SharedNetwork,
    OwnNetwork,
}

impl Namespaces {
    /// For a confined child.
    pub fn of(mode: &Mode, open_network: bool) -> Self {
        match (mode.no_namespaces, open_network) {
            (true, _) => Self::None,
            (false, true) => Self::SharedNetwork,
            (false, false) => Self::OwnNetwork,
        }
    }
}

impl Launch {
    pub(crate) fn namespaces(&self) -> Namespaces {
        self.policy.as_ref().map_or(Namespaces::None, |policy| Namespaces::of(&self.mode, policy.network.open))
    }
}
