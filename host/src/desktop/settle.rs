//! Waits until a workspace has changed and then stopped changing.

use super::send::Caller;
use bridge_base::failure::Result;
use bridge_base::poll::within;
use bridge_git::{Sample, Watch};
use serde::Serialize;
use std::time::{Duration, Instant};

/// How many samples in a row must equal the one before.
const QUIET_SAMPLES: u32 = 3;
const TRIES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Settled,
    /// The time ran out while the workspace was still changing.
    StillChanging,
    Unchanged,
    Canceled,
}

/// A sample can fail because a file was removed while git read it, so sampling is retried.
pub fn sample(watch: &Watch) -> Result<Sample> {
    (1..TRIES).fold(watch.sample(), |sample, _| sample.or_else(|_| watch.sample()))
}

/// Returns the last sample too.
pub fn wait(
    watch: &Watch,
    before: &Sample,
    pause: Duration,
    patience: Duration,
    caller: &Caller<'_>,
) -> Result<(Outcome, Sample)> {
    let (start, mut last, mut quiet) = (Instant::now(), before.clone(), 0);
    loop {
        (caller.progress)(if last == *before { "Waiting for a change." } else { "Waiting for the changes to end." });
        let left = patience.saturating_sub(start.elapsed());
        if within(pause.min(left), || (caller.canceled)().then_some(())).is_some() {
            return Ok((Outcome::Canceled, last));
        }
        let late = start.elapsed() >= patience;
        match sample(watch) {
            // A sample that the deadline cut short does not count as quiet.
            Ok(now) if now == last => quiet += u32::from(left >= pause),
            Ok(now) => (last, quiet) = (now, 0),
            // Without a final sample, "unchanged" would be a guess.
            Err(failure) if late && last == *before => return Err(failure),
            Err(_) => quiet = 0,
        }
        match last != *before {
            true if quiet >= QUIET_SAMPLES => return Ok((Outcome::Settled, last)),
            true if late => return Ok((Outcome::StillChanging, last)),
            false if late => return Ok((Outcome::Unchanged, last)),
            _ => {}
        }
    }
}
