//! Shows a run's progress.

use bridge_base::outcome::Status;
use bridge_engine::{Engine, view};
use bridge_store::{Run, transcript};
use std::time::{Duration, Instant};

/// A run that has said nothing for this long gets a line, so that it does not look dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

/// Prints a run's steps as they arrive, each one once.
pub struct Live {
    print: fn(String),
    characters: usize,
    next: u64,
    queued: bool,
    since: Instant,
    printed: Instant,
}

impl Live {
    pub fn new(print: fn(String), characters: usize) -> Self {
        Self { print, characters, next: 0, queued: false, since: Instant::now(), printed: Instant::now() }
    }

    pub fn show(&mut self, engine: &Engine, run: &Run) {
        let waits = run.status == Status::Queued && run.created_at < seconds_ago(1);
        if waits && !std::mem::replace(&mut self.queued, true) {
            (self.print)("Queued behind other runs.".into());
        }
        let mut more =
            run.status.is_final() || run.progress.latest_step.as_ref().is_some_and(|latest| latest.step >= self.next);
        while more {
            let page = transcript::read(&engine.runs.folder(&run.id), self.next, 1000, self.characters);
            if page.dropped > 0 {
                (self.print)(format!("[{} earlier steps are no longer kept]", page.dropped));
            }
            for step in &page.steps {
                let time = jiff::tz::TimeZone::system().to_datetime(step.at.parse().unwrap_or_default());
                let what = if step.kind == bridge_store::StepKind::Text {
                    step.content.trim_end().replace('\n', "\n          ")
                } else {
                    view::describe(step, 160)
                };
                (self.print)(format!("{}  {what}", time.strftime("%H:%M:%S")));
                (self.next, self.printed) = (step.step + 1, Instant::now());
            }
            more = page.more;
        }
        if !run.status.is_final() && self.printed.elapsed() >= LONGEST_SILENCE {
            (self.print)(format!("Still {} after {} s.", run.status, self.since.elapsed().as_secs()));
            self.printed = Instant::now();
        }
    }
}

fn seconds_ago(seconds: u64) -> String {
    format!("{:.3}", jiff::Timestamp::now() - Duration::from_secs(seconds))
}
