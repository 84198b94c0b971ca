//! The reach that the operator adds to a manifest's.

use crate::{Access, Error, Policy, Result};
use bridge_base::paths;
use bridge_manifest::hosts::HostPattern;
use bridge_manifest::variables;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    pub hosts: Vec<HostPattern>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
    pub env: Vec<String>,
}

impl Grants {
    /// Each granted path, with the flag that stands for its kind.
    pub fn paths(&self) -> impl Iterator<Item = (Access, &'static str, &PathBuf)> {
        let kinds = [
            (Access::Read, "--allow-read", &self.read),
            (Access::Write, "--allow-write", &self.write),
            (Access::Socket, "--allow-socket", &self.sockets),
        ];
        kinds.into_iter().flat_map(|(access, flag, paths)| paths.iter().map(move |path| (access, flag, path)))
    }

    /// Each grant by itself.
    pub fn each(&self) -> Vec<Self> {
        let none = Self::default;
        let hosts = self.hosts.iter().map(|it| Self { hosts: vec![it.clone()], ..none() });
        let read = self.read.iter().map(|it| Self { read: vec![it.clone()], ..none() });
        let write = self.write.iter().map(|it| Self { write: vec![it.clone()], ..none() });
        let sockets = self.sockets.iter().map(|it| Self { sockets: vec![it.clone()], ..none() });
        let env = self.env.iter().map(|it| Self { env: vec![it.clone()], ..none() });
        hosts.chain(read).chain(write).chain(sockets).chain(env).collect()
    }

    /// The words after `bridge-host allow` that stand for these grants.
    pub fn words(&self) -> Vec<String> {
        let hosts = self.hosts.iter().map(|host| ("--host".into(), host.to_string()));
        let paths = self.paths().map(|(_, flag, path)| (flag.replace("allow-", ""), path.display().to_string()));
        let env = self.env.iter().map(|name| ("--env".into(), name.clone()));
        hosts.chain(paths).chain(env).flat_map(|(flag, value)| [flag, value]).collect()
    }

    /// Adds those of `more` that are not here yet.
    pub fn add_new(&mut self, more: &Self) {
        for grant in more.each() {
            if !self.each().contains(&grant) {
                self.add(grant, PathBuf::clone);
            }
        }
    }

    /// Adds `more`, whose paths `resolve` makes absolute.
    pub fn add(&mut self, more: Self, resolve: impl Fn(&PathBuf) -> PathBuf) {
        self.hosts.extend(more.hosts);
        self.read.extend(more.read.iter().map(&resolve));
        self.write.extend(more.write.iter().map(&resolve));
        self.sockets.extend(more.sockets.iter().map(&resolve));
        self.env.extend(more.env);
    }
}

impl Policy {
    /// The operator may open almost anything, but not what would let an agent rewrite its own jail.
    pub fn check_grants(&self, grants: &Grants) -> Result<()> {
        self.ceiling.admin.iter().try_for_each(|policy| policy.check_grants(grants))?;
        for (access, flag, path) in grants.paths().filter(|(access, ..)| *access != Access::Socket) {
            let real = paths::resolve(path);
            if !real.exists() {
                return Err(Error::GrantMissing { flag, path: path.clone() });
            }
            // A wider read grant is fine: our own files are hidden inside it.
            let clash = |own: &&PathBuf| real.starts_with(own) || access == Access::Write && own.starts_with(&real);
            if let Some(own) = self.places.own_files.iter().find(clash) {
                return Err(Error::GrantReachesHost { flag, path: path.clone(), own: own.clone() });
            }
        }
        if let Some(folder) = grants.sockets.iter().find(|path| path.is_dir()) {
            return Err(Error::SocketIsFolder(folder.clone()));
        }
        for path in &grants.sockets {
            // The dispatcher's socket is there, and it starts whatever it is handed.
            if let Some(own) = self.places.own_files.iter().find(|own| paths::resolve(path).starts_with(own)) {
                return Err(Error::GrantReachesHost { flag: "--allow-socket", path: path.clone(), own: own.clone() });
            }
        }
        match grants.env.iter().find(|name| !variables::is_name(name)) {
            // What follows `=` may be a secret.
            Some(wrong) => Err(Error::NotAVariable(wrong.split('=').next().unwrap_or_default().into())),
            None => Ok(()),
        }
    }
}
