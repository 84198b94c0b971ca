//! Stopping a run. The request is a file in the run's folder, so it needs no database.

use crate::Engine;
use bridge_base::RunId;
use bridge_base::failure::{Failure, Result};
use bridge_base::outcome::Status;
use bridge_store::Run;
use serde::Serialize;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(20);

pub enum Canceled {
    Recorded(Box<Run>),
    Unrecorded(Unrecorded),
}

/// A run that was asked to stop, of which the database can tell nothing.
#[derive(Serialize)]
pub struct Unrecorded {
    pub run_id: RunId,
    pub status: Status,
    pub cancel_requested: bool,
    pub warnings: [String; 1],
}

impl Canceled {
    pub fn status(&self) -> Status {
        match self {
            Self::Recorded(run) => run.status,
            Self::Unrecorded(run) => run.status,
        }
    }
}

impl Engine {
    /// Asks for a stop and waits up to `patience` for it. A finished run stays as it is.
    pub fn cancel(&self, id: &RunId, patience: Duration) -> Result<Canceled> {
        // A process that a signal has stopped may hold the database.
        self.runs.continue_stopped(id);
        let run = match self.run(id) {
            Ok(run) => run,
            // The run is another workspace's.
            Err(failure) if self.runs.store(|store| store.run(id)).is_ok_and(|run| run.is_some()) => {
                return Err(failure);
            }
            Err(failure) if self.runs.folder(id).is_claimed() => return self.cancel_unrecorded(id, patience, &failure),
            Err(failure) => return Err(failure),
        };
        if !run.status.is_final() {
            self.runs.request_cancel(id)?;
        } else if run.intent.series.is_some() {
            // Its conductor died, and has left them working.
            for step in self.runs.store(|store| store.active_steps(id))? {
                self.cancel(&step, patience)?;
            }
        }
        let waited = self.wait_for(id, Some(patience), |_| false);
        waited
            .map(|run| Canceled::Recorded(run.into()))
            .or_else(|failure| self.cancel_unrecorded(id, patience, &failure))
    }

    /// Nothing then tells whose workspace the run is in, so knowing its id has to be enough.
    fn cancel_unrecorded(&self, id: &RunId, patience: Duration, cause: &Failure) -> Result<Canceled> {
        self.runs.request_cancel(id)?;
        let (folder, start) = (self.runs.folder(id), Instant::now());
        while folder.is_claimed() && start.elapsed() < patience {
            std::thread::sleep(PAUSE);
        }
        Ok(Canceled::Unrecorded(Unrecorded {
            run_id: id.clone(),
            status: if folder.is_claimed() { Status::Running } else { Status::Canceled },
            cancel_requested: true,
            warnings: [format!("The run was told to stop, but its record cannot be read. {cause}")],
        }))
    }
}
