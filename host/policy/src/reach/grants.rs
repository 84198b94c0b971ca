//! Gathers a confined run's file grants.

use super::{Access, Draft, Grant, PrivateCopy, Subject};
use crate::git::Repository;
use crate::off_limits::{REAL_SYSTEM, SYSTEM};
use crate::program;
use crate::tools::installs;
use crate::{Error, PrivateInEtc, Result};
use bridge_base::paths::{self, Trail};
use bridge_manifest::Tier;
use bridge_manifest::variables::certificates;
use std::path::{Path, PathBuf};

impl Draft<'_> {
    pub(super) fn add_workspace(&mut self) -> Result<()> {
        let Some(workspace) = self.workspace else { return Ok(()) };
        let home = &self.policy.places.home;
        let writes = self.tier > Tier::ReadOnly;
        self.grant(if writes { Access::Write } else { Access::Read }, workspace.into(), "the workspace");
        if let Subject::Git { git_dir, .. } = self.request.subject {
            self.grant(Access::Write, git_dir.into(), "the host's own git folder");
        }
        if let Some(PrivateCopy { original, also_read, .. }) = self.copy {
            let holds_cli = self.request.program.files.iter().any(|file| file.starts_with(original));
            for path in also_read.iter().chain(holds_cli.then_some(original)) {
                self.grant(Access::Read, path.clone(), "what the private copy builds on");
            }
        }
        let commits = self.allow_commits && self.copy.is_none();
        if writes {
            let own = self.manifest().into_iter().flat_map(|manifest| &manifest.workspace_protected);
            let names = Vec::from_iter(self.policy.jail.workspace_protected.iter().chain(own).cloned());
            self.protected.add_workspace(workspace, &names, &self.policy.places)?;
            self.protected.allow_commits = commits;
            if !commits {
                // Otherwise each `git status` would try to refresh the index, and be listed as refused.
                self.env.set("GIT_OPTIONAL_LOCKS", "0");
            }
        }
        let workspace = self.copy.map_or(workspace, |copy| &copy.original);
        let Some(Repository { root, git_dir, common_dir }) = Repository::around(workspace, home) else { return Ok(()) };
        let access = if writes && commits { Access::Write } else { Access::Read };
        for folder in [common_dir, git_dir].into_iter().filter(|folder| !folder.starts_with(workspace)) {
            if self.off_limits.against_reading(&folder).is_none() {
                self.grant(access, folder, "the workspace's git data");
            }
        }
        if root.join(".git").is_file() {
            self.derive(&root.join(".git"), "the workspace's git data");
        }
        for folder in workspace.ancestors().skip(1).take_while(|folder| folder.starts_with(&root)) {
            for name in
                [".gitignore", ".gitattributes", ".gitmodules"].into_iter().filter(|it| !folder.join(it).is_symlink())
            {
                self.derive(&folder.join(name), "git's rules above the workspace");
            }
        }
        if root != workspace && self.off_limits.against_reading(&root).is_none() {
            self.grant(Access::List, root, "the repository around the workspace");
        }
        Ok(())
    }

    pub(super) fn add_operator_grants(&mut self) -> Result<()> {
        self.policy.check_grants(&self.operator)?;
        for (access, flag, path) in self.operator.clone().paths() {
            let real = self.trusted(path).ok_or_else(|| Error::GrantThroughLink { flag, path: path.clone() })?;
            let read_only = self.tier == Tier::ReadOnly && self.workspace.is_some_and(|it| paths::overlap(it, &real));
            if access == Access::Write && self.copy.is_some_and(|copy| real.starts_with(&copy.original)) {
                continue;
            }
            self.grant(if access == Access::Write && read_only { Access::Read } else { access }, real, flag);
        }
        Ok(())
    }

    pub(super) fn add_system(&mut self) {
        for path in SYSTEM.iter().map(Path::new).filter(|path| paths::exists(path)) {
            self.grant(Access::Read, paths::resolve(path), "the system");
        }
        let named = certificates().filter_map(|name| self.policy.places.env.get(name));
        // `SSL_CERT_DIR` is a list.
        for path in
            named.flat_map(|value| std::env::split_paths(value).chain([value.into()])).filter(|path| path.is_absolute())
        {
            self.derive(&path, "certificates");
        }
    }

    pub(super) fn add_programs(&mut self) {
        let home = &self.policy.places.home;
        let installed = self.request.program.files.iter().filter(|file| self.trusted(file).is_some());
        let mut found: Vec<_> = installed
            .flat_map(|file| installs::around_file(file, home))
            .map(|path| (path, "the CLI's installation"))
            .collect();
        // An entry inside the workspace is there on the operator's word, wherever it leads.
        found.extend(self.request.program.files.first().map(|entry| (paths::resolve(entry), "the CLI's installation")));
        for folder in program::search_path(&self.policy.places).iter().filter_map(|folder| self.trusted(folder)) {
            found.extend(installs::around_folder(&folder, home).into_iter().map(|path| (path, "PATH")));
            let mut installs_seen = std::collections::HashSet::new();
            let linked = installs::links_in(&folder).into_iter().filter_map(|link| self.trusted(&link));
            for real in linked.filter(|real| !paths::inside_any(real, &REAL_SYSTEM) && program::is_executable(real)) {
                let is_new = installs_seen.insert(real.parent().map(Path::to_owned));
                let around = if is_new { installs::around_linked(&real, home) } else { vec![real] };
                found.extend(around.into_iter().map(|path| (path, "a link on PATH")));
            }
        }
        let usual = crate::tools::table::TOOLS.iter().flat_map(|tool| tool.read);
        found.extend(
            usual.flat_map(|it| crate::tools::to_read(it, &self.policy.places)).map(|path| (path, "a toolchain")),
        );
        for (path, why) in found {
            self.derive(&path, why);
            // conda lists this folder, and passes over the scripts that it cannot read.
            let scripts = path.parent().filter(|it| it.ends_with("activate.d")).and_then(|it| self.trusted(it));
            if let Some(folder) = scripts.filter(|it| it.ends_with("etc/conda/activate.d")) {
                self.grant(Access::List, folder, why);
            }
            if path.ends_with("pyvenv.cfg") && !paths::inside_any(&path, &self.untrusted) {
                for path in installs::base_python(&path).iter().flat_map(|bin| installs::around_folder(bin, home)) {
                    self.derive(&path, why);
                }
            }
        }
    }

    /// Takes secrets out of wide read grants, and settles what is protected in the writable ones.
    pub(super) fn add_exceptions(&mut self) -> Result<()> {
        let (readable, writable) = (self.paths(Access::Read), self.paths(Access::Write));
        let own = self.policy.places.own_files.iter().map(|path| (path.clone(), "bridge-host's own"));
        let secrets = self.off_limits.secrets.iter().chain(&self.off_limits.secrets_to_come);
        let secrets = secrets.map(|path| (path.clone(), "a secret store"));
        let mut exceptions: Vec<_> = own.chain(secrets).collect();
        let in_etc = self
            .policy
            .places
            .private_in_etc
            .as_ref()
            .map_or_else(|| PrivateInEtc::find().paths, |found| found.paths.clone());
        exceptions.extend(in_etc.into_iter().map(|path| (path, "readable by root alone")));
        exceptions.extend(self.policy.jail.unreadable.iter().map(|path| (path.clone(), "the review's own folder")));
        if let Some(PrivateCopy { original, original_at, .. }) = self.copy {
            self.protected.paths.insert(original.clone());
            let in_reach = original_at.is_none() && !readable.contains(original);
            exceptions.extend(in_reach.then(|| (original.clone(), "the workspace that was copied")));
        }
        exceptions.push((self.policy.places.home.clone(), "the home folder"));
        for (path, why) in exceptions {
            // A grant to write has no exceptions.
            let inside = readable.iter().any(|root| paths::inside(&path, root) && path != *root)
                && !paths::inside_any(&path, &writable);
            // What is ours can be made readable again, whatever its mode is now.
            let reachable = |found: std::fs::Metadata| {
                let ours = std::os::unix::fs::MetadataExt::uid(&found) == rustix::process::geteuid().as_raw();
                !found.is_symlink() && (ours || rustix::fs::access(&path, rustix::fs::Access::READ_OK).is_ok())
            };
            let could_appear = |error: std::io::Error| match error.kind() {
                // The user may sign in somewhere during the run, and the host makes its folders when it first needs them.
                std::io::ErrorKind::NotFound => !paths::inside_any(&path, &REAL_SYSTEM),
                std::io::ErrorKind::PermissionDenied => path.starts_with(&self.policy.places.home),
                _ => false,
            };
            if inside && path.symlink_metadata().map_or_else(could_appear, reachable) {
                self.grant(Access::Hidden, path, why);
            }
        }
        let at_risk = |path: &&PathBuf| {
            Trail::of(path).all().iter().any(|it| writable.iter().any(|root| paths::overlap(it, root)))
        };
        let elsewhere = writable.iter().any(|root| self.cli.is_none_or(|cli| !root.starts_with(cli.folders)));
        self.loaded_later.iter().filter(|_| elsewhere).filter(at_risk).for_each(|path| self.protected.add(path));
        self.protected.add_own_binary();
        self.protected = std::mem::take(&mut self.protected).within(&writable)?;
        Ok(())
    }

    /// Where a path leads, unless it goes through a link that an agent could have made.
    pub(super) fn trusted(&self, path: &Path) -> Option<PathBuf> {
        let Trail { links, end, .. } = Trail::of(path);
        (!links.iter().any(|link| paths::inside_any(link, &self.untrusted))).then_some(end)
    }

    /// Where a path that nobody named leads, if it exists and passes the refusal list.
    pub(super) fn readable(&self, path: &Path) -> Option<PathBuf> {
        paths::exists(path)
            .then(|| self.trusted(path))
            .flatten()
            .filter(|real| self.off_limits.against_reading(real).is_none())
    }

    /// Grants reading of such a path, if that is needed.
    pub(super) fn derive(&mut self, path: &Path, why: &'static str) {
        let Some(real) = self.readable(path) else { return };
        let covers =
            |grant: &Grant| matches!(grant.access, Access::Read | Access::Write) && paths::inside(&real, &grant.path);
        let in_home = paths::inside(&real, &self.policy.places.home);
        let covered =
            self.grants.iter().any(|it| covers(it) && (!in_home || it.path.starts_with(&self.policy.places.home)));
        if !covered {
            self.grant(Access::Read, real, why);
        }
    }
}
