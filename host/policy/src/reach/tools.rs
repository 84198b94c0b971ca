//! Applies the [table of tools](crate::tools) to one run: variables, caches, settings and the project around the workspace.

use super::{Access, Draft, Purpose};
use crate::NetworkMode;
use crate::git::{self, Repository};
use crate::tools::secrets::{self, Format};
use crate::tools::table::{PLACES, TOOLS};
use crate::tools::{self, Cache, Config, Tool};
use bridge_base::{files, paths, text};
use bridge_confine::{Overlay, Source};
use bridge_manifest::Tier;
use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const AROUND: &str = "the project around the workspace";

/// A folder above the workspace. Listing it once is quicker than looking for each tool's names, unless it is large.
struct Above {
    path: PathBuf,
    /// None if it is large or cannot be listed. Each name is then looked for.
    names: Option<Vec<OsString>>,
}

impl Above {
    const MOST_NAMES: usize = 100;

    fn new(path: &Path) -> Self {
        let names = path.read_dir().and_then(|all| all.take(Self::MOST_NAMES).map(|it| Ok(it?.file_name())).collect());
        Self { path: path.into(), names: names.ok().filter(|names: &Vec<_>| names.len() < Self::MOST_NAMES) }
    }

    /// An agent that worked further up may have left a link, so none is followed.
    fn find(&self, name: &str) -> Option<PathBuf> {
        let first = name.split('/').next()?;
        let may_exist = self.names.as_ref().is_none_or(|names| names.iter().any(|it| it == first));
        may_exist.then(|| self.path.join(name)).filter(|path| is_unlinked(path))
    }
}

fn is_unlinked(path: &Path) -> bool {
    paths::exists(path) && paths::resolve(path) == path
}

impl Draft<'_> {
    pub(super) fn pass_tool_settings(&mut self) {
        PLACES.iter().for_each(|(name, _)| self.env.inherit(name));
        for name in TOOLS.iter().flat_map(|tool| tool.pass) {
            let value = self.policy.places.env.text(name).map(|value| secrets::clean_urls(&value));
            value.into_iter().for_each(|value| self.env.set(name, value));
        }
    }

    /// Whether the broker can show the run files of its own.
    fn has_view(&self) -> bool {
        self.purpose != Purpose::Git && bridge_confine::has_gate()
    }

    pub(super) fn add_tools(&mut self) {
        let places = &self.policy.places;
        self.cache = self.root.map(|root| {
            // A run that may not change the workspace must not leave code for one that may, or for another agent.
            let kind = match self.tier {
                _ if self.copy.is_some() => "isolated".into(),
                Tier::ReadOnly => format!("read-only-{}", self.manifest().map_or("", |it| &it.name)),
                _ => "writing".into(),
            };
            places.caches.join(format!("{}-{kind}", &text::sha256(root.as_os_str().as_encoded_bytes())[..16]))
        });
        self.view.home.clone_from(&places.home);
        let cli_folders =
            self.private.iter().flat_map(|folder| [&folder.users, &folder.named]).chain(self.folders.values());
        self.view.closed =
            self.off_limits.start_up().iter().chain(&places.own_files).chain(cli_folders).cloned().collect();
        // What lies beside the workspace is no tool's own.
        let beside = self.root.and_then(Path::parent).filter(|it| it.starts_with(&places.home) && *it != places.home);
        self.view.closed.extend(beside.map(Path::to_owned).into_iter().chain([places.home.join(".ssh")]));

        let configs = git::user_configs(places);
        git::user_lists(&configs, places).iter().for_each(|path| self.derive(path, "git's user config"));
        for path in configs {
            match self.has_view() {
                true => self.give(&path, Format::Git { signs: !self.operator.sockets.is_empty() }, "", None, &[]),
                false => self.derive(&path, "git's user config"),
            }
        }
        let above = self.folders_above();
        let online = self.hosts.mode == NetworkMode::Open || !self.hosts.operator.is_empty();
        for tool in TOOLS.iter().filter(|_| self.purpose != Purpose::Git).collect::<Vec<_>>() {
            let filled = self.has_view() && self.root.is_some() && (online || !tool.moves_only_online);
            if self.root.is_some() {
                tool.configs.iter().for_each(|config| self.add_config(tool, config, filled, &above));
                self.add_caches(tool, filled);
                self.add_project(tool, &above);
            }
            self.add_tool_variables(tool, filled);
        }
    }

    /// The nearest first.
    fn folders_above(&self) -> Vec<Above> {
        let workspace = self.copy.map(|copy| &*copy.original).or(self.workspace);
        workspace
            .iter()
            .flat_map(|it| it.ancestors().skip(1))
            .filter(|it| it.parent().is_some())
            .map(Above::new)
            .collect()
    }

    fn users_cache(&self, cache: &Cache) -> Option<PathBuf> {
        self.moved_caches.get(cache.users).cloned().or_else(|| tools::place(cache.users, &self.policy.places))
    }

    fn cache_folder(&self) -> PathBuf {
        self.cache.clone().unwrap_or_else(|| self.request.tmp.join("cache"))
    }

    /// None if a folder's name would not stay one word of the value.
    fn value(&self, template: &str, tool: &Tool) -> Option<String> {
        let folder = |slot| match slot {
            "tmp" => Some(self.request.tmp.into()),
            "cache" => Some(self.cache_folder()),
            "home" => Some(self.policy.places.home.clone()),
            // Without the view, the tool cannot write at the user's path.
            _ if self.has_view() => self.users_cache(tool.caches.first()?),
            _ => Some(self.cache_folder().join(tool.caches.first()?.own)),
        };
        let mut pieces = template.split('{');
        let first = pieces.next()?.to_owned();
        pieces.try_fold(first, |value, piece| {
            let (slot, rest) = piece.split_once('}')?;
            let fits = |name: &&str| !(name.contains('\n') || template.contains('"') && name.contains('"'));
            Some(value + folder(slot)?.to_str().filter(fits)? + rest)
        })
    }

    fn set_all(&mut self, variables: &[(&str, &str)], tool: &Tool) {
        for (name, template) in variables {
            self.value(template, tool).into_iter().for_each(|value| self.env.suggest(name, value));
        }
    }

    fn add_tool_variables(&mut self, tool: &Tool, filled: bool) {
        let env = &self.policy.places.env;
        for (list, first) in tool.keep_in_list {
            // A final colon stands for the tool's own defaults.
            let folders = String::from_iter([first, list].iter().filter_map(|name| Some(env.text(name)? + ":")));
            (!folders.is_empty()).then(|| self.env.suggest(list, folders));
        }
        self.set_all(tool.set, tool);
        self.set_all(if filled { tool.set_if_filled } else { &[] }, tool);
        self.proxy_options.extend(tool.proxy_options.iter().map(|(name, value)| ((*name).into(), (*value).into())));
    }

    fn add_caches(&mut self, tool: &Tool, filled: bool) {
        for cache in tool.caches {
            let Some(named) = self.users_cache(cache) else { continue };
            let (users, own) = (self.readable(&named), self.cache_folder().join(cache.own));
            if users.is_some() {
                self.derive(&named, "a cache of yours");
            }
            if !filled && tool.moves_only_online && self.has_view() {
                self.need_a_host.push((paths::resolve(&named), tool.name));
            }
            let at = match users {
                _ if !filled => continue,
                Some(users) => users,
                None if cache.in_place && !paths::exists(&named) => paths::resolve(&named),
                None => continue,
            };
            // The operator has let the run write the user's own.
            if !paths::inside_any(&at, &self.paths(Access::Write)) || !cache.in_place {
                let source = Source::Folder { folder: at.clone(), linked: cache.linked };
                self.view.overlays.push(Overlay { at: if cache.in_place { at } else { own.clone() }, own, source });
            }
        }
        let workspace = self.workspace.filter(|_| filled && !tool.in_git.is_empty() && self.copy.is_none());
        let repository = workspace.and_then(|it| Repository::around(it, &self.policy.places.home));
        let commits = self.allow_commits && self.tier > Tier::ReadOnly;
        for (Repository { common_dir, .. }, name) in
            repository.iter().filter(|_| !commits).flat_map(|it| tool.in_git.iter().map(move |name| (it, name)))
        {
            let at = common_dir.join(name);
            if self.off_limits.against_reading(&at).is_none() {
                self.overlay(at.clone(), Source::Folder { folder: at, linked: &[] });
            }
        }
    }

    /// Shows the run something at `at` that ends with it.
    pub(super) fn overlay(&mut self, at: PathBuf, source: Source) {
        if self.view.overlays.iter().all(|known| known.at != at) {
            let name = Path::new(&self.view.overlays.len().to_string()).join(at.file_name().unwrap_or_default());
            self.view.overlays.push(Overlay { at, own: self.request.tmp.join(".given").join(name), source });
        }
    }

    fn add_around(&mut self, path: &Path) {
        let earlier = self.grants.len();
        self.derive(path, AROUND);
        self.around.extend(self.grants[earlier..].iter().map(|grant| grant.path.clone()));
    }

    fn add_project(&mut self, tool: &Tool, above: &[Above]) {
        for path in above.iter().flat_map(|folder| tool.above.iter().filter_map(|name| folder.find(name))) {
            self.add_around(&path);
        }
        let Some(workspace) = self.copy.map(|copy| &*copy.original).or(self.workspace) else { return };
        for project in tool.projects {
            let tops = above
                .iter()
                .filter(|top| top.find(project.manifest).is_some())
                .map(|top| &top.path)
                .filter(|top| self.off_limits.against_reading(top).is_none());
            let Some((top, members)) = { tops }.find_map(|top| Some((top, project.members(top, workspace)?))) else {
                continue;
            };
            self.grant(Access::List, top.clone(), AROUND);
            self.around.push(top.clone());
            let files =
                project.read.iter().chain(project.own_copies).chain([&project.manifest]).map(|name| top.join(name));
            let members = Vec::from_iter(members.into_iter().filter(|member| !member.starts_with(workspace)));
            for member in &members {
                let settings = crate::folders::matching_in(member, ".env*").into_iter().map(|name| member.join(name));
                settings.for_each(|path| self.grant(Access::Hidden, path, "another package's secrets"));
            }
            for path in members.into_iter().chain(files).filter(|path| is_unlinked(path)) {
                self.add_around(&path);
            }
            for path in project.own_copies.iter().map(|name| top.join(name)) {
                if !paths::inside_any(&path, &self.paths(Access::Write)) {
                    self.overlay(path.clone(), Source::Draft(files::unlinked_text(&path).unwrap_or_default().into()));
                }
            }
            self.set_all(project.set, tool);
        }
    }

    fn add_config(&mut self, tool: &Tool, config: &Config, filled: bool, above: &[Above]) {
        if let Some(name) = config.place.strip_prefix("../") {
            let found = above.iter().filter_map(|folder| folder.find(name));
            return found.for_each(|path| self.give(&path, config.format, "", None, &[]));
        }
        let first = config.first.and_then(|it| self.value(it, tool)).unwrap_or_default();
        let moved = config.moved_to.filter(|_| filled).map(|to| self.cache_folder().join(to));
        tools::place(config.place, &self.policy.places)
            .iter()
            .for_each(|it| self.give(it, config.format, &first, moved.clone(), tool.caches));
    }

    /// Gives the run the settings in `path` without their secrets, after the text `first`, and again at `moved`.
    /// They may move one of `caches`.
    fn give(&mut self, path: &Path, format: Format, first: &str, moved: Option<PathBuf>, caches: &[Cache]) {
        let real = (paths::exists(path) && path.is_file()).then(|| self.trusted(path)).flatten();
        if real.is_none() && first.is_empty() {
            return;
        }
        let whole = real.as_ref().and_then(|real| files::typed_text(real).ok()?).unwrap_or_default();
        let in_reach = real
            .as_ref()
            .is_some_and(|it| self.is_granted(it) || self.workspace.is_some_and(|ours| it.starts_with(ours)));
        let (home, named_caches) = (&self.policy.places.home, RefCell::new(Vec::new()));
        let judge = |name: &str, value: &str| {
            let Some((cache, (_, part))) =
                caches.iter().find_map(|it| Some((it, it.moved_by.filter(|(key, _)| *key == name)?)))
            else {
                return secrets::variable_in(value).is_some_and(|name| self.env.is_passed(name)).then_some(true);
            };
            let folder = value.trim().trim_matches('"').replace("${user.home}", "~").replace("${HOME}", "~");
            let folder =
                folder.starts_with(['/', '~']).then(|| paths::expand(folder.as_ref(), home, home).join(part))?;
            named_caches.borrow_mut().push((cache.users, folder.components().collect()));
            Some(cache.in_place)
        };
        let clean = if in_reach { Some(whole.clone()) } else { secrets::without_secrets(&whole, format, &judge) };
        self.moved_caches.extend(named_caches.into_inner());
        let Some(clean) = clean else {
            return self.warnings.push(format!(
                "The run does without {0}, which does not parse and may hold a secret; correct it, or allow it with --allow-read {0}.",
                path.display()
            ));
        };
        if !self.has_view() {
            // The file itself will do if no word of it has to go.
            let words = |text: &str| text.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).count();
            return real
                .iter()
                .filter(|_| words(&clean) == words(&whole))
                .for_each(|real| self.derive(real, "a tool's settings"));
        }
        let named = path.parent().zip(path.file_name()).map(|(folder, name)| paths::resolve(folder).join(name));
        for at in named.filter(|_| !in_reach).into_iter().chain(moved) {
            self.overlay(at, Source::Text([first, &clean].concat().into()));
        }
    }
}
