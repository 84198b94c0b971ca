//! Judges renames and hard links, which put a file at a name without writing to that name.

use super::{Keeper, Make, View, errno, locked};
use crate::Touch;
use bridge_base::tree::{self, Tree};
use bridge_confine::{Made, Place};
use bridge_policy::rules::Rule;
use rustix::fs::FileType;
use rustix::io::Errno;
use std::path::PathBuf;

impl Keeper {
    pub(super) fn link(&self, from: Option<&Place<'_>>, to: &Place<'_>, make: Make<'_>) -> Made {
        let Some(from) = from else { return self.create(to, FileType::RegularFile, make) };
        let kind = from.kind().ok_or(Errno::NOENT)?;
        match self.rule(from, kind) {
            Rule::Free => {}
            // A local clone tries to hard-link git's objects. On `EXDEV` it copies them instead.
            Rule::Frozen => return Err(Errno::XDEV),
            rule => return self.refuse(&from.absolute, rule),
        }
        self.note_names(from, [from.absolute.clone(), to.absolute.clone()]);
        self.create(to, kind, &mut || self.still_in_workspace(from).and_then(|()| self.while_names_change(make)))
    }

    pub(super) fn rename(&self, from: &Place<'_>, to: &Place<'_>, exchange: bool, make: Make<'_>) -> Made {
        let kind = from.kind().ok_or(Errno::NOENT)?;
        self.may_remove(&from.absolute, self.rule(from, kind))?;
        let rule = self.rule(to, kind);
        if matches!(rule, Rule::Config | Rule::OwnConfig | Rule::SignIn) && kind.is_file() && !exchange {
            return self.replace_vetted(from, to, rule);
        }
        let mut moves = vec![(from.absolute.clone(), to.absolute.clone(), self.moving(from, to)?)];
        if exchange {
            self.may_remove(&to.absolute, self.rule(to, to.kind().ok_or(Errno::NOENT)?))?;
            moves.push((to.absolute.clone(), from.absolute.clone(), self.moving(to, from)?));
        }
        // An exchange keeps the target file, and so does renaming a file onto itself or onto another of its names.
        let stays =
            exchange || from.found.iter().zip(&to.found).any(|(one, other)| one.stat.st_ino == other.stat.st_ino);
        let mut touched = vec![
            (from.absolute.clone(), if to.gated { Touch::Moves } else { Touch::Changes }),
            (to.absolute.clone(), if stays { Touch::Changes } else { Touch::Leaves }),
        ];
        for (old, new, entries) in &moves {
            touched.extend(entries.iter().flat_map(|(below, _)| [old, new].map(|top| (top.join(below), Touch::Moves))));
        }
        self.journaled(&touched, &mut || self.while_names_change(make))?;
        locked(&self.drafts).retain(|draft| !draft.is_at(&to.absolute));
        if kind.is_dir() || exchange {
            locked(&self.nested).clear();
            locked(&self.hard_links)
                .moved(&Vec::from_iter(moves.iter().map(|(old, new, _)| (old.clone(), new.clone()))));
            let mut made = locked(&self.made);
            for (old, new, entries) in &moves {
                let folders =
                    Vec::from_iter(entries.iter().filter(|(_, kind)| kind.is_dir()).map(|(below, _)| below.clone()));
                // After an exchange, neither side counts as the run's own.
                if exchange { made.forget(old, &folders) } else { made.moved(old, new, &folders) }
            }
        }
        Ok(None)
    }

    /// Judges a move from `from` to `to`. For a folder, returns every entry below it.
    fn moving(&self, from: &Place<'_>, to: &Place<'_>) -> Result<Vec<(PathBuf, FileType)>, Errno> {
        let (kind, source, target) = (from.kind().ok_or(Errno::NOENT)?, &from.absolute, &to.absolute);
        let leads_to_protected = to.gated && self.rules.leads_to_protected(target);
        if leads_to_protected && !kind.is_dir() {
            return self.refuse(target, Rule::Fixed);
        }
        self.may_put(to, self.rule(to, kind))?;
        if !kind.is_dir() && from.found.as_ref().is_some_and(|file| file.stat.st_nlink > 1) {
            self.note_names(from, [target.clone()]);
        }
        // The kernel refuses to move a folder into itself.
        if !kind.is_dir() || target.starts_with(source) {
            return Ok(Vec::new());
        }
        let mut entries = Vec::new();
        let walked = Tree::of(from.top).map_err(errno)?.walk(&from.path, &mut |below, found| {
            entries.push((below.to_owned(), tree::kind(&found?)));
            Ok(())
        });
        // A clone still counts as a clone after it is renamed.
        let clones = if to.found.is_none() { locked(&self.made).carried(source, target) } else { Vec::new() };
        let [here, there] = [from, to].map(|place| View { keeper: self, place, moving: Some(&clones) });
        for (below, kind) in &entries {
            let (old, new) = (source.join(below), target.join(below));
            let (old_rule, new_rule) = (here.rule(&old, *kind), there.rule(&new, *kind));
            self.may_remove(&old, old_rule)?;
            self.may_carry(from, below, &new, *kind)?;
            // An entry may move to a protected name only if the same rule protected it before, because then the run
            // cannot have written it freely. A rule from `OwnConfig` up allows no such move.
            if new_rule != Rule::Free && (new_rule >= Rule::OwnConfig || new_rule != old_rule) {
                return self.refuse(&new, new_rule);
            }
        }
        // On `EXDEV`, programs move the files one by one, and each move is then judged.
        if leads_to_protected || walked.is_err() || self.rules.is_git_data(target) {
            Err(Errno::XDEV)
        } else {
            Ok(entries)
        }
    }
}
