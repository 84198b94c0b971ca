//! Carries the provider that the user has set the CLI up with into the run, and names what cannot be carried.

use super::{Access, Draft, Purpose, Subject};
use crate::setup::{Call, Need, Needs, Reading, Source};
use crate::{Error, Grants, NetworkMode, Result};
use bridge_adapter::TrustSource;
use bridge_base::paths;
use bridge_manifest::hosts::HostPattern;
use std::path::{Path, PathBuf};

impl<'a> Draft<'a> {
    pub(super) fn call(&self) -> Call<'a> {
        if let Subject::Run { call, .. } = self.request.subject { call } else { Call::default() }
    }

    /// What an agent could have written must widen no run.
    pub(super) fn reading(&self, path: &Path) -> Reading {
        match self.trusted(path).filter(|real| !paths::inside_any(real, &self.untrusted)) {
            None => Reading::Untrusted,
            Some(real) if self.is_granted(&real) || self.off_limits.against_reading(&real).is_none() => {
                Reading::Allowed
            }
            Some(_) => Reading::Secret,
        }
    }

    pub(super) fn add_providers(&mut self) -> Result<()> {
        let Some(cli) = self.cli else { return Ok(()) };
        let name = &cli.adapter.manifest.name;
        let needs = Needs::of(&cli.adapter.manifest, self.call(), &self.policy.places, &|path| self.reading(path));
        self.warnings.extend(needs.warnings);
        if let Some(why) = needs.refusal.filter(|_| self.confined) {
            self.lacks(Error::SetUp { cli: name.clone(), why }, false)?;
        }
        for Need { what, source, .. } in &needs.variables {
            let grants = Grants { env: vec![what.clone()], ..Grants::default() };
            let is_own = source.is_none() || cli.adapter.manifest.env.pass.contains(what);
            match self.policy.check_grants(&grants) {
                // Without the variable, some CLIs turn to another account.
                Err(error) if !is_own => self.lacks(Self::needed_by(source.as_ref(), error), false)?,
                _ => self.env.pass(what),
            }
            self.env.keys.extend((!is_own && !crate::setup::is_base_url(what)).then(|| what.clone()));
        }
        for variable in needs.withheld.iter().filter(|variable| !self.operator.env.contains(variable)) {
            self.warnings.push(format!(
                "In your shell {name} may use {variable}. This run does without it; allow it with --pass-env {variable}."
            ));
        }
        if self.confined {
            needs.hosts.into_iter().try_for_each(|need| self.add_provider_host(need))?;
            needs.files.into_iter().try_for_each(|need| self.add_provider_file(need, false))?;
            needs.withheld_files.into_iter().try_for_each(|need| self.add_provider_file(need, true))?;
        }
        Ok(())
    }

    fn add_provider_host(&mut self, Need { what, source, optional }: Need<HostPattern>) -> Result<()> {
        if self.hosts.mode == NetworkMode::Allowlist && !optional {
            let grants = Grants { hosts: vec![what.clone()], ..Grants::default() };
            let allowed = self.policy.check_grants(&grants);
            allowed.or_else(|error| self.lacks(Self::needed_by(source.as_ref(), error), false))?;
        }
        // Only the user's own word, or ours, opens a private address.
        let is_built_in = self.cli.is_some_and(|cli| cli.adapter.trusted_by == TrustSource::BuiltIn);
        let list = if source.is_some() || is_built_in && !what.loopback().is_empty() {
            &mut self.hosts.providers
        } else {
            &mut self.hosts.manifest
        };
        if self.purpose == Purpose::Run && !list.contains(&what) {
            list.push(what);
        }
        Ok(())
    }

    fn add_provider_file(&mut self, Need { what, source, optional }: Need<PathBuf>, withheld: bool) -> Result<()> {
        let Some(real) = self.trusted(&what) else {
            return self.lacks(
                Self::needed_by(source.as_ref(), Error::GrantThroughLink { flag: "The file", path: what }),
                optional,
            );
        };
        let in_reach = |access| paths::inside_any(&real, &self.paths(access));
        let objection = self.off_limits.against_reading(&real);
        if self.is_granted(&real) || objection.is_none() && (in_reach(Access::Read) || in_reach(Access::Write)) {
            return Ok(());
        }
        let is_the_clis_own = self.private.iter().any(|folder| real.starts_with(&folder.users));
        let allowed = match objection {
            _ if withheld || self.off_limits.secrets.iter().any(|store| real.starts_with(store)) => {
                Err(Error::KeptOut {
                    path: real.clone(),
                    objection: "holds credentials that open more than a model".into(),
                })
            }
            Some(objection) => Err(Error::KeptOut { path: real.clone(), objection }),
            None if is_the_clis_own => Ok(()),
            None => self.policy.check_grants(&Grants { read: vec![real.clone()], ..Grants::default() }),
        };
        match allowed {
            Ok(()) => self.grant(Access::Read, real, "the provider that the CLI is set up with"),
            Err(error) => self.lacks(Self::needed_by(source.as_ref(), error), optional)?,
        }
        Ok(())
    }

    /// A secret store stays hidden inside a wider grant, so only a grant that names the store, or a part of it, counts.
    pub(super) fn is_granted(&self, real: &Path) -> bool {
        let hides = |grant: &Path| {
            self.off_limits.secrets.iter().any(|it| real.starts_with(it) && it.starts_with(grant) && it != grant)
        };
        let mut grants = self.operator.paths().map(|(.., path)| paths::resolve(path));
        grants.any(|grant| real.starts_with(&grant) && !hides(&grant))
    }

    fn needed_by(source: Option<&Source>, error: Error) -> Error {
        Error::NotCarried {
            source_name: source.map(|it| format!(" in {it}")).unwrap_or_default(),
            why: error.to_string(),
        }
    }

    /// A CLI that only unpacks itself or gives its version needs no provider.
    fn lacks(&mut self, error: Error, optional: bool) -> Result<()> {
        if self.purpose == Purpose::Run && !optional {
            return Err(error);
        }
        self.warnings.push(error.to_string());
        Ok(())
    }
}
