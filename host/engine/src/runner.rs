//! The runner: a detached process that owns one run, from its slot to its audit line.

use crate::detached::{self, Stage};
use crate::execute::{self, Early, Execution, Leftovers};
use crate::exit_notifier;
use crate::orders::Orders;
use crate::recorder::Recorder;
use crate::request::Request;
use crate::{Engine, conclude, prune};
use bridge_adapter::{Guest, Loading};
use bridge_base::failure::{AtPath, Kind, Result, denied};
use bridge_base::{RunId, text};
use bridge_config::{Agent, Agents};
use bridge_exec::EarlyWarden;
use bridge_policy::{PrivateInEtc, Program};
use bridge_store::{Ending, PromptRecord, RunFolder};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

pub const ROLE: &str = "__runner";

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub program: Program,
    pub workspace: PathBuf,
    /// The operator's workspace, at or above that.
    pub root: PathBuf,
    pub asks: bool,
    /// A prompt that is kept in the run's folder is left out, so that it takes no memory while the run waits.
    pub request: Request,
}

/// What a runner can do before it knows its run.
struct Ready {
    orders: Orders,
    engine: Engine,
    agent: Agent,
    guest: Loading,
}

impl Ready {
    fn new(orders: &Orders) -> Result<Self> {
        let (engine, Agents(agents)) = orders.unpack()?;
        let [agent] =
            <[Agent; 1]>::try_from(agents).or(Err(Kind::Interrupted.because("The orders must name one agent.")))?;
        Ok(Self { orders: orders.without_work(), guest: load(&engine, &agent), engine, agent })
    }
}

fn load(engine: &Engine, agent: &Agent) -> Loading {
    Guest::load(&agent.adapter, &engine.host.cache, engine.limits.for_guest())
}

/// An error here leaves the run active, and the next process that looks at it finishes it.
pub fn main() -> Result<()> {
    detached::detach();
    let (mut warden, mut early, mut in_etc) = (EarlyWarden::start(), None, PrivateInEtc::default());
    loop {
        match detached::receive()? {
            None => return Ok(()),
            Some((Stage::GetReady(tier), orders)) => {
                let Ready { engine, .. } = early.insert(Ready::new(&orders)?);
                warden.prepare(&engine.host.policy, tier);
                in_etc = PrivateInEtc::find();
                engine.host.policy.places.private_in_etc = Some(in_etc.clone().into());
                engine.host.policy.warm_up();
                // This only opens the database early. A run opens it again, and reports any error.
                let _ = engine.runs.store(|store| store.run(&RunId::fresh()));
                LazyLock::force(&bridge_audit::IDENTITY);
            }
            Some((Stage::CallIsComing, _)) => in_etc.check_until(detached::has_message),
            Some((Stage::Run, orders)) => {
                let (in_etc, early) = (in_etc.renew(), early.filter(|early| early.orders.has_setup_of(&orders)));
                let ready = early.map_or_else(|| Ready::new(&orders), Ok);
                let read = ready.and_then(|ready| Ok((ready, orders.work()?)));
                // The lock is the run's log, which an error has to reach.
                let (mut ready, (id, work)) = read.inspect_err(|_| drop(detached::take_lock()))?;
                ready.engine.host.policy.places.private_in_etc = Some(in_etc);
                drop(orders);
                return run(ready, warden, id, work);
            }
        }
    }
}

fn run(Ready { engine, agent, guest, .. }: Ready, mut warden: EarlyWarden, id: RunId, work: Assignment) -> Result<()> {
    // The run may have waited, and the settings may have been tightened meanwhile.
    let refreshed = engine.refreshed(&agent, Some(&work.workspace));
    let (current, agent) =
        refreshed.as_ref().ok().and_then(Option::as_ref).map_or((&engine, &agent), |(it, agent)| (it, agent));
    warden.prepare(&current.host.policy, work.request.tier);
    let guest = if let Ok(Some(_)) = refreshed { load(current, agent) } else { guest };
    guest.expect_a_plan();
    let folder = engine.runs.folder(&id);
    let reach = if let Ok(None) = refreshed { execute::early_reach(current, agent, &work, &folder) } else { None };
    if !detached::take_lock()? {
        return Ok(());
    }
    let (early, Assignment { program, root, asks, mut request, .. }) = (Early { warden, guest, reach }, work);
    engine.runs.stay()?;
    let run = conclude::stored(&engine, &id)?;
    let intent = run.intent.clone();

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
    std::thread::sleep(Duration::from_millis(1));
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
