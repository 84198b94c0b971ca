//! Checks that no output breaks an adapter.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::Recording;
use super::damage::{Random, cuts};
use crate::Adapter;
use crate::bindings::Channel;

const SEEDS: u64 = 100;

/// Checks, for each recording in a folder, that mutated, reordered and hostile output causes no
/// panic, and that a stream that ends before the end of its last line of stdout never succeeds.
pub fn check_hostile_output<A: Adapter>(folder: impl AsRef<Path>) {
    for recording in Recording::load_all(&folder) {
        for (index, lines) in cuts(&recording.lines, Channel::Stdout) {
            let (name, cut) = (&recording.name, Recording { lines, exit_code: Some(0), ..recording.clone() });
            assert!(cut.replay::<A>().failure().is_some(), "{name} succeeded though cut in output line {index}");
        }
    }
    check_damaged_output::<A>(folder);
}

/// The first check of [`check_hostile_output`] alone, for a format that has no final event.
pub fn check_damaged_output<A: Adapter>(folder: impl AsRef<Path>) {
    for recording in Recording::load_all(folder) {
        for seed in 0..SEEDS {
            let (mut damaged, mut random) = (recording.clone(), Random(seed));
            random.damage(&mut damaged.lines, [Channel::Stdout, Channel::Stderr], &mut damaged.output_file);
            (damaged.exit_code, damaged.stopped) = random.ending();
            let replay = catch_unwind(AssertUnwindSafe(|| damaged.replay::<A>()));
            assert!(replay.is_ok(), "{} with seed {seed} made the adapter panic", recording.name);
        }
    }
}
