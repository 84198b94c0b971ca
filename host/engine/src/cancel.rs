//! Stopping a run. The request is a file in the run's folder, so it needs no database.

use crate::Engine;
use bridge_base::RunId;
use bridge_base::failure::{Failure, Result, invalid};
use bridge_base::outcome::Status;
use bridge_store::Run;
use serde::Serialize;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(20);
const LONGEST_LOOK: Duration = Duration::from_secs(2);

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
        let run = match self.look_up(id) {
            Ok(Some(_)) => self.run(id)?,
            Ok(None) if !self.runs.folder(id).is_claimed() => self.run(id)?,
            Ok(None) => return self.cancel_unrecorded(id, patience, &invalid("The database does not know it.")),
            Err(failure) if self.runs.folder(id).is_claimed() || self.runs.folder(id).cancel_requested() => {
                return self.cancel_unrecorded(id, patience, &failure);
            }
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

    /// If the database keeps this waiting, the run is told to stop meanwhile.
    fn look_up(&self, id: &RunId) -> Result<Option<Run>> {
        let ((_looking, done), folder) = (mpsc::channel::<()>(), self.runs.folder(id));
        // Without the thread, the stop only comes later. It is asked for again then, and an error is reported.
        let _ = std::thread::Builder::new().spawn(move || {
            (done.recv_timeout(LONGEST_LOOK) == Err(RecvTimeoutError::Timeout)).then(|| folder.request_cancel())
        });
        self.runs.store(|store| store.run(id))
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
