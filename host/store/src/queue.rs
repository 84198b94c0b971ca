//! The queue: one cap across all servers, a limit for each goal, and turns for each session.

use super::{Intent, Store, now, parsed, to_json};
use bridge_base::RunId;
use bridge_base::failure::{Result, denied, invalid};
use rusqlite::params;
use std::collections::HashSet;

/// How the queue stands.
#[derive(Default)]
pub struct Turns {
    pub waiting: HashSet<RunId>,
    /// The waiting runs that may start now, in order.
    pub due: Vec<RunId>,
    /// The runs that are at work or next in line. Until one of these ends, no further run becomes due.
    pub in_front: Vec<RunId>,
}

pub enum Enqueued {
    /// It has a slot.
    Admitted,
    Waiting,
    /// The same request is under way already.
    Same(RunId),
}

#[derive(Clone, Debug)]
struct Ticket {
    id: RunId,
    running: bool,
    cap: usize,
    goal: Option<(String, usize)>,
    /// What it cannot share with a run that is working: its session and its private copy.
    claims: Vec<String>,
}

impl Ticket {
    fn shares_a_claim(&self, other: &Self) -> bool {
        self.claims.iter().any(|claim| other.claims.contains(claim))
    }

    fn shares_its_goal(&self, other: &Self) -> bool {
        self.goal.as_ref().zip(other.goal.as_ref()).is_some_and(|(one, other)| one.0 == other.0)
    }
}

/// The order is that of arrival, except that a run held back by its goal or session holds back no other.
fn turns(tickets: &[Ticket]) -> Turns {
    let (mut in_front, waiting): (Vec<_>, Vec<_>) = tickets.iter().partition(|ticket| ticket.running);
    let (mut due, highest_cap) = (Vec::new(), waiting.iter().map(|ticket| ticket.cap).max().unwrap_or(0));
    for ticket in &waiting {
        if in_front.len() >= highest_cap {
            break;
        }
        let of_its_goal = in_front.iter().filter(|it| ticket.shares_its_goal(it)).count();
        let by_goal = ticket.goal.as_ref().is_some_and(|(_, limit)| of_its_goal >= *limit);
        if !by_goal && !in_front.iter().any(|it| ticket.shares_a_claim(it)) {
            due.extend((in_front.len() < ticket.cap).then(|| ticket.id.clone()));
            in_front.push(ticket);
        }
    }
    let id = |ticket: &Ticket| ticket.id.clone();
    Turns { waiting: waiting.into_iter().map(id).collect(), due, in_front: in_front.into_iter().map(id).collect() }
}

impl Store {
    /// `reusable` says whether an active run with the same key may stand in for this one.
    pub fn enqueue(
        &self,
        id: &RunId,
        intent: &Intent,
        key: Option<&str>,
        most_queued: usize,
        reusable: impl Fn(&RunId) -> bool,
    ) -> Result<Enqueued> {
        self.atomically(|| {
            let sql = "SELECT id FROM runs WHERE finished_at IS NULL AND request_key = ?";
            if let Some(same) = self.all(sql, [key], |row| parsed(row, "id"))?.into_iter().find(reusable) {
                return Ok(Enqueued::Same(same));
            }
            let goal = intent.origin.goal.as_ref();
            let (goal_id, target) = goal.map(|goal| (goal.goal_id.as_str(), goal.name.as_str())).unzip();
            let sql = "SELECT id FROM runs WHERE goal_id = ? AND target = ?";
            if let Some(taken) = self.all(sql, [goal_id, target], |row| parsed::<RunId>(row, "id"))?.pop() {
                let target = target.unwrap_or_default();
                return Err(invalid(format!("The goal has a target `{target}` already (run {taken}); pick another name.")));
            }
            if self.count_tickets()? >= most_queued.saturating_add(intent.max_parallel as usize) {
                return Err(denied(format!(
                    "The queue is full at {most_queued} runs (limits.queued_runs); wait for some to end, or cancel them."
                )));
            }
            self.execute(
                "INSERT INTO runs (id, status, adapter, workspace, request_key, session, isolation, goal_id, target,
                                   max_parallel, goal_limit, intent, created_at, updated_at)
                 VALUES (?1, 'queued', ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?12)",
                params![
                    id.as_str(),
                    intent.adapter.name,
                    intent.workspace.to_string_lossy(),
                    key,
                    intent.task.resume.as_ref().map(|session| session.as_str()),
                    intent.isolation.as_ref().map(RunId::as_str),
                    goal_id,
                    target,
                    intent.max_parallel,
                    goal.map(|goal| goal.max_parallel),
                    to_json(intent)?,
                    now(),
                ],
            )?;
            // A run that takes no slot waits for nothing.
let due = intent.max_parallel == 0 || self.turns()?.due.contains(id);
if due { self.mark_running(id).map(|()| Enqueued::Admitted) } else { Ok(Enqueued::Waiting) }
        })
    }

    pub fn turns(&self) -> Result<Turns> {
        Ok(turns(&self.tickets()?))
    }

    /// Gives the run its slot, if its turn has come.
    pub fn admit(&self, id: &RunId) -> Result<bool> {
        self.atomically(
            || if self.turns()?.due.contains(id) { self.mark_running(id).map(|()| true) } else { Ok(false) },
        )
    }

    /// Fixes the outcome of a run that still waits, so that nobody admits it. False if it has a slot or an outcome already.
    pub fn end_if_waiting(&self, id: &RunId, ending: &super::Ending) -> Result<bool> {
        self.atomically(|| {
            if self.turns()?.waiting.contains(id) { self.set_ending(id, ending, 0).map(|()| true) } else { Ok(false) }
        })
    }

    fn mark_running(&self, id: &RunId) -> Result<()> {
        let sql = "UPDATE runs SET status = 'running', started_at = ?1, updated_at = ?1 WHERE id = ?2";
        self.execute(sql, params![now(), id.as_str()])
    }

    /// How many runs have a slot or wait for one.
    pub fn count_tickets(&self) -> Result<usize> {
        let sql = "SELECT count(*) FROM runs WHERE finished_at IS NULL AND ending IS NULL AND max_parallel > 0";
        Ok(self.all(sql, [], |row| row.get::<_, u32>(0))?.pop().unwrap_or(0) as usize)
    }

    fn tickets(&self) -> Result<Vec<Ticket>> {
        let sql = "SELECT id, status = 'running', max_parallel, goal_id, goal_limit, adapter || ' ' || lower(session), isolation
                   FROM runs WHERE finished_at IS NULL AND ending IS NULL AND max_parallel > 0 ORDER BY seq";
        self.all(sql, [], |row| {
            Ok(Ticket {
                id: parsed(row, "id")?,
                running: row.get(1)?,
                cap: row.get::<_, u32>(2)? as usize,
                goal: row.get::<_, Option<String>>(3)?.zip(row.get::<_, Option<u32>>(4)?.map(|limit| limit as usize)),
                claims: [row.get::<_, Option<String>>(5)?, row.get(6)?].into_iter().flatten().collect(),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_waits_for_its_session_holds_back_no_other() {
        let ticket = |(running, session): (bool, &str)| Ticket {
            id: RunId::fresh(),
            running,
            cap: 3,
            goal: None,
            claims: vec![session.into()],
        };
        let tickets = [(true, "a"), (true, "b"), (false, "a"), (false, "a"), (false, "b"), (false, "c")].map(ticket);
        let Turns { waiting, due, in_front } = turns(&tickets);
        assert_eq!((waiting.len(), due), (4, vec![tickets[5].id.clone()]));
        assert_eq!(in_front, [0, 1, 5].map(|at| tickets[at].id.clone()));
    }

    #[test]
    fn no_order_of_arrivals_passes_a_limit_or_starves_a_run() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let ticket = |random: &mut fastrand::Rng| Ticket {
                id: RunId::fresh(),
                running: false,
                cap: 3,
                goal: random.bool().then(|| (format!("goal {}", random.u8(..2)), 2)),
                claims: Vec::from_iter(random.bool().then(|| format!("session {}", random.u8(..3)))),
            };
            let mut tickets: Vec<_> = (0..12).map(|_| ticket(&mut random)).collect();
            for _ in 0..2000 {
                let Some(at) = random.choice(0..tickets.len()) else { break };
                if tickets[at].running {
                    tickets.remove(at);
                } else {
                    tickets[at].running = turns(&tickets).due.contains(&tickets[at].id);
                }
                let running: Vec<_> = tickets.iter().filter(|it| it.running).collect();
                assert!(running.len() <= 3);
                for one in &running {
                    assert!(one.goal.is_none() || running.iter().filter(|it| it.goal == one.goal).count() <= 2);
                    assert!(one.claims.is_empty() || running.iter().filter(|it| it.claims == one.claims).count() == 1);
                }
            }
            assert!(tickets.is_empty());
        }
    }
}
