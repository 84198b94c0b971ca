//! What an adapter makes of a CLI's output: as recorded, cut off, and broken.

use super::Checked;
use super::bench::Bench;
use super::damage::{Random, cuts};
use super::recording::{Expected, Recording};
use bridge_adapter::contract::{Channel, Outcome};
use bridge_adapter::word;
use bridge_base::text::cut;

const SEEDS: u64 = 25;

pub fn recordings(bench: &Bench, recordings: &[Recording]) -> Checked {
    for recording in recordings {
        as_recorded(bench, recording).map_err(|fault| format!("{}: {fault}", recording.name))?;
    }
    Ok(format!("{} replayed, line by line and in batches", recordings.len()))
}

fn as_recorded(bench: &Bench, recording: &Recording) -> Checked<()> {
    let (plan, replay) = bench.replay(recording)?;
    let planned: Vec<_> = plan.invocation.arguments.iter().map(|pieces| word(pieces).to_string()).collect();
    if let Some(recorded) = recording.arguments.as_ref().filter(|recorded| **recorded != planned) {
        return Err(format!("it was recorded with the arguments {recorded:?}, and the plan has {planned:?}"));
    }
    compare(&replay.outcome, &recording.expect)?;

    let vary = |how: &str, varied: Recording| {
        let replayed = bench.replay(&varied).and_then(|(_, replay)| compare(&replay.outcome, &recording.expect));
        replayed.map_err(|fault| format!("{how}, {fault}"))
    };
    let batches = recording.lines.chunk_by(|one, next| one.0 == next.0);
    let lines = batches.map(|batch| (batch[0].0, batch.iter().map(|(_, line)| line.as_str()).collect())).collect();
    vary("with many lines in one call", Recording { lines, ..recording.clone() })?;
    if replay.done_at.is_some() && recording.succeeds() {
        vary(
            "with a CLI that lingers after `done`",
            Recording { exit_code: None, stopped: Some("done"), ..recording.clone() },
        )?;
    }
    Ok(())
}

fn compare(outcome: &Outcome, expected: &Expected) -> Checked<()> {
    let (failure, session) = (outcome.failure.as_ref().map(|it| it.kind.as_str()), outcome.session.as_deref());
    let show = |value: Option<&str>| value.map_or("none".into(), |text| format!("{:?}", cut(text, 200)));
    for (what, found, expected) in [
        ("failure", failure, expected.failure.as_deref()),
        ("answer", Some(&outcome.answer), Some(&expected.answer)),
        ("session", session, expected.session.as_deref()),
    ] {
        if found != expected {
            return Err(format!("the {what} is {} and should be {}", show(found), show(expected)));
        }
    }
    Ok(())
}

/// An adapter shows that its format has a final event by saying `done` on it.
pub fn cut_off(bench: &Bench, recordings: &[Recording]) -> Checked {
    let (mut tried, mut before_the_end) = (0, 0);
    for recording in recordings {
        let name = &recording.name;
        let done_at = bench.replay(recording).map_err(|fault| format!("{name}: {fault}"))?.1.done_at;
        for (index, lines) in cuts(&recording.lines, Channel::Stdout) {
            let case = format!("{name}, cut off in line {}", index + 2);
            let cut = Recording { lines, exit_code: Some(0), ..recording.clone() };
            let (_, replay) = bench.replay(&cut).map_err(|fault| format!("{case}: {fault}"))?;
            let unfinished = done_at.is_some_and(|done_at| index <= done_at);
            if unfinished && replay.outcome.failure.is_none() {
                return Err(format!("{case}: the run succeeds without its final event"));
            }
            (tried, before_the_end) = (tried + 1, before_the_end + usize::from(unfinished));
        }
    }
    Ok(match before_the_end {
        0 => format!("{tried} cuts, no trap; the adapter never says `done`, so a cut may pass for an answer"),
        _ => format!("{tried} cuts, no trap, and no success before the final event"),
    })
}

pub fn broken(bench: &Bench, recordings: &[Recording]) -> Checked {
    for recording in recordings {
        for seed in 0..SEEDS {
            let (mut damaged, mut random) = (recording.clone(), Random(seed));
            random.damage(&mut damaged.lines, [Channel::Stdout, Channel::Stderr], &mut damaged.output_file);
            (damaged.exit_code, damaged.stopped) = random.ending();
            bench.replay(&damaged).map_err(|fault| format!("{}, damaged with seed {seed}: {fault}", recording.name))?;
        }
    }
    Ok(format!("{} damaged streams, no trap", recordings.len() as u64 * SEEDS))
}
