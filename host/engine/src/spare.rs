//! A server's spare runner. Once its runs have ended, a server starts the next one's runner, which loads while nobody waits.
//!
//! A spare has no run, no lock and no reach. The run that it gets is checked against the settings and the disk of that moment.

use crate::detached::{Detached, Stage};
use crate::orders::Orders;
use crate::{Engine, exit_notifier, runner};
use bridge_manifest::Tier;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread;
use std::time::Duration;

/// Long enough for a calling agent to read an answer and ask again.
const KEPT_FOR: Duration = Duration::from_secs(60);
/// The call whose run has ended is answered first.
const AFTER_AN_EXIT: Duration = Duration::from_millis(2);

/// Set in a process that keeps a spare.
static SERVER: OnceLock<Weak<Engine>> = OnceLock::new();
static STATE: Mutex<State> = Mutex::new(State { last: None, spare: None });

struct State {
    /// What the latest run was started with, and so what the next probably will be.
    last: Option<(Orders, Tier)>,
    spare: Option<Detached>,
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Engine {
    /// Has this process keep a spare from its first run on. Only on Linux can a runner have its warden ready.
    pub fn keep_a_spare(self: &Arc<Self>) {
        if cfg!(target_os = "linux") {
            SERVER.get_or_init(|| Arc::downgrade(self));
        }
    }
}

pub fn take() -> Option<Detached> {
    state().spare.take().and_then(Detached::woken)
}

/// Call this before a runner can begin with these orders.
pub fn expect_more_like(orders: &Orders, tier: Tier) {
    let Some(server) = SERVER.get() else { return };
    if state().last.replace((orders.without_work(), tier)).is_none() {
        let first = exit_notifier::Mark::now();
        // Without the thread, each call starts its own runner.
        let _ = thread::Builder::new().spawn(move || renew_after_each_exit(server, first));
    }
}

fn renew_after_each_exit(server: &Weak<Engine>, mut mark: exit_notifier::Mark) {
    loop {
        if !mark.sleep_until_an_exit(KEPT_FOR) {
            state().spare = None;
            mark.sleep_until_an_exit(Duration::MAX);
        }
        thread::sleep(AFTER_AN_EXIT);
        mark = exit_notifier::Mark::now();
        let Some(engine) = server.upgrade() else { return };
        // Beside other runs, a spare would only add to a busy machine's processes.
        let is_quiet = engine.runs.store(|store| store.count_tickets()).is_ok_and(|count| count == 0);
        let last = Some(state()).filter(|state| is_quiet && state.spare.is_none()).and_then(|state| state.last.clone());
        if let Some((orders, tier)) = last {
            // If it cannot start, the next call tries again and reports why.
            let spare =
                Detached::start(runner::ROLE, engine.host.env()).map(|it| it.tell(Stage::GetReady(tier), &orders));
            state().spare = spare.ok();
        }
    }
}
