//! Frees space, first by removing large data and then by removing old runs. Audit logs, and work that exists nowhere
//! else, are never touched.

use super::engine::Engine;
use super::listing;
use crate::isolation::Isolation;
use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::{RunId, files};
use bridge_store::Retained;
use bridge_store::journal::Header;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(3600);
/// A temporary folder that belongs to no active run is kept this long, since a short command may be using it.
const SCRATCH_AGE: Duration = Duration::from_secs(24 * 3600);

fn older_than(path: &Path, age: Duration) -> bool {
    path.symlink_metadata().and_then(|found| found.modified()).is_ok_and(|time| time.elapsed().is_ok_and(|it| it > age))
}

/// Prunes at most once in each `INTERVAL`. Runners call this as they exit, so no tool call waits for it.
pub fn now_and_then(engine: &Engine) -> Result<()> {
    let stamp = engine.host.state.join("pruned");
    let due = older_than(&stamp, INTERVAL);
    if due || !stamp.exists() {
        files::replace(&stamp, b"").storing(&stamp)?;
    }
    let limits = &engine.limits;
    if due { engine.prune(limits.keep_days, limits.keep_bytes, false).map(drop) } else { Ok(()) }
}

/// Each run with the bytes that it frees.
#[derive(Default)]
pub struct Pruned {
    pub removed: Vec<(RunId, u64)>,
    /// These runs keep their record, and lose their private copy, patch and journals.
    pub trimmed: Vec<(RunId, u64)>,
}

/// The paths that a run has stored and that its record does not need, each with its size.
type Bulk = Vec<(PathBuf, u64)>;

fn size(bulk: &Bulk) -> u64 {
    bulk.iter().map(|(_, bytes)| bytes).sum()
}

/// A run that may be pruned.
struct Candidate<'a> {
    run: &'a Retained,
    record: u64,
    bulk: u64,
}

/// `all` is every run, and `free` those that may be pruned, both oldest first.
fn choose(all: &[Retained], mut free: Vec<Candidate<'_>>, keep_bytes: u64) -> Pruned {
    let mut gone: HashSet<_> = free.iter().filter(|it| it.run.is_old).map(|it| &it.run.id).collect();
    let mut trimmed = HashSet::new();
    let young = Vec::from_iter(free.iter().filter(|it| !it.run.is_old));
    let mut total: u64 = young.iter().map(|it| it.bulk + if it.run.has_only_copy { 0 } else { it.record }).sum();
    let mut by_bulk = young.clone();
    by_bulk.sort_by_key(|it| std::cmp::Reverse(it.bulk));
    // Only large data is trimmed. A small journal is worth as much as the run's record.
    let is_large = |bytes: u64| bytes > keep_bytes / 64;
    for it in by_bulk.into_iter().filter(|it| is_large(it.bulk)) {
        if total > keep_bytes {
            total -= it.bulk;
            trimmed.insert(&it.run.id);
        }
    }
    let mut by_age = Vec::from_iter(young.into_iter().filter(|it| !it.run.has_only_copy));
    by_age.sort_by_key(|it| (it.record <= keep_bytes, !is_large(it.record)));
    for it in by_age {
        if total > keep_bytes {
            total -= it.record + if trimmed.contains(&it.run.id) { 0 } else { it.bulk };
            gone.insert(&it.run.id);
        }
    }
    // A goal's runs are removed together or not at all.
    let goals: HashSet<_> =
        all.iter().filter(|run| !gone.contains(&run.id)).filter_map(|run| run.goal.as_ref()).collect();
    let goes =
        |it: &mut Candidate<'_>| gone.contains(&it.run.id) && it.run.goal.as_ref().is_none_or(|it| !goals.contains(it));
    let removed = free.extract_if(.., goes).map(|it| (it.run.id.clone(), it.record + it.bulk)).collect();
    let trimmed = free.iter().filter(|it| trimmed.contains(&it.run.id)).map(|it| (it.run.id.clone(), it.bulk));
    Pruned { removed, trimmed: trimmed.collect() }
}

impl Engine {
    pub fn prune(&self, keep_days: u32, keep_bytes: u64, dry_run: bool) -> Result<Pruned> {
        self.recover()?;
        let cutoff = jiff::Timestamp::now()
            .checked_sub(jiff::SignedDuration::from_hours(24 * i64::from(keep_days.min(100_000))));
        let cutoff = format!("{:.3}", cutoff.unwrap_or_default());
        // Measuring takes a while, so the store is not locked meanwhile.
        let all = self.runs.store(|store| store.retained(&cutoff))?;
        let bulk = self.measure(&all)?;
        let Pruned { removed, trimmed } = choose(&all, self.free(&all, &bulk), keep_bytes);
        let chosen: HashSet<_> = removed.iter().chain(&trimmed).map(|(id, _)| id).collect();
        all.iter()
            .filter(|run| run.is_version_1 && chosen.contains(&run.id))
            .try_for_each(|run| self.look_for_ignored_work(&run.id))?;
        if dry_run {
            return self
                .runs
                .store(|store| store.retained(&cutoff))
                .map(|all| choose(&all, self.free(&all, &bulk), keep_bytes));
        }
        let bin = self.host.scratch()?;
        let bulk_of = |pruned: &Pruned| {
            let runs = pruned.removed.iter().chain(&pruned.trimmed);
            Vec::from_iter(runs.filter_map(|(id, _)| bulk.get(id)).flatten().map(|(path, _)| path))
        };
        // Only the files of runs that the store has just dropped or trimmed are removed, so replacing the database
        // deletes no files.
        let pruned = self.runs.store(|store| {
            store.atomically(|| {
                let all = store.retained(&cutoff)?;
                let pruned = choose(&all, self.free(&all, &bulk), keep_bytes);
                store.forget(&pruned.removed, &cutoff)?;
                // Each path is moved away in one step, so a run that starts now finds its copy whole or not at all.
                for (number, path) in bulk_of(&pruned).into_iter().enumerate() {
                    files::move_if_there(path, &bin.path().join(number.to_string())).storing(path)?;
                }
                pruned
                    .trimmed
                    .iter()
                    .try_for_each(|(id, _)| store.set_bytes(id, files::tree_size(&self.runs.folder(id).path)))?;
                Ok(pruned)
            })
        })?;
        let folders = pruned.removed.iter().map(|(id, _)| self.runs.folder(id).path).chain([bin.path().into()]);
        { folders }.try_for_each(|folder| files::remove_tree(&folder).storing(&folder))?;
        self.remove_old_scratch()?;
        self.remove_old_caches(keep_days).map(|()| pruned)
    }

    /// Holds a copy of version 1 if it has ignored work. A copy that cannot be read is assumed to have some.
    fn look_for_ignored_work(&self, id: &RunId) -> Result<()> {
        let run = self.run(id)?;
        let Some(copy) = self.copy_of(&run).ok().filter(Isolation::exists) else { return Ok(()) };
        let Some(paths) = copy.ignored_work(&run.intent.workspace, &self.host).unwrap_or(Some(Vec::new())) else {
            return Ok(());
        };
        self.runs.store(|store| {
            store.amend_ending(id, |it| (it.keeps_copy, it.not_in_patch) = (true, listing::named(&paths)))
        })
    }

    /// A private copy belongs to the last run that worked in it.
    fn measure(&self, all: &[Retained]) -> Result<HashMap<RunId, Bulk>> {
        let state = &self.host.state;
        let held: HashSet<_> =
            all.iter().filter(|run| run.is_held).flat_map(|run| run.isolation.iter().chain([&run.id])).collect();
        let in_copies =
            || all.iter().filter_map(|run| Some((run.isolation.as_ref().filter(|it| !held.contains(it))?, &run.id)));
        let copies = in_copies().collect::<HashMap<_, _>>().into_iter();
        let copies = copies.map(|(copy, last)| (last.clone(), Isolation::of(state, copy).folder));
        let patches = in_copies().map(|(_, run)| (run.clone(), self.runs.folder(run).patch()));
        let spared = |run: &&Retained| run.has_only_copy && !run.is_old;
        let spared: HashSet<_> = all.iter().filter(spared).map(|run| &run.id).chain(held.iter().copied()).collect();

        let journals = files::entries(&state.join("journals")).storing(state)?.into_iter().map(|entry| entry.path());
        let journals =
            journals.filter_map(|it| Some((Header::read(&it).ok().filter(|it| !spared.contains(&it.run))?.run, it)));
        let mut found = HashMap::<_, Bulk>::new();
        for (run, path) in copies.chain(patches).chain(journals) {
            let bytes = files::tree_size(&path);
            found.entry(run).or_default().push((path, bytes));
        }
        Ok(found)
    }

    /// The runs that may be pruned. If a session's copy is held, all of that session's runs are kept.
    fn free<'a>(&self, all: &'a [Retained], bulk: &HashMap<RunId, Bulk>) -> Vec<Candidate<'a>> {
        let unmeasured = |run: &Retained| run.isolation.is_some() && !bulk.contains_key(&run.id);
        let held: HashSet<_> =
            all.iter().filter(|run| run.is_held || unmeasured(run)).filter_map(|run| run.isolation.as_ref()).collect();
        let candidate = |run: &'a Retained| {
            let folder = self.runs.folder(&run.id);
            let measured = || files::tree_size(&folder.path).saturating_sub(files::tree_size(&folder.patch()));
            let record = if run.isolation.is_some() { measured() } else { run.bytes };
            Candidate { run, record, bulk: bulk.get(&run.id).map_or(0, size) }
        };
        all.iter()
            .filter(|run| !run.is_held && run.isolation.as_ref().is_none_or(|it| !held.contains(it)))
            .map(candidate)
            .collect()
    }

    /// A workspace's caches go once no run has used them for as long as runs are kept.
    fn remove_old_caches(&self, keep_days: u32) -> Result<()> {
        let (caches, idle) = (&self.host.policy.places.caches, self.runs.store(|store| store.active())?.is_empty());
        // A run that is at work may be using a younger one.
        let age = SCRATCH_AGE * keep_days.max(u32::from(!idle));
        let all = files::entries(caches).storing(caches)?.into_iter().map(|entry| entry.path());
        all.filter(|cache| older_than(cache, age)).try_for_each(|cache| files::remove_tree(&cache).storing(&cache))
    }

    fn remove_old_scratch(&self) -> Result<()> {
        let state = &self.host.state;
        let in_use: Vec<_> = self
            .runs
            .store(|store| store.active())?
            .iter()
            .map(|id| self.runs.folder(id))
            .flat_map(|it| [it.cli(), it.tmp])
            .collect();
        for scratch in files::entries(&state.join("tmp")).storing(state)?.iter().map(|entry| entry.path()) {
            if !in_use.contains(&scratch) && older_than(&scratch, SCRATCH_AGE) {
                files::remove_tree(&scratch).storing(&scratch)?;
            }
        }
        Ok(())
    }
}
