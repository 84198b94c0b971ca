//! Grants the CLI's own folders. The run gets a private folder if the manifest says what to copy in and out, and
//! otherwise uses the user's folder in place.

use super::{Access, Draft, Purpose};
use crate::folders::{self, Private};
use crate::{Error, Result};
use bridge_base::paths;
use bridge_manifest::{Crossing, Folder, Tier};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

impl Draft<'_> {
    pub(super) fn add_cli_folders(&mut self) -> Result<()> {
        let Some(cli) = self.cli else { return Ok(()) };
        let manifest = &cli.adapter.manifest;
        let places: Vec<_> =
            manifest.folders.iter().map(|(name, it)| (name, it, folders::place(it, &self.policy.places))).collect();
        self.folders = places.iter().map(|(name, _, place)| ((*name).clone(), place.clone())).collect();
        let written = places.iter().flat_map(|(_, folder, place)| folders::writable(folder, place));
        self.untrusted.extend(written.map(|path| paths::resolve(&path)));
        for (name, folder, place) in places.iter().filter(|_| self.confined).collect::<Vec<_>>() {
            match &folder.private {
                _ if self.purpose == Purpose::Unpack && folder.unpacked => {
                    self.add_in_place(folder, place)?;
                    self.grant_cli_folder(Access::Write, place)?;
                }
                Some(crossing) => self.add_private(name, cli.folders.join(name), folder, crossing, place)?,
                None => self.add_in_place(folder, place)?,
            }
        }
        Ok(())
    }

    fn add_in_place(&mut self, folder: &Folder, place: &Path) -> Result<()> {
        let workspace = self.workspace.filter(|_| self.tier == Tier::ReadOnly);
        self.grant_cli_folder(Access::Read, place)?;
        for path in folders::writable(folder, place) {
            if workspace.is_some_and(|it| it.starts_with(paths::resolve(&path))) {
                return Err(Error::FolderHoldsWorkspace(path));
            }
            self.grant_cli_folder(Access::Write, &path)?;
        }
        self.protected.paths.extend(folder.read_only.iter().map(|name| paths::resolve(&place.join(name))));
        folder.command_prefix.iter().for_each(|(name, prefix)| self.protected.add_sign_in(&place.join(name), prefix));
        folder.protected.iter().for_each(|name| self.protected.add(&place.join(name)));
        let real = paths::resolve(place);
        let protected: Vec<_> = folder.protected.iter().map(|name| real.join(name)).collect();
        for link in folders::users_links(&real, &folders::writable(folder, &real), &protected) {
            let target = link.read_link().ok().zip(link.parent()).map(|(target, folder)| folder.join(target));
            target.iter().for_each(|target| self.derive(target, "a link in the CLI's own folder"));
        }
        Ok(())
    }

    fn add_private(
        &mut self,
        name: &str,
        top: PathBuf,
        folder: &Folder,
        crossing: &Crossing,
        place: &Path,
    ) -> Result<()> {
        let home = &self.policy.places.home;

        let (variable, suffix) = match folder.path.strip_prefix("~/").filter(|_| crossing.by_home) {
            Some(below) => ("HOME", below),
            None => {
                (folder.moved_by.as_deref().unwrap_or_default(), folder.moved_suffix.as_deref().unwrap_or_default())
            }
        };
        let ours: PathBuf = top.join(suffix).components().collect();
        // If a run could have made a link on the way to the folder, nothing may be copied in or out.
        let users =
            self.vetted_cli_folder(Access::Write, place)?.ok_or_else(|| Error::FolderThroughLink(place.into()))?;
        let moved = folder.moved_by.as_deref().and_then(|name| self.policy.places.env.path(name));
        if let Some(name) = crossing.keyring_variable.as_ref().filter(|_| cfg!(target_os = "macos")) {
            // With this variable the confined CLI shares the sign-in and the locks of the user's own CLI.
            self.env.set(name, moved.clone().unwrap_or_default());
            for name in crossing.sign_in.iter().chain(&crossing.locks) {
                self.grant(Access::Write, users.join(name).components().collect(), "the CLI's sign-in");
            }
        }
        self.env.set(variable, &top);
        self.folders.insert(name.into(), ours.clone());
        if top != ours {
            self.grant(Access::Read, top.clone(), "around the CLI's private folder");
        }
        self.grant(Access::Write, ours.clone(), "the CLI's private folder, for this run alone");

        let mut config = Vec::new();
        let names =
            crossing.caches.iter().chain(&crossing.config).flat_map(|pattern| folders::matching_in(&users, pattern));
        for name in BTreeSet::from_iter(names) {
            let path = users.join(&name);
            self.loaded_later.push(path.clone());
            let Some(real) = self.readable(&path) else { continue };
            for path in folders::users_links(&real, &[], &[]).into_iter().chain([path]) {
                self.derive(&path, "the CLI's config");
                self.loaded_later.push(path);
            }
            config.push((name, real));
        }
        let unmoved = |path: &String| paths::expand(path.as_ref(), home, home);
        let extracts = crossing.extracts.iter().map(|(name, it)| {
            (name, it.unmoved.as_ref().filter(|_| moved.is_none()).map_or(users.join(name), unmoved))
        });
        let [extracts, sign_ins] =
            [extracts.collect(), Vec::from_iter(crossing.sign_in.iter().map(|name| (name, users.join(name))))].map(
                |files| {
                    self.loaded_later.extend(files.iter().map(|(_, path)| path.clone()));
                    files.into_iter().filter_map(|(name, path)| Some((name.clone(), self.readable(&path)?))).collect()
                },
            );
        // If the user's folder lies in the workspace, all of it is protected, since no file in it is the project's.
        self.loaded_later.extend(self.workspace.filter(|it| users.starts_with(it)).map(|_| users.clone()));
        self.private.push(Private {
            named: if crossing.by_home { home.join(suffix) } else { place.into() },
            depth: Path::new(suffix).components().count(),
            agreed: top.with_extension("agreed"),
            command_prefix: folder.command_prefix.clone(),
            crossing: crossing.clone(),
            given: Vec::new(),
            masked: Default::default(),
            users,
            ours,
            config,
            extracts,
            sign_ins,
        });
        Ok(())
    }

    fn grant_cli_folder(&mut self, access: Access, path: &Path) -> Result<()> {
        self.vetted_cli_folder(access, path)?
            .into_iter()
            .for_each(|real| self.grant(access, real, "the CLI's own folder"));
        Ok(())
    }

    /// Vets the folder's real path, since a variable or a link may have moved it after the manifest was vetted. Returns
    /// None if an agent could have made a link on the way.
    fn vetted_cli_folder(&self, access: Access, path: &Path) -> Result<Option<PathBuf>> {
        let Some(real) = self.trusted(path) else { return Ok(None) };
        let objection = match access {
            Access::Write => self.off_limits.against_writing(&real),
            _ => self.off_limits.against_reading(&real),
        };
        if let Some(objection) = objection {
            return Err(Error::UnfitFolder { folder: real, objection });
        }
        if access == Access::Write && !real.starts_with(&self.policy.places.home) {
            self.policy.ceiling.admin.iter().try_for_each(|policy| policy.check_cli_folder(&real))?;
        }
        Ok(Some(real))
    }
}
