//! The places that no manifest, install tree or toolchain may open.

use crate::Places;
use bridge_base::paths::{self, overlap};
use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Below the home folder.
#[rustfmt::skip]
const SECRETS: &[&str] = &[
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass",
    ".password-store", ".vault-token", ".terraform.d", ".pki", ".mozilla", ".thunderbird", ".1password",
    ".bash_history", ".zsh_history", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
    ".m2/settings.xml", ".gradle/gradle.properties", ".config/gcloud", ".config/gh", ".config/glab-cli",
    ".config/git/credentials", ".config/op", ".config/sops", ".config/rclone", ".config/google-chrome",
    ".config/chromium", ".local/share/keyrings", ".local/share/kwalletd", ".local/share/uv/credentials",
    "Library/Keychains", "Library/Cookies", "Library/Application Support/Google", "Library/Application Support/Firefox",
];

/// Root owns these, so a child that runs as root could read them without any capability.
#[rustfmt::skip]
const SYSTEM_SECRETS: &[&str] = &[
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/security/opasswd", "/etc/sudoers",
    "/etc/sudoers.d", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/letsencrypt", "/etc/krb5.keytab",
    "/etc/wireguard", "/etc/NetworkManager/system-connections", "/etc/kubernetes", "/etc/rancher",
    "/etc/apt/auth.conf", "/etc/apt/auth.conf.d", "/etc/credstore", "/etc/master.passwd",
];

/// Below the home folder: what a login, a shell or git runs unasked.
#[rustfmt::skip]
const START_UP: &[&str] = &[
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".zshrc", ".zshenv", ".zprofile", ".zlogin",
    ".gitconfig", ".config/git", ".config/fish", ".config/autostart", ".config/systemd", ".config/environment.d",
    ".local/bin", ".local/lib", ".cargo", ".rustup", ".nvm", "bin", "Library/LaunchAgents",
];

/// What every program needs to read, and none may write.
#[rustfmt::skip]
pub const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/etc/resolv.conf", "/proc", "/sys/devices/system/cpu",
    "/sys/fs/cgroup", "/sys/kernel/mm/transparent_hugepage", "/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew",
    "/opt/homebrew", "/System/Library", "/System/Cryptexes", "/Library/Apple", "/Library/Developer", "/Library/Frameworks",
    "/Applications/Xcode.app", "/private/var/db/timezone", "/private/var/select",
];

/// Only root could move these, so they are looked up once.
pub static REAL_SYSTEM: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let resolved = |path: &Path| if path.exists() { paths::resolve(path) } else { path.into() };
    SYSTEM.iter().map(|path| resolved(path.as_ref())).collect()
});

/// Folders that many programs share. None is granted whole on a manifest's or a toolchain's account.
const SHARED: &[&str] = &["/tmp", "/var/tmp", "/var/lib", "/var/log", "/opt", "/srv", "/mnt", "/media", "/run/user"];

pub struct OffLimits<'a> {
    pub(crate) places: &'a Places,
    pub(crate) secrets: Vec<PathBuf>,
    /// Where links lead from the secret stores that do not exist yet. Those would be made there.
    pub(crate) secrets_to_come: Vec<PathBuf>,
    start_up: OnceCell<Vec<PathBuf>>,
}

impl<'a> OffLimits<'a> {
    pub fn new(places: &'a Places) -> Self {
        let (secrets, secrets_to_come) = located(SECRETS, SYSTEM_SECRETS, places);
        Self { places, secrets, secrets_to_come, start_up: OnceCell::new() }
    }

    /// Why an agent may not work in `path`, which is resolved.
    pub fn against_working_in(&self, path: &Path) -> Option<String> {
        let relation = |other: &Path| if other.starts_with(path) { "holds" } else { "lies in" };
        if path.parent().is_none() {
            Some("is the root of the file system".into())
        } else if paths::inside(&self.places.home, path) {
            Some(if self.places.home == path { "is the home folder" } else { "holds the home folder" }.into())
        } else if let Some(own) = self.places.own_files.iter().find(|own| overlap(own, path)) {
            Some(format!("{} bridge-host's own {}", relation(own), own.display()))
        } else {
            let secret = self.secrets.iter().find(|secret| overlap(secret, path))?;
            Some(format!("{} the secret store {}", relation(secret), secret.display()))
        }
    }

    pub fn against_reading(&self, path: &Path) -> Option<String> {
        static REAL: LazyLock<Vec<PathBuf>> =
            LazyLock::new(|| SHARED.iter().map(|it| paths::resolve(it.as_ref())).collect());
        let shared = REAL.iter().any(|shared| paths::inside(shared, path))
            || ["/proc", "/sys", "/dev"].iter().any(|kernel| paths::inside(path, kernel.as_ref()));
        self.against_working_in(path).or_else(|| shared.then(|| "is shared with other programs".into()))
    }

    pub(crate) fn start_up(&self) -> &[PathBuf] {
        self.start_up.get_or_init(|| located(START_UP, &[], self.places).0)
    }

    pub fn against_writing(&self, path: &Path) -> Option<String> {
        let in_home = path.starts_with(&self.places.home);
        let start_up = self.start_up();
        let system = SYSTEM.iter().map(Path::new).chain(REAL_SYSTEM.iter().map(PathBuf::as_path));
        let mut runs_code = start_up.iter().map(PathBuf::as_path).chain(system.filter(|_| !in_home));
        self.against_reading(path).or_else(|| {
            runs_code
                .find(|place| overlap(place, path))
                .map(|place| format!("reaches {}, which runs code", place.display()))
        })
    }
}

/// Each place as it is named, where a variable has moved it, and where a link leads from either. If nothing is there, the
/// link's target is in the second list.
fn located(in_home: &[&str], absolute: &[&str], Places { home, env, .. }: &Places) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let mut places: Vec<_> = in_home.iter().chain(absolute).map(|name| home.join(name)).collect();
    for (variable, default) in
        [("XDG_CONFIG_HOME", ".config"), ("XDG_DATA_HOME", ".local/share"), ("CARGO_HOME", ".cargo")]
    {
        let Some(moved) = env.path(variable).map(|moved| paths::resolve(&moved)) else { continue };
        places.extend(in_home.iter().filter_map(|name| Some(moved.join(Path::new(name).strip_prefix(default).ok()?))));
    }
    let targets = places.iter().filter_map(|it| Some(paths::resolve(it)).filter(|end| end.as_os_str() != it));
    let (present, absent): (Vec<_>, _) = targets.partition(|end| paths::exists(end));
    places.extend(present);
    places.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    places.dedup_by(|one, other| one.as_os_str() == other.as_os_str());
    (places, absent)
}
