//! Stacks the layers of settings.

use crate::basis::{Basis, stamp};
use crate::catalog::adapter_in_file;
use crate::file::{ConfigFile, named, read_toml};
use crate::{Catalog, Compat, PolicyFlags, ReviewSettings, Serving, Settings, Sources, ToolSet, Workspaces, admin};
use bridge_adapter::{BUILT_IN_PROTECTED, Trust};
use bridge_base::failure::{Result, invalid};
use bridge_base::{Env, paths};
use bridge_confine::Mode;
use bridge_exec::{Host, Sink};
use bridge_manifest::Tier;
use bridge_policy::credentials::Location;
use bridge_policy::hidden;
use bridge_policy::{AdminPolicy, Ceiling, Grants, Jail, NetworkMode, Places, Policy, StoredGrants, workspace};
use bridge_proxy::{BadUpstream, Upstream};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

const USUAL_REVIEW_FOLDER: &str = ".bridge-ai";

/// All that the operator and the administrators have said, with no layer preferred yet.
struct Layers<'a> {
    flags: PolicyFlags,
    env: &'a Env,
    file: ConfigFile,
    admin: Vec<AdminPolicy>,
    home: PathBuf,
    config_file: PathBuf,
    stored: StoredGrants,
    stamps: Vec<(PathBuf, String)>,
}

impl Settings {
    pub fn load(flags: PolicyFlags, sources: &Sources, env: &Env) -> Result<Self> {
        let mut layers = Layers::new(flags, sources, env)?;
        layers.read_config(sources)?;
        layers.read_policies(sources)?;
        layers.read_grants()?;
        Self::of(layers, sources)
    }

    /// Only what it takes to find runs and stop them, for when [`Self::load`] fails. Nothing may be started with these.
    pub fn load_for_stopping(flags: PolicyFlags, sources: &Sources, env: &Env) -> Result<Self> {
        let PolicyFlags { state, compat, no_namespaces, landlock_abi, .. } = flags;
        let flags = PolicyFlags { state, compat, no_namespaces, landlock_abi, ..PolicyFlags::default() };
        let mut layers = Layers::new(flags, sources, env)?;
        #[derive(serde::Deserialize)]
        struct WhereRunsAre {
            state: Option<PathBuf>,
            compat: Option<Compat>,
        }
        // If a config is not even TOML, the usual place is tried.
        for file in [layers.config_file.clone(), Path::new(admin::SYSTEM_FOLDER).join("config.toml")] {
            if let Ok(Some(WhereRunsAre { state, compat })) = read_toml(&file) {
                (layers.file.state, layers.file.compat) = (layers.file.state.or(state), layers.file.compat.or(compat));
            }
        }
        Self::of(layers, sources)
    }

    fn of(layers: Layers<'_>, sources: &Sources) -> Result<Self> {
        let env = layers.env;
        let catalog = layers.catalog()?;
        let review_folder =
            layers.path(None, &layers.file.review.folder).unwrap_or(layers.home.join(USUAL_REVIEW_FOLDER));
        let (setting, folders) = layers.workspaces();
        let mut host = layers.host(&catalog, &review_folder)?;
        let check = |folder: &PathBuf| workspace::check(folder, setting, &host.policy);
        let named = folders.iter().map(check).collect::<Result<Vec<_>, _>>()?;
        host.policy.places.open_for_writing.extend(named.iter().cloned());
        host.policy.check_grants(&catalog.grants)?;
        check_against_admin(&host.policy)?;

        let from_variable =
            layers.agy_variable("AGY_BRIDGE_MAX_PARALLEL").map(|_| number(env, "AGY_BRIDGE_MAX_PARALLEL", "runs"));
        let (compat, Layers { flags, file, stamps, .. }) = (layers.compat(), layers);
        let basis = Basis {
            flags: flags.clone(),
            sources: sources.clone(),
            stamps,
            trust: catalog.trust.clone(),
            revocation_lists: catalog.trust.revoked.iter().filter(|list| list.exists()).cloned().collect(),
            workspaces: named.clone(),
            configured_agents: catalog.configured.keys().cloned().collect(),
        };
        let max_parallel = flags.max_parallel.or(from_variable.transpose()?.flatten()).or(file.max_parallel);
        Ok(Self {
            host,
            basis,
            catalog,
            workspaces: Workspaces { named, from_flag: !flags.workspace.is_empty() },
            limits: file.limits,
            max_parallel: max_parallel.map_or(3, NonZeroU32::get),
            serving: Serving {
                tools: first_filled([flags.tools, file.tools, vec![ToolSet::Ask, ToolSet::Runs]]),
                compat,
                fallback: file.fallback,
            },
            review: ReviewSettings { folder: paths::resolve(&review_folder), roles: file.review },
            desktop: file.desktop,
        })
    }
}

impl<'a> Layers<'a> {
    fn new(flags: PolicyFlags, sources: &Sources, env: &'a Env) -> Result<Self> {
        let home = paths::resolve(env.home().ok_or_else(|| invalid("The home folder is unknown; set HOME."))?);
        let mut layers = Self {
            flags,
            env,
            home,
            file: ConfigFile::default(),
            admin: Vec::new(),
            config_file: PathBuf::new(),
            stored: StoredGrants::default(),
            stamps: Vec::new(),
        };
        let given = sources.config.as_ref().map(|file| layers.typed(file));
        layers.config_file = given.unwrap_or(layers.xdg("XDG_CONFIG_HOME", ".config").join("config.toml"));
        Ok(layers)
    }

    fn read_config(&mut self, sources: &Sources) -> Result<()> {
        self.stamps.push(stamp(&self.config_file));
        let file = read_toml(&self.config_file)?;
        self.file = if sources.config.is_some() {
            named(file, "--config", &self.config_file)?
        } else {
            file.unwrap_or_default()
        };
        admin::check_syslog(&self.file.audit, &self.config_file)?;
        let system = Path::new(admin::SYSTEM_FOLDER).join("config.toml");
        self.stamps.push(stamp(&system));
        if let Some(merged) = crate::defaults::under(&self.config_file, &system)? {
            self.file = merged;
        }
        Ok(())
    }

    fn read_policies(&mut self, sources: &Sources) -> Result<()> {
        let system = Path::new(admin::SYSTEM_FOLDER).join("policy.toml");
        self.stamps.push(stamp(&system));
        self.admin.extend(admin::load(&system)?);
        if let Some(extra) = sources.policy.as_ref().map(|file| self.typed(file)) {
            self.stamps.push(stamp(&extra));
            self.admin.push(named(admin::load(&extra)?, "--policy", &extra)?);
        }
        Ok(())
    }

    /// They stay in the usual folder whichever config is named, so that one command reaches every server.
    fn read_grants(&mut self) -> Result<()> {
        let file = self.xdg("XDG_CONFIG_HOME", ".config").join("grants.json");
        self.stamps.push(stamp(&file));
        self.stored = StoredGrants::read(&file)?;
        Ok(())
    }

    fn config_folder(&self) -> &Path {
        self.config_file.parent().unwrap_or(&self.config_file)
    }

    fn typed(&self, path: &Path) -> PathBuf {
        paths::expand(path, &self.home, self.env.current_folder())
    }

    fn in_file(&self, path: &Path) -> PathBuf {
        paths::expand(path, &self.home, self.config_folder())
    }

    /// A flag's or a variable's path, or else the file's.
    fn path(&self, typed: Option<PathBuf>, key: &Option<PathBuf>) -> Option<PathBuf> {
        typed.map(|path| self.typed(&path)).or(key.as_ref().map(|path| self.in_file(path)))
    }

    fn xdg(&self, variable: &str, default: &str) -> PathBuf {
        self.env.path(variable).unwrap_or(self.home.join(default)).join("bridge-host")
    }

    fn compat(&self) -> Option<Compat> {
        self.flags.compat.or(self.file.compat)
    }

    /// codex-agy-bridge's variables count only in its mode.
    fn agy_variable(&self, name: &str) -> Option<String> {
        self.env.text(name).filter(|_| self.compat() == Some(Compat::CodexAgyBridge))
    }

    /// Also returns the setting that named them.
    fn workspaces(&self) -> (&'static str, Vec<PathBuf>) {
        match self.flags.workspace.is_empty() {
            false => ("--workspace", self.flags.workspace.iter().map(|path| self.typed(path)).collect()),
            true => ("the config key workspace", self.file.workspace.iter().map(|path| self.in_file(path)).collect()),
        }
    }

    fn catalog(&self) -> Result<Catalog> {
        let Self { flags, file, admin, .. } = self;
        let list = |given: Option<PathBuf>, flag, default| match given {
            Some(given) => named(given.exists().then(|| given.clone()), flag, &given),
            None => Ok(self.config_folder().join(default)),
        };
        let signers = list(self.path(flags.trust.clone(), &file.trust), "--trust", "allowed_signers")?;
        let revoked = list(self.path(flags.revoked.clone(), &file.revoked), "--revoked", "revoked")?;
        let mut grants = Grants::default();
        grants.add(file.grants_in_file(), |path| self.in_file(path));
        grants.add(flags.grants.clone().into(), |path| self.typed(path));
        Ok(Catalog {
            named: first_filled([
                flags.adapter.clone(),
                Vec::from_iter((self.compat() == Some(Compat::CodexAgyBridge)).then(|| "agy".into())),
                file.adapter.iter().map(|name| adapter_in_file(name, &self.home, self.config_folder())).collect(),
            ]),
            tables: file.adapters.clone(),
            configured: file.agents.clone(),
            grants,
            trust: Trust {
                signers,
                revoked: admin.iter().filter_map(|policy| policy.revoked.clone()).chain([revoked]).collect(),
                approvals: admin.iter().map(admin::approval).collect(),
                largest_file: file.limits.adapter_file_bytes,
            },
            folder: self.config_folder().into(),
        })
    }

    fn host(&self, catalog: &Catalog, review_folder: &Path) -> Result<Host> {
        let Self { flags, env, file, admin, home, .. } = self;
        let usual_state = self.xdg("XDG_STATE_HOME", ".local/state");
        let state = flags.state.clone().or(self.agy_variable("AGY_BRIDGE_STATE_DIR").map(PathBuf::from));
        let state = self.path(state, &file.state).unwrap_or(usual_state.clone());
        let cache = self.xdg("XDG_CACHE_HOME", ".cache");
        let log_dir =
            self.path(flags.log_dir.clone().or(env.text("MCP_BRIDGE_LOG_DIR").map(PathBuf::from)), &file.log_dir);
        let log_dir = admin.iter().find_map(|policy| policy.log_dir.clone()).or(log_dir).unwrap_or(state.join("logs"));

        let mut own = vec![state.clone(), usual_state, cache.clone(), log_dir.clone()];
        own.extend([self.xdg("XDG_CONFIG_HOME", ".config"), self.config_file.clone(), catalog.trust.signers.clone()]);
        own.extend(catalog.trust.revoked.iter().cloned().chain([bridge_exec::tmp::short_root()]));
        own.extend(Some(self.stored.file.clone()).filter(|file| file.is_symlink()));
        own.extend([admin::SYSTEM_FOLDER.into(), home.join(USUAL_REVIEW_FOLDER), review_folder.into()]);
        own.extend(admin.iter().flat_map(|policy| policy.signers.iter().chain([&policy.file])).cloned());

        let adapters_own = env
            .variables()
            .filter(|(name, value)| name.to_string_lossy().ends_with("_BRIDGE_CWD") && !value.is_empty());
        let in_tables = file.adapters.values().flat_map(|table| table.workspace.iter().chain(&table.allow_write));
        let written =
            adapters_own.map(|(_, value)| self.typed(value.as_ref())).chain(in_tables.map(|path| self.in_file(path)));
        let places = Places {
            env: (*env).clone(),
            home: home.clone(),
            caches: paths::resolve(&cache).join("workspaces"),
            private_in_etc: None,
            own_files: own.iter().flat_map(|path| paths::Trail::of(path).all()).collect(),
            open_for_writing: catalog
                .grants
                .write
                .iter()
                .chain(self.stored.workspaces.values().flat_map(|it| &it.grants.write))
                .cloned()
                .chain(written)
                .collect(),
            path: file.path.iter().map(|path| self.in_file(path)).collect(),
        };
        let ceiling = Ceiling { max_tier: flags.max_tier.or(file.max_tier).unwrap_or_default(), admin: admin.clone() };
        let upstream = self.upstream()?;
        let policy = Policy { places, ceiling, jail: self.jail(upstream.as_ref()), stored: self.stored.clone() };
        let (state, cache) = (paths::resolve(&state), paths::resolve(&cache));
        Ok(Host { policy, upstream, state, cache, log_dir, syslog: self.syslog() })
    }

    /// The operator's socket is served beside the administrators'.
    fn syslog(&self) -> Vec<Sink> {
        let required = self.admin.iter().filter_map(|it| Some((it.audit.syslog.clone()?, Some(it.file.clone()))));
        let mut sinks = Vec::<Sink>::new();
        for (socket, required_by) in required.chain(self.path(None, &self.file.audit.syslog).map(|it| (it, None))) {
            if sinks.iter().all(|known| paths::resolve(&known.socket) != paths::resolve(&socket)) {
                sinks.push(Sink { socket, required_by });
            }
        }
        sinks
    }

    fn jail(&self, upstream: Option<&Upstream>) -> Jail {
        let Self { flags, file, admin, .. } = self;
        let configured = file.agents.values().flat_map(|entry| entry.workspace_protected.iter().cloned());
        Jail {
            mode: Mode {
                no_namespaces: flags.no_namespaces || file.no_namespaces,
                landlock_abi: flags.landlock_abi.or(file.landlock_abi),
                min_landlock_abi: admin.iter().filter_map(|policy| policy.min_landlock_abi).max(),
                required: admin.iter().flat_map(|policy| policy.required_layers.clone()).collect(),
            },
            network: flags.network.or(file.network).unwrap_or_default(),
            credentials: flags.credentials.or(file.credentials).unwrap_or_default(),
            deny_read: [file.deny_read.clone(), flags.deny_read.clone()].concat(),
            allow_commits: flags.allow_commits || file.allow_commits,
            allow_unconfined: flags.allow_unconfined || file.allow_unconfined,
            upstream_variables: upstream.map(Upstream::variables).unwrap_or_default(),
            workspace_protected: BUILT_IN_PROTECTED.iter().map(|name| (*name).into()).chain(configured).collect(),
            unreadable: Vec::new(),
            limits: file.limits.for_runs(),
        }
    }

    /// The parent's proxy variables count only with `BRIDGE_BYPASS_PROXY=false`.
    fn upstream(&self) -> Result<Option<Upstream>, BadUpstream> {
        let Self { flags, env, file, admin, .. } = self;
        if let Some((url, policy)) = admin.iter().find_map(|policy| policy.proxy.as_ref().zip(Some(policy))) {
            return Upstream::single(url, policy.no_proxy.clone()).map(Some);
        }
        let bypass = env.text("BRIDGE_BYPASS_PROXY").map(|value| !value.trim().eq_ignore_ascii_case("false"));
        let inherited = if bypass.or(file.bypass_proxy) == Some(false) { Upstream::inherited(env)? } else { None };
        match (&flags.proxy, inherited, &file.proxy) {
            (Some(url), ..) | (None, None, Some(url)) => {
                Upstream::single(url, Upstream::inherited_exceptions(env).or(file.no_proxy.clone())).map(Some)
            }
            (None, inherited, _) => Ok(inherited),
        }
    }
}

fn check_against_admin(Policy { ceiling, jail, .. }: &Policy) -> Result<()> {
    for policy in &ceiling.admin {
        let binds_the_network = policy.hosts.is_some() || policy.proxy.is_some();
        policy.insist(jail.network != NetworkMode::Open || !binds_the_network, "--network open")?;
        policy.insist(!jail.allow_unconfined || policy.ceiling() == Tier::FullAccess, "--allow-unconfined")?;
        let may_be_inside = policy.credentials != Some(Location::Outside);
        policy.insist(jail.credentials == Location::Outside || may_be_inside, "--credentials inside")?;
    }
    let mut patterns = ceiling.admin.iter().flat_map(|policy| &policy.deny_read).chain(&jail.deny_read);
    Ok(patterns.try_for_each(|pattern| hidden::check_pattern(pattern))?)
}

fn first_filled<T, const N: usize>(lists: [Vec<T>; N]) -> Vec<T> {
    lists.into_iter().find(|list| !list.is_empty()).unwrap_or_default()
}

pub(crate) fn number<T: std::str::FromStr>(env: &Env, name: &str, unit: &str) -> Result<Option<T>> {
    let wrong = |text: &str| invalid(format!("{name} is `{text}`; set it to a positive whole number of {unit}."));
    env.text(name).map(|text| text.trim().parse().map_err(|_| wrong(&text))).transpose()
}
