//! The operator's settings: flags, over variables, over the config file, all under the
//! administrator's policy. None is read from the workspace.

mod admin;
mod desktop;
mod limits;
mod options;
mod per_adapter;

pub use admin::AdminPolicy;
pub use desktop::{Backend, DesktopOptions};
pub use limits::Limits;
pub use options::{AdapterOptions, AgentOptions, Compat, Grants, Options, ReviewOptions, ToolSet};
pub use per_adapter::AdapterSettings;

use crate::failure::{Result, invalid};
use crate::policy::{NetworkMode, Tier, paths, workspace};
use crate::proxy::Upstream;
use crate::text;
use bridge_confine::Mode;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

const FORMAT: i64 = 1;

/// The flags that say where the other settings come from.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Sources {
    /// The config file [default: $XDG_CONFIG_HOME/bridge-host/config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Apply an administrator's policy on top of /etc/bridge-host/policy.toml
    #[arg(long, global = true, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub home: PathBuf,
    pub current_folder: PathBuf,
    pub config_folder: PathBuf,
    pub state: PathBuf,
    pub cache: PathBuf,
    pub log_dir: PathBuf,
    pub trust: PathBuf,
    pub revoked: PathBuf,
    /// Every file and folder that decides what the host does, or records what it did.
    pub own_files: Vec<PathBuf>,
    /// Holds `opinions` and `sessions`.
    pub review_folder: PathBuf,
    /// Hidden from read-only runs even inside their workspace.
    pub unreadable: Vec<PathBuf>,
    /// The `workspace_protected` of the adapter files in use.
    pub also_protected: BTreeSet<String>,

    pub adapter: Vec<String>,
    pub adapters: BTreeMap<String, AdapterOptions>,
    pub agents: BTreeMap<String, AgentOptions>,
    /// Those that the operator named. With none, the current folder serves.
    pub workspaces: Vec<PathBuf>,
    /// They came from `--workspace`, not from the file.
    pub workspace_flag: bool,
    pub max_tier: Tier,
    pub network: NetworkMode,
    pub upstream: Option<Upstream>,
    pub grants: Grants,
    pub allow_commits: bool,
    pub allow_unconfined: bool,
    pub mode: Mode,
    pub max_parallel: u32,
    pub tools: Vec<ToolSet>,
    pub compat: Option<Compat>,
    pub limits: Limits,
    /// Folders searched for programs besides PATH, for clients that start us with a bare one.
    pub path: Vec<PathBuf>,
    pub review: ReviewOptions,
    pub desktop: DesktopOptions,
    pub admin: Vec<AdminPolicy>,
}

impl Settings {
    pub fn load(flags: Options, sources: &Sources) -> Result<Self> {
        let home = env::home_dir().filter(|home| home.is_absolute());
        let home = paths::resolve(&home.ok_or_else(|| invalid("The home folder is unknown; set HOME."))?);
        let current_folder = env::current_dir().unwrap_or_else(|_| "/".into());
        let typed = |path: &PathBuf| paths::expand(path, &home, &current_folder);
        let xdg = |name, default| paths::moved(name).unwrap_or(home.join(default)).join("bridge-host");

        let default_folder = xdg("XDG_CONFIG_HOME", ".config");
        let config_file = sources.config.as_ref().map_or(default_folder.join("config.toml"), typed);
        let config_folder = config_file.parent().unwrap_or(&config_file).to_owned();
        let file: Option<Options> = read_toml(&config_file)?;
        let file =
            if sources.config.is_some() { named(file, "--config", &config_file)? } else { file.unwrap_or_default() };
        let in_file = |path: &PathBuf| paths::expand(path, &home, &config_folder);
        let path =
            |flag: &Option<PathBuf>, key: &Option<PathBuf>| flag.as_ref().map(typed).or(key.as_ref().map(in_file));

        let mut admin = Vec::from_iter(AdminPolicy::load(&Path::new(admin::SYSTEM_FOLDER).join("policy.toml"))?);
        if let Some(extra) = sources.policy.as_ref().map(typed) {
            admin.push(named(AdminPolicy::load(&extra)?, "--policy", &extra)?);
        }

        let compat = flags.compat.or(file.compat);
        let for_agy = |name| variable(name).filter(|_| compat == Some(Compat::CodexAgyBridge));
        let default_state = xdg("XDG_STATE_HOME", ".local/state");
        let state_flag = flags.state.clone().or(for_agy("AGY_BRIDGE_STATE_DIR").map(PathBuf::from));
        let state = path(&state_flag, &file.state).unwrap_or(default_state.clone());
        let max_parallel =
            for_agy("AGY_BRIDGE_MAX_PARALLEL").map_or(Ok(None), |_| number("AGY_BRIDGE_MAX_PARALLEL", "runs"))?;
        let cache = xdg("XDG_CACHE_HOME", ".cache");
        let log_flag = flags.log_dir.clone().or(variable("MCP_BRIDGE_LOG_DIR").map(PathBuf::from));
        let log_dir = admin.iter().find_map(|policy| policy.log_dir.clone()).or(path(&log_flag, &file.log_dir));
        let log_dir = log_dir.unwrap_or(state.join("logs"));
        let [trust, revoked] = [
            (path(&flags.trust, &file.trust), "--trust", "allowed_signers"),
            (path(&flags.revoked, &file.revoked), "--revoked", "revoked"),
        ]
        .map(|(given, flag, default)| match given {
            Some(given) => named(given.exists().then(|| given.clone()), flag, &given),
            None => Ok(config_folder.join(default)),
        });
        let (trust, revoked) = (trust?, revoked?);
        let system_folder = PathBuf::from(admin::SYSTEM_FOLDER);
        let own_files =
            [&state, &default_state, &cache, &log_dir, &default_folder, &config_file, &trust, &revoked, &system_folder];
        let usual_reviews = home.join(".bridge-ai");
        let review_folder = file.review.folder.as_ref().map_or(usual_reviews.clone(), in_file);
        let own_files = own_files.into_iter().chain([&usual_reviews, &review_folder]);
        let admin_files = admin.iter().flat_map(|it| it.signers.iter().chain(&it.revoked).chain([&it.file]));
        let own_files = own_files.chain(admin_files).flat_map(|path| paths::Trail::of(path).all()).collect();

        let mut grants = Grants::default();
        grants.add(file.grants_in_file(), in_file);
        grants.add(flags.grants, typed);
        let (workspace_source, workspaces): (_, Vec<_>) = match flags.workspace.is_empty() {
            false => ("--workspace", flags.workspace.iter().map(typed).collect()),
            true => ("the config key workspace", file.workspace.iter().map(in_file).collect()),
        };

        let mut settings = Self {
            adapter: first_filled([
                flags.adapter,
                Vec::from_iter((compat == Some(Compat::CodexAgyBridge)).then(|| "agy".into())),
                file.adapter.iter().map(|name| adapter_in_file(name, &home, &config_folder)).collect(),
            ]),
            workspaces: Vec::new(),
            workspace_flag: !flags.workspace.is_empty(),
            max_tier: flags.max_tier.or(file.max_tier).unwrap_or_default(),
            network: flags.network.or(file.network).unwrap_or_default(),
            upstream: upstream(flags.proxy, &file, &admin)?,
            allow_commits: flags.allow_commits || file.allow_commits,
            allow_unconfined: flags.allow_unconfined || file.allow_unconfined,
            mode: Mode {
                no_namespaces: flags.no_namespaces || file.no_namespaces,
                landlock_abi: flags.landlock_abi.or(file.landlock_abi),
                min_landlock_abi: admin.iter().filter_map(|policy| policy.min_landlock_abi).max(),
                required: admin.iter().flat_map(|policy| policy.required_layers.clone()).collect(),
            },
            max_parallel: flags.max_parallel.or(max_parallel).or(file.max_parallel).map_or(3, NonZeroU32::get),
            tools: first_filled([flags.tools, file.tools, vec![ToolSet::Ask, ToolSet::Runs]]),
            path: file.path.iter().map(in_file).collect(),
            review: file.review,
            desktop: file.desktop,
            adapters: file.adapters,
            agents: file.agents,
            limits: file.limits,
            compat,
            home,
            current_folder,
            config_folder,
            state: paths::resolve(&state),
            cache: paths::resolve(&cache),
            log_dir,
            trust,
            revoked,
            own_files,
            review_folder: paths::resolve(&review_folder),
            unreadable: Vec::new(),
            also_protected: BTreeSet::new(),
            grants,
            admin,
        };
        settings.workspaces = workspaces
            .iter()
            .map(|folder| workspace::check(folder, workspace_source, &settings))
            .collect::<Result<_>>()?;
        settings.check_grants(&settings.grants)?;
        for policy in &settings.admin {
            let binds_the_network = policy.hosts.is_some() || policy.proxy.is_some();
            policy.insist(settings.network != NetworkMode::Open || !binds_the_network, "--network open")?;
            policy.insist(!settings.allow_unconfined || policy.ceiling() == Tier::FullAccess, "--allow-unconfined")?;
        }
        Ok(settings)
    }

    pub fn check_grants(&self, grants: &Grants) -> Result<()> {
        self.admin.iter().try_for_each(|policy| policy.check_grants(grants))?;
        crate::policy::vet_grants(grants, self)
    }

    pub fn adapter_in_file(&self, name: &str) -> String {
        adapter_in_file(name, &self.home, &self.config_folder)
    }

    /// A table may belong to an adapter file that another server loads, so only a likely slip is an error.
    pub fn check_adapter_tables(&self, loaded: &[&str]) -> Result<()> {
        let known = || crate::adapter::BUILT_IN.iter().map(|(name, _)| *name).chain(loaded.iter().copied());
        for table in self.adapters.keys().filter(|table| known().all(|name| name != *table)) {
            match known().find(|name| strsim::osa_distance(name, &table.to_lowercase()) <= 1) {
                Some(meant) => {
                    return Err(invalid(format!(
                        "The config's [adapters.{table}] names no adapter; did you mean {meant}?"
                    )));
                }
                None => {
                    tracing::warn!("the config's [adapters.{table}] is unused, since no adapter of that name is loaded")
                }
            }
        }
        Ok(())
    }

    pub fn ceiling(&self) -> Tier {
        self.admin.iter().map(AdminPolicy::ceiling).fold(self.max_tier, Tier::min)
    }

    pub fn ignores_proxy(&self) -> bool {
        self.upstream.is_none() && ["HTTPS_PROXY", "https_proxy"].iter().any(|name| variable(name).is_some())
    }

    pub fn audit_prompts(&self) -> bool {
        self.admin.iter().all(|policy| policy.audit_prompts != Some(false))
    }
}

/// The parent's proxy variables count only with `BRIDGE_BYPASS_PROXY=false`.
fn upstream(flag: Option<String>, file: &Options, admin: &[AdminPolicy]) -> Result<Option<Upstream>> {
    if let Some((url, policy)) = admin.iter().find_map(|policy| policy.proxy.as_ref().zip(Some(policy))) {
        return Upstream::single(url, policy.no_proxy.clone()).map(Some);
    }
    let bypass = variable("BRIDGE_BYPASS_PROXY").map(|value| !value.trim().eq_ignore_ascii_case("false"));
    let inherited = if bypass.or(file.bypass_proxy) == Some(false) { Upstream::inherited()? } else { None };
    match (flag, inherited, &file.proxy) {
        (Some(ref url), ..) | (None, None, &Some(ref url)) => {
            Upstream::single(url, Upstream::inherited_exceptions().or(file.no_proxy.clone())).map(Some)
        }
        (None, inherited, _) => Ok(inherited),
    }
}

/// An adapter as the config file names it: a built-in, or a path from that file's folder.
fn adapter_in_file(name: &str, home: &Path, config_folder: &Path) -> String {
    match name.contains(['/', '.']) {
        true => paths::expand(name.as_ref(), home, config_folder).display().to_string(),
        false => name.into(),
    }
}

fn first_filled<T, const N: usize>(lists: [Vec<T>; N]) -> Vec<T> {
    lists.into_iter().find(|list| !list.is_empty()).unwrap_or_default()
}

/// A default file may be missing. One that was named may not.
fn named<T>(found: Option<T>, flag: &str, file: &Path) -> Result<T> {
    found.ok_or_else(|| invalid(format!("The file {} does not exist; create it or correct {flag}.", file.display())))
}

/// A variable that is set to nothing counts as unset.
pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

pub fn number<T: std::str::FromStr>(name: &str, unit: &str) -> Result<Option<T>> {
    let wrong = |text: &str| invalid(format!("{name} is `{text}`; set it to a positive whole number of {unit}."));
    variable(name).map(|text| text.trim().parse().map_err(|_| wrong(&text))).transpose()
}

fn read_toml<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let wrong = |problem: String| invalid(format!("Cannot use {}: {problem}.", file.display()));
    let Some(text) = crate::files::typed_text(file).map_err(wrong)? else { return Ok(None) };
    // A newer file may have keys that we would otherwise complain of first.
    let version = toml::from_str::<toml::Table>(&text).ok().and_then(|table| table.get("version")?.as_integer());
    if let Some(other) = version.filter(|version| *version != FORMAT) {
        return Err(wrong(format!(
            "it has version {other} and this bridge-host reads {FORMAT}, so upgrade bridge-host"
        )));
    }
    text::from_toml(&text).map(Some).map_err(wrong)
}
