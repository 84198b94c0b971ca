//! Finds the commit from which a branch's change is measured.

use super::git::Git;
use bridge_base::failure::{Result, invalid};
use bridge_base::text;
use bridge_policy::git::Repository;
use bridge_policy::git_config::values;
use std::ffi::OsStr;

/// The usual names of a branch that others are merged into.
const MAIN_BRANCHES: [&str; 3] = ["main", "master", "trunk"];
/// These take others in too, and are themselves merged into a main branch.
const SHARED_BRANCHES: [&str; 2] = ["develop", "dev"];

pub struct Base {
    /// The branch or other revision, as a user would name it.
    pub name: String,
    /// Its merge base with HEAD.
    pub commit: String,
}

/// Only git can resolve a revision, so these calls read the user's own git folder. They are confined like the others.
pub struct Refs<'a> {
    pub git: &'a Git,
    pub repository: &'a Repository,
}

impl Refs<'_> {
    /// None if git fails, which is how it says that there is no such commit.
    fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        let place = [OsStr::new("--git-dir"), self.repository.git_dir.as_os_str()];
        let done = self.git.attempt(&Vec::from_iter(place.into_iter().chain(arguments.iter().map(OsStr::new))), b"")?;
        Ok(done.succeeded().then(|| String::from_utf8_lossy(&done.stdout).trim_end().to_owned()))
    }

    pub fn named(&self, name: &str, head: Option<&str>) -> Result<Base> {
        let shown = text::one_line(name, 100);
        let wrong = |problem| {
            invalid(format!("The base `{shown}` {problem}; name a branch, tag or commit that HEAD builds on."))
        };
        let revision = format!("{}^{{commit}}", name.trim().replace('\0', ""));
        let tip = self.ask(&["rev-parse", "--verify", "--quiet", "--end-of-options", &revision])?;
        let tip = tip
            .filter(|tip| tip.bytes().all(|c| c.is_ascii_hexdigit()))
            .ok_or_else(|| wrong("is not in this repository"))?;
        let commit = head.map(|head| self.ask(&["merge-base", head, &tip])).transpose()?.flatten();
        Ok(Base { commit: commit.ok_or_else(|| wrong("shares no history with HEAD"))?, name: shown })
    }

    /// The main branch that `head` left last. A main branch is measured from its copy on a remote.
    ///
    /// A branch that holds all of `head` leaves only what is uncommitted, so it counts only if `is_dirty`.
    pub fn usual(&self, branch: Option<&str>, head: &str, is_dirty: bool) -> Result<Option<Base>> {
        let listing = ["for-each-ref", "--format=%(refname) %(objectname) %(symref)", "refs/heads", "refs/remotes"];
        let listing = self.ask(&listing)?.unwrap_or_default();
        let refs = Vec::from_iter(listing.lines().filter_map(|line| {
            let mut fields = line.split(' ');
            Some((fields.next()?, fields.next()?, fields.next().unwrap_or_default()))
        }));
        let config = self.repository.common_dir.join("config");
        let tracked = branch.and_then(|branch| values(&config, &format!("branch.{branch}.merge")).pop());
        let tracked = tracked.as_ref().and_then(|it| branch_of(it.to_str()?)).filter(|it| Some(*it) != branch);
        // A remote's HEAD names its main branch.
        let mut mains = Vec::from_iter(refs.iter().filter_map(|(.., target)| branch_of(target)).chain(MAIN_BRANCHES));
        match branch.filter(|branch| mains.contains(branch)) {
            Some(main) => mains = vec![main],
            None => mains.extend(tracked.into_iter().chain(SHARED_BRANCHES)),
        }
        let own = format!("refs/heads/{}", branch.unwrap_or_default());
        let candidates =
            refs.iter().filter(|(name, ..)| *name != own && branch_of(name).is_some_and(|it| mains.contains(&it)));
        let mut nearest: Option<(u64, Base)> = None;
        for (name, tip, _) in candidates {
            let Some(commit) = self.ask(&["merge-base", head, tip])? else { continue };
            let ahead = self.ask(&["rev-list", "--count", &format!("{commit}..{head}"), "--"])?;
            let ahead = ahead.and_then(|count| count.parse().ok()).unwrap_or(u64::MAX);
            if (ahead > 0 || is_dirty) && nearest.as_ref().is_none_or(|(least, _)| ahead < *least) {
                let name = text::one_line(name.splitn(3, '/').last().unwrap_or(name), 100);
                nearest = Some((ahead, Base { name, commit }));
            }
        }
        Ok(nearest.map(|(_, base)| base))
    }
}

/// `main`, for `refs/heads/main` and for `refs/remotes/origin/main`.
fn branch_of(name: &str) -> Option<&str> {
    name.strip_prefix("refs/heads/").or_else(|| Some(name.strip_prefix("refs/remotes/")?.split_once('/')?.1))
}
