//! Tells a CLI that cannot reach its provider from one that only lacks a side host. The first may retry for many minutes.
//!
//! TLS hides what a connection is for, so this goes by what the manifest says of a host and by what follows a refusal.

use crate::recorder::Signs;
use bridge_base::failure::{Failure, denied};
use bridge_base::outcome::Refusal;
use bridge_exec::Attempts;
use bridge_policy::Role;
use std::time::Duration;

/// How long after a refusal a run may go without a step.
const PATIENCE: Duration = Duration::from_secs(25);
/// A warning this soon after a refusal is taken to be about it.
const ECHO: Duration = Duration::from_secs(1);
/// Attempts that are this far apart are retries, and not one burst at the start.
const RETRYING: Duration = Duration::from_secs(5);

/// A host that was refused since the run's last step. Times count from the run's start.
struct Suspect {
    refusal: Refusal,
    role: Role,
    first: Duration,
    last: Duration,
    attempts: u32,
    /// The time of the last attempt that the CLI warned of.
    warned_of: Option<Duration>,
    /// How many it warned of.
    warnings: u32,
}

#[derive(Default)]
pub struct Stall {
    suspects: Vec<Suspect>,
    counted: Vec<(Refusal, u32)>,
    signs: Signs,
    may_have_reached: bool,
}

impl Stall {
    /// `reached` says whether any connection has been made that could be to a provider.
    pub fn observe(&mut self, now: Duration, refused: Vec<Attempts>, reached: bool, signs: Signs) {
        for Attempts { refusal, count, role } in &refused {
            let before = self.counted.iter().find(|(known, _)| known == refusal).map_or(0, |(_, count)| *count);
            let (attempts, role) = (count.saturating_sub(before), *role);
            match self.suspects.iter_mut().find(|suspect| suspect.refusal == *refusal) {
                _ if attempts == 0 || role == Role::Side => {}
                Some(suspect) => (suspect.last, suspect.attempts) = (now, suspect.attempts.saturating_add(attempts)),
                None => self.suspects.push(Suspect {
                    refusal: refusal.clone(),
                    role,
                    first: now,
                    last: now,
                    attempts,
                    warned_of: None,
                    warnings: 0,
                }),
            }
        }
        if signs.steps > self.signs.steps {
            self.suspects.clear();
        } else if signs.warnings > self.signs.warnings && !signs.provider_answers {
            let recent = self.suspects.iter_mut().filter(|suspect| now - suspect.last < ECHO);
            for suspect in recent {
                suspect.warnings += u32::from(suspect.warned_of.replace(suspect.last) != Some(suspect.last));
            }
        }
        self.counted = refused.into_iter().map(|it| (it.refusal, it.count)).collect();
        (self.signs, self.may_have_reached) = (signs, reached || signs.steps > 0);
    }

    /// The failure of a run that will get no further.
    pub fn verdict(&self, now: Duration) -> Option<Failure> {
        let blocks = |suspect: &&Suspect| {
            let retried = suspect.attempts >= 3 && suspect.last - suspect.first >= RETRYING;
            let keeps_warning =
                suspect.warnings >= 3 && suspect.warned_of.is_some_and(|at| at - suspect.first >= RETRYING);
            keeps_warning
                || retried && suspect.role == Role::NamedProvider && self.signs.steps == 0
                || !self.may_have_reached && (suspect.role >= Role::Provider || retried)
        };
        let is_stuck = self.suspects.iter().filter(blocks).any(|suspect| now - suspect.first >= PATIENCE);
        is_stuck.then(|| denied("The CLI was stopped, since it got no further without a host that the jail refuses."))
    }

    /// Whether the CLI was refused a provider, and reached none.
    pub fn missed_a_provider(&self) -> bool {
        !self.may_have_reached && self.suspects.iter().any(|suspect| suspect.role >= Role::Provider)
    }

    /// The hosts that were refused since the last step, the likeliest cause of a failure first.
    pub fn suspects(&self) -> Vec<Refusal> {
        let mut suspects = Vec::from_iter(&self.suspects);
        suspects.sort_by_key(|it| std::cmp::Reverse((it.warned_of, it.role, it.last)));
        suspects.into_iter().map(|suspect| suspect.refusal.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bridge_base::outcome::RefusalKind;

    /// Plays a minute, in which the host is tried, the CLI warns and it makes a step at the given seconds.
    fn stopped_at(role: Role, reached: bool, tries: &[u64], warns: &[u64], steps: &[u64]) -> Option<u64> {
        let mut stall = Stall::default();
        (0..60).find(|second| {
            let so_far = |times: &[u64]| times.iter().filter(|at| *at <= second).count() as u32;
            let refusal = Refusal::new(RefusalKind::Host, "a.test:443", "a flag");
            let signs = Signs { steps: so_far(steps).into(), warnings: so_far(warns).into(), provider_answers: false };
            let now = Duration::from_secs(*second);
            stall.observe(now, vec![Attempts { refusal, count: so_far(tries), role }], reached, signs);
            stall.verdict(now).is_some()
        })
    }

    const BACKING_OFF: &[u64] = &[1, 2, 4, 8, 16, 32];

    #[test]
    fn a_run_without_its_provider_is_stopped() {
        assert_eq!(stopped_at(Role::Provider, false, &[1], &[], &[]), Some(26));
        assert_eq!(stopped_at(Role::Unknown, false, BACKING_OFF, &[], &[]), Some(26));
        assert_eq!(stopped_at(Role::Unknown, true, BACKING_OFF, BACKING_OFF, &[]), Some(26));
        assert_eq!(stopped_at(Role::NamedProvider, true, BACKING_OFF, &[], &[]), Some(26));
        assert_eq!(stopped_at(Role::Provider, true, BACKING_OFF, BACKING_OFF, &[3]), Some(29));
    }

    #[test]
    fn a_run_that_lacks_only_a_side_host_goes_on() {
        assert_eq!(stopped_at(Role::Side, false, BACKING_OFF, BACKING_OFF, &[]), None);
        assert_eq!(stopped_at(Role::Unknown, false, &[1, 1, 2], &[1], &[]), None);
        // The model thinks in silence, or a tool is at work, while something keeps trying.
        assert_eq!(stopped_at(Role::Unknown, true, BACKING_OFF, &[], &[]), None);
        assert_eq!(stopped_at(Role::Provider, false, BACKING_OFF, &[], &[0]), None);
        assert_eq!(stopped_at(Role::Unknown, true, &Vec::from_iter(1..60), &[8, 30], &[0]), None);
        assert_eq!(stopped_at(Role::Unknown, true, BACKING_OFF, &[6, 12, 24], &[]), None);
    }
}
