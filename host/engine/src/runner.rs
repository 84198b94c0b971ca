//! The runner: a detached process that owns one run, from its slot to its audit line.

use crate::execute::{Early, Execution, Leftovers};
use crate::exit_notifier;
use crate::recorder::Recorder;
use crate::request::Request;
use crate::{conclude, orders, prune};
use bridge_adapter::Guest;
use bridge_base::failure::{AtPath, Kind, Result, denied};
use bridge_base::text;
use bridge_exec::EarlyWarden;
use bridge_policy::Program;
use bridge_store::{Ending, PromptRecord, RunFolder};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

pub const ROLE: &str = "__runner";

#[derive(Serialize, Deserialize)]
pub struct Work {
    pub program: Program,
    pub workspace: PathBuf,
    /// The operator's workspace, at or above that.
    pub root: PathBuf,
    pub asks: bool,
    /// A prompt that is kept in the run's folder is left out, so that it takes no memory while the run waits.
    pub request: Request,
}

/// An error here leaves the run active, and the next process that looks at it finishes it.
pub fn main() -> Result<()> {
    let Some(()) = orders::take_lock() else { return Ok(()) };
    let mut warden = EarlyWarden::start();

    let Some((mut engine, agents, id, Work { program, workspace, root, asks, mut request })) = orders::receive()?
    else {
        return Ok(());
    };
    engine.host.policy.places.private_in_etc = Some(Arc::new(LazyLock::new(orders::private_in_etc)));
    let [agent] = &*agents else { return Err(Kind::Interrupted.because("The orders must name one agent.")) };
    // The run may have waited, and the settings may have been tightened meanwhile.
    let refreshed = engine.refreshed(agent, Some(&workspace));
    let (current, agent) =
        refreshed.as_ref().ok().and_then(Option::as_ref).map_or((&engine, agent), |(it, agent)| (it, agent));
    warden.prepare(&current.host.policy, request.tier);
    let early = Early { warden, guest: Guest::load(&agent.adapter, &current.host.cache, current.limits.for_guest()) };
    let run = conclude::stored(&engine, &id)?;
    let (intent, folder) = (run.intent.clone(), engine.runs.folder(&id));

    let (mut recorder, mut left) = (Recorder::new(&engine.runs, engine.limits, &id, &intent), Leftovers::default());
    if let Ok(Some(_)) = refreshed {
        recorder.set_terms(current.terms(&agent.settings.grants, &root));
    }
    let allowed = match &refreshed {
        Err(failure) => Err(failure.clone()),
        Ok(_)
            if current.host.policy.jail.network == intent.task.network
                && agent.adapter.digest == intent.adapter.digest =>
        {
            Ok(())
        }
        Ok(_) => Err(denied("The run's network or adapter was changed while it waited; start it again.")),
    };
    // A starter that had a slot for the run has done both while this process loaded.
    let announced = if run.progress.runner_pid.is_some() && recorder.progress().newer_terms.is_none() {
        Ok(())
    } else {
        recorder.flush()
    };
    let ready = allowed.and(announced).and_then(|()| folder.reserve());
    let ending = match ready.and_then(|()| restore_prompt(&mut request, &intent.prompt, &folder)) {
        Ok(()) => Execution {
            engine: current,
            root: &root,
            asks,
            folder: &folder,
            id: &id,
            intent: &intent,
            agent,
            program: &program,
            request: &request,
        }
        .run(early, &mut recorder, &mut left),
        Err(failure) => Ending { error: Some(failure), ..Ending::default() },
    };
    folder.release();
    conclude::recorded(&engine, run, recorder, ending, left.journal.take())?;
    exit_notifier::notify();
    // The waiter has just been woken, perhaps on this core, and what is left to do is not urgent.
    std::thread::yield_now();
    prune::now_and_then(&engine)
}

fn restore_prompt(request: &mut Request, record: &PromptRecord, folder: &RunFolder) -> Result<()> {
    if record.kept && request.prompt.is_empty() {
        request.prompt = std::fs::read_to_string(folder.prompt()).storing(&folder.prompt())?;
        if text::sha256(&request.prompt) != record.sha256 {
            return Err(
                Kind::Interrupted.because("The run's stored prompt was changed before it began; start it again.")
            );
        }
    }
    Ok(())
}
