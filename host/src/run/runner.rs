//! The runner: a detached process that owns one run, from the queue to the audit line.

use super::engine::Engine;
use super::execute::Execution;
use super::recorder::Recorder;
use super::request::Request;
use super::{conclude, handover, prune};
use crate::failure::Result;
use crate::policy::Program;
use crate::store::{self, Ending, Run, RunId, Status};
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;
use std::time::{Duration, Instant};

pub const ROLE: &str = "__runner";
const QUEUE_PAUSE: Duration = Duration::from_millis(20);
const RECOVERY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub struct Work {
    pub program: Program,
    pub request: Request,
}

/// An error here leaves the run active, and the next process that looks at it finishes it.
pub fn main() -> Result<()> {
    let (engine, id, Work { program, request }) = handover::receive()?;
    let run = conclude::stored(&engine, &id)?;
    let (intent, folder) = (run.intent.clone(), engine.folder(&id));
    let agent = engine.agent(&intent.adapter.name)?;
    let mut recorder = Recorder::new(&engine, &id, &intent);
    let turn = recorder.flush().and_then(|()| wait_turn(&engine, &id));
    let started_at = matches!(turn, Ok(true)).then(store::now);
    let (spent, journal) = (OnceCell::new(), OnceCell::new());
    let ending = match turn.and_then(|go| if go { folder.reserve().map(|()| go) } else { Ok(go) }) {
        Ok(true) => Execution {
            engine: &engine,
            id: &id,
            intent: &intent,
            agent,
            program: &program,
            request: &request,
            spent: &spent,
            journal: &journal,
        }
        .run(&mut recorder),
        Ok(false) => Ending { status: Status::Canceled, ..Ending::default() },
        Err(failure) => Ending { error: Some(failure), ..Ending::default() },
    };
    folder.release();
    let known = Run { started_at, progress: recorder.progress().clone(), ..run };
    conclude::ended(&engine, known, recorder.close(ending), journal.into_inner())?;
    prune::now_and_then(&engine)
}

/// False if the run was canceled first.
///
/// Reading the whole queue is dear when a thousand runners do it. So one that is far back only counts the
/// runs before it, and reads again once half of those in its way have left.
fn wait_turn(engine: &Engine, id: &RunId) -> Result<bool> {
    let count_earlier = || engine.store(|store| store.count_earlier(id));
    let mut recovered = Instant::now();
    while !engine.folder(id).cancel_requested() {
        let earlier = count_earlier()?;
        let ahead = engine.store(|store| store.admit(id))?;
        if ahead == 0 {
            return Ok(true);
        }
        let slowness = ahead.min(25) as u32;
        loop {
            std::thread::sleep(QUEUE_PAUSE * slowness);
            // A dead runner holds its slot until someone notices, and no server may be left to do so.
            if recovered.elapsed() > RECOVERY_PAUSE * slowness {
                engine.recover_first(if ahead <= 3 { u32::MAX } else { 32 })?;
                recovered = Instant::now();
                break;
            }
            if ahead <= 3 || engine.folder(id).cancel_requested() || count_earlier()? + ahead / 2 <= earlier {
                break;
            }
        }
    }
    Ok(false)
}
