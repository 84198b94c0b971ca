//! Goals: named targets that share an objective and a limit of their own.

use super::engine::Engine;
use super::request::Call;
use super::start::Started;
use crate::failure::{Result, invalid};
use crate::policy::workspace;
use crate::store::{self, Goal, GoalId, Run, Status, Target};
use std::path::PathBuf;

const LONGEST_NAME: usize = 200;

impl Engine {
    /// `workspace` only says which servers may see the goal, unless a target is started in it.
    pub fn create_goal(
        &self,
        objective: &str,
        max_parallel: Option<u64>,
        workspace: Option<PathBuf>,
        model: Option<&str>,
    ) -> Result<Goal> {
        let (cap, longest) = (self.settings.max_parallel, self.settings.limits.prompt_bytes);
        let max_parallel = u32::try_from(max_parallel.unwrap_or(cap.min(2).into())).ok().filter(|limit| *limit <= cap);
        let max_parallel = max_parallel.ok_or_else(|| {
            invalid(format!("`max_parallel` is above this server's {cap}; lower it, or raise --max-parallel."))
        })?;
        if objective.len() > longest {
            return Err(invalid(format!(
                "The objective is longer than {longest} bytes (limits.prompt_bytes); shorten it."
            )));
        }
        let workspace = match workspace.or_else(|| self.roots.iter().flatten().next().cloned()) {
            Some(workspace) => workspace,
            None => workspace::unmoved(&self.settings.current_folder, &self.settings)?,
        };
        let (goal_id, model) = (GoalId::fresh(), model.map(str::to_owned));
        let goal =
            Goal { goal_id, objective: objective.into(), workspace, model, max_parallel, created_at: store::now() };
        self.store(|store| store.add_goal(&goal))?;
        Ok(goal)
    }

    pub fn goal(&self, id: &GoalId) -> Result<Goal> {
        let goal = self.store(|store| store.goal(id))?.filter(|goal| self.sees(&goal.workspace));
        goal.ok_or_else(|| {
            invalid(format!("There is no goal {id} here; it may have been pruned, or be another workspace's."))
        })
    }

    pub fn start_target(&self, goal: &Goal, name: &str, adapter: &str, call: Call) -> Result<Started> {
        let agent = self.agent(adapter)?;
        if name.len() > LONGEST_NAME || name.contains(char::is_control) {
            let failure = invalid(format!("`target_name` must be one line of at most {LONGEST_NAME} bytes."));
            return Err(self.refuse(agent, &call, failure));
        }
        let instructions =
            format!("This task is the target \"{name}\" of a larger goal. The goal's objective:\n\n{}", goal.objective);
        let target = Target { goal_id: goal.goal_id.clone(), name: name.into(), max_parallel: goal.max_parallel };
        self.start(agent, &Call { instructions: Some(instructions), goal: Some(target), ..call })
    }

    pub fn targets(&self, goal: &Goal) -> Result<Vec<Run>> {
        self.recover()?;
        let mut targets = self.store(|store| store.targets(&goal.goal_id))?;
        targets.retain(|run| self.sees(&run.intent.workspace));
        Ok(targets)
    }
}

/// A goal is over only when all its targets are.
pub fn goal_status(targets: &[Run]) -> &'static str {
    let any = |status| targets.iter().any(|run| run.status == status);
    match () {
        () if targets.is_empty() => "pending",
        () if any(Status::Queued) || any(Status::Running) => "running",
        () if any(Status::Failed) => "failed",
        () if any(Status::Canceled) => "canceled",
        () => "completed",
    }
}
