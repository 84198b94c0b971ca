//! Renames and hard links, which bring something to a name without writing there.

use super::{Keeper, Make, View, errno, locked, whole};
use crate::journal::Touch;
use crate::policy::rules::Rule;
use crate::tree::{self, Tree};
use bridge_confine::{Made, Place};
use rustix::fs::FileType;
use rustix::io::Errno;
use std::path::PathBuf;

impl Keeper {
    pub(super) fn link(&self, from: Option<&Place<'_>>, to: &Place<'_>, make: Make<'_>) -> Made {
        let Some(from) = from else { return self.create(to, FileType::RegularFile, make) };
        let kind = from.kind().ok_or(Errno::NOENT)?;
        match self.rule(from, kind) {
            Rule::Free => {}
            // A local clone tries to link git's objects. Told this, it copies them.
            Rule::Frozen => return Err(Errno::XDEV),
            rule => return self.refuse(whole(from), rule),
        }
        self.note_names(from, [whole(from), whole(to)]);
        self.create(to, kind, &mut || self.still_in_workspace(from).and_then(|()| make()))
    }

    pub(super) fn rename(&self, from: &Place<'_>, to: &Place<'_>, exchange: bool, make: Make<'_>) -> Made {
        let kind = from.kind().ok_or(Errno::NOENT)?;
        self.may_remove(&whole(from), self.rule(from, kind))?;
        let rule = self.rule(to, kind);
        if matches!(rule, Rule::Config | Rule::OwnConfig | Rule::SignIn) && kind.is_file() && !exchange {
            return self.replace_vetted(from, to, rule);
        }
        let mut touched = self.moving(from, to)?;
        if exchange {
            self.may_remove(&whole(to), self.rule(to, to.kind().ok_or(Errno::NOENT)?))?;
            touched.extend(self.moving(to, from)?);
        }
        // A file that is renamed onto itself, or onto another of its names, stays.
        let stays =
            exchange || from.found.iter().zip(&to.found).any(|(one, other)| one.stat.st_ino == other.stat.st_ino);
        touched
            .extend([(whole(from), Touch::Changes), (whole(to), if stays { Touch::Changes } else { Touch::Leaves })]);
        let made = self.journaled(&touched, make)?;
        locked(&self.drafts).retain(|draft| !draft.is_at(&whole(to)));
        Ok(made)
    }

    /// Judges bringing what is at `from` to `to`. Returns the paths below the two that this changes.
    fn moving(&self, from: &Place<'_>, to: &Place<'_>) -> Result<Vec<(PathBuf, Touch)>, Errno> {
        let (kind, source, target) = (from.kind().ok_or(Errno::NOENT)?, whole(from), whole(to));
        let telling = to.gated && self.rules.leads_to_protected(&target);
        if !kind.is_dir() {
            if telling {
                return self.refuse(target, Rule::Fixed);
            }
            self.may_put(to, kind)?;
            if from.found.as_ref().is_some_and(|file| file.stat.st_nlink > 1) {
                self.note_names(from, [target]);
            }
            return Ok(Vec::new());
        }
        if target.starts_with(&source) || to.kind().is_some_and(|kind| !kind.is_dir()) && source.starts_with(&target) {
            // The kernel will refuse it.
            return Ok(Vec::new());
        }
        self.may_put(to, kind)?;
        let mut entries = Vec::new();
        let walked = Tree::of(from.top).map_err(errno)?.walk(&from.path, &mut |below, found| {
            entries.push((below.to_owned(), tree::kind(&found?)));
            Ok(())
        });
        // A clone stays one under a new name.
        let carried = |made: &super::MadeByRun| -> Vec<_> {
            made.clones.iter().filter_map(|clone| Some(target.join(clone.strip_prefix(&source).ok()?))).collect()
        };
        let clones = carried(&locked(&self.made));
        let [here, there] = [from, to].map(|place| View { keeper: self, place, moving: true });
        let mut touched = Vec::new();
        for (below, kind) in entries {
            let (old, new) = (source.join(&below), target.join(&below));
            let (old_rule, new_rule) = (self.rules.of(&old, kind, &here), self.rules.of(&new, kind, &there));
            self.may_remove(&old, old_rule)?;
            // What was protected in the same way where it came from is not the run's own making.
            let in_clone = clones.iter().any(|clone| new.starts_with(clone));
            if new_rule != Rule::Free && (new_rule >= Rule::OwnConfig || new_rule != old_rule && !in_clone) {
                return self.refuse(new, new_rule);
            }
            touched.extend([(old, Touch::Changes), (new, Touch::Changes)]);
        }
        // Told this, programs move the files one by one, and each is judged.
        if telling || walked.is_err() || self.rules.is_git_data(&target) {
            return Err(Errno::XDEV);
        }
        locked(&self.made).clones.extend(clones.into_iter().filter(|_| to.found.is_none()));
        locked(&self.hard_links).moved(&source, &target);
        Ok(touched)
    }
}
