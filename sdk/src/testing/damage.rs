//! Seeded damage to a CLI's output, so that a failure can be repeated. `bridge-host adapter test`
//! shares this file, and has a channel type of its own.

use serde_json::{Value, json};

type Lines<C> = Vec<(C, String)>;

/// The output as it would be if it ended before, in the middle of, or just short of the end of each
/// line of stdout, with that line's index.
pub fn cuts<C: Copy + PartialEq>(lines: &[(C, String)], stdout: C) -> impl Iterator<Item = (usize, Lines<C>)> {
    lines.iter().enumerate().filter(move |(_, line)| line.0 == stdout).flat_map(move |(index, (_, line))| {
        [0, line.len() / 2, line.trim_end().len().saturating_sub(1)].map(|end| {
            let rest = (stdout, line[..line.floor_char_boundary(end)].to_owned());
            (index, [&lines[..index], &[rest]].concat())
        })
    })
}

/// A SplitMix64 random number generator.
pub struct Random(pub u64);

impl Random {
    /// Damages the lines and the output file at random. `channels` is stdout, then stderr.
    pub fn damage<C: Copy>(&mut self, lines: &mut Lines<C>, channels: [C; 2], output_file: &mut Option<String>) {
        lines.push((channels[0], "{}\n".to_owned()));
        for _ in 0..=self.below(lines.len() * 2) {
            let (at, other) = (self.below(lines.len()), self.below(lines.len()));
            let line = &mut lines[at].1;
            let inside = line.floor_char_boundary(self.below(line.len() + 1));
            match self.below(12) {
                0 => line.truncate(inside),
                1 => line.insert_str(inside, self.pick(&["\"", "\\", "\\ud83d", "\0", "\r\n", "é", "😀", "}"])),
                2 => *line = self.pick(&["{\"a\":", "[", "{", "\u{fffd}", "\u{1b}[2J"]).repeat(300),
                3 => lines.swap(at, other),
                4 => lines.insert(at, lines[other].clone()),
                5 => lines[at].0 = self.pick(&channels),
                _ => self.mutate_json(line),
            }
        }
        output_file.iter_mut().for_each(|file| self.mutate_json(file));
    }

    /// Picks an exit code, and a reason for which the host stopped the CLI.
    pub fn ending(&mut self) -> (Option<i32>, Option<&'static str>) {
        let code = self.pick(&[Some(0), Some(1), Some(i32::MIN), None]);
        (code, self.pick(&[None, None, Some("done"), Some("timeout"), Some("limit")]))
    }

    fn mutate_json(&mut self, text: &mut String) {
        if let Ok(mut value) = serde_json::from_str(text) {
            self.mutate(&mut value);
            *text = format!("{value}\n");
        }
    }

    /// Replaces some value in the tree by one of another type or an awkward size.
    fn mutate(&mut self, value: &mut Value) {
        let mut children: Vec<_> = match value {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(entries) => entries.values_mut().collect(),
            _ => Vec::new(),
        };
        if !children.is_empty() && self.below(8) > 0 {
            let child = children.swap_remove(self.below(children.len()));
            return self.mutate(child);
        }
        *value = match self.below(9) {
            0 => Value::Null,
            1 => json!(true),
            2 => json!(u64::MAX),
            3 => json!(-1),
            4 => json!(f64::MAX),
            5 => json!(""),
            6 => json!("é😀".repeat(self.below(5000))),
            7 => json!([null, [], {"type": "text"}]),
            _ => json!({}),
        };
    }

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
