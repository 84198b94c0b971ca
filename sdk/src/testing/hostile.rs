//! Seeded damage to recordings, so that a failure can be repeated.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use serde_json::{Value, json};

use super::Recording;
use crate::Adapter;
use crate::bindings::Channel;

const SEEDS: u64 = 100;

/// Checks, for each recording in a folder, that mutated, reordered and hostile output causes no
/// panic, and that a stream cut off before its last line of stdout is whole is never a success.
pub fn check_hostile_output<A: Adapter>(folder: impl AsRef<Path>) {
    Recording::load_all(&folder).iter().for_each(check_cuts::<A>);
    check_damaged_output::<A>(folder);
}

/// The first check of [`check_hostile_output`] alone, for a format that has no final event.
pub fn check_damaged_output<A: Adapter>(folder: impl AsRef<Path>) {
    for recording in Recording::load_all(folder) {
        for seed in 0..SEEDS {
            let damaged = damage(recording.clone(), &mut Random(seed));
            let replay = catch_unwind(AssertUnwindSafe(|| damaged.replay::<A>()));
            assert!(replay.is_ok(), "{} with seed {seed} made the adapter panic", recording.name);
        }
    }
}

fn check_cuts<A: Adapter>(recording: &Recording) {
    let stdout = recording.lines.iter().enumerate().filter(|(_, line)| line.0 == Channel::Stdout);
    for (index, (_, line)) in stdout {
        for end in [0, line.len() / 2, line.trim_end().len().saturating_sub(1)] {
            let mut cut = Recording { exit_code: Some(0), ..recording.clone() };
            cut.lines.truncate(index);
            cut.lines.push((Channel::Stdout, line[..line.floor_char_boundary(end)].to_owned()));
            let name = &recording.name;
            assert!(cut.replay::<A>().failure().is_some(), "{name} succeeded though cut in output line {index}");
        }
    }
}

fn damage(mut recording: Recording, random: &mut Random) -> Recording {
    let lines = &mut recording.lines;
    lines.push((Channel::Stdout, "{}\n".to_owned()));
    for _ in 0..=random.below(lines.len() * 2) {
        let (at, other) = (random.below(lines.len()), random.below(lines.len()));
        let line = &mut lines[at].1;
        let inside = line.floor_char_boundary(random.below(line.len() + 1));
        match random.below(12) {
            0 => line.truncate(inside),
            1 => line.insert_str(inside, random.pick(&["\"", "\\", "\\ud83d", "\0", "\r\n", "é", "😀", "}"])),
            2 => *line = random.pick(&["{\"a\":", "[", "{", "\u{fffd}", "\u{1b}[2J"]).repeat(300),
            3 => lines.swap(at, other),
            4 => lines.insert(at, lines[other].clone()),
            5 => lines[at].0 = random.pick(&[Channel::Stdout, Channel::Stderr]),
            _ => {
                if let Ok(mut event) = serde_json::from_str(line) {
                    mutate(&mut event, random);
                    *line = format!("{event}\n");
                }
            }
        }
    }
    recording.exit_code = random.pick(&[Some(0), Some(1), Some(i32::MIN), None]);
    recording.stopped = random.pick(&[None, None, Some("done"), Some("timeout"), Some("limit")]);
    if let Some(file) = &mut recording.output_file
        && let Ok(mut content) = serde_json::from_str(file)
    {
        mutate(&mut content, random);
        *file = content.to_string();
    }
    recording
}

/// Replaces some value in the tree by one of another type or an awkward size.
fn mutate(value: &mut Value, random: &mut Random) {
    let mut children: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(entries) => entries.values_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && random.below(8) > 0 {
        return mutate(children.swap_remove(random.below(children.len())), random);
    }
    *value = match random.below(9) {
        0 => Value::Null,
        1 => json!(true),
        2 => json!(u64::MAX),
        3 => json!(-1),
        4 => json!(f64::MAX),
        5 => json!(""),
        6 => json!("é😀".repeat(random.below(5000))),
        7 => json!([null, [], {"type": "text"}]),
        _ => json!({}),
    };
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
