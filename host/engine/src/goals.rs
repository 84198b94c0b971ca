//! Goals: named targets that share an objective and a limit of their own.

use super::engine::Engine;
use super::request::Call;
use super::start::Started;
use bridge_base::GoalId;
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::Status;
use bridge_config::Agent;
use bridge_policy::workspace;
use bridge_store::{Goal, Run, Target};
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
        let (cap, longest) = (self.max_parallel, self.limits.prompt_bytes);
        let max_parallel = u32::try_from(max_parallel.unwrap_or(cap.min(2).into())).ok().filter(|limit| *limit <= cap);
        let max_parallel = max_parallel.ok_or_else(|| {
            invalid(format!("`max_parallel` is above this server's {cap}; lower it, or raise --max-parallel."))
        })?;
        if objective.len() > longest {
            return Err(invalid(format!(
                "The objective is longer than {longest} bytes (limits.prompt_bytes); shorten it."
            )));
        }
        let workspace = match workspace.or_else(|| self.runs.roots.iter().flatten().next().cloned()) {
            Some(workspace) => workspace,
            None => workspace::unmoved(self.host.env().current_folder(), &self.host.policy)?,
        };
        let (goal_id, model) = (GoalId::fresh(), model.map(str::to_owned));
        let goal = Goal {
            goal_id,
            objective: objective.into(),
            workspace,
            model,
            max_parallel,
            created_at: bridge_base::now(),
        };
        self.runs.store(|store| store.add_goal(&goal))?;
        Ok(goal)
    }

    pub fn goal(&self, id: &GoalId) -> Result<Goal> {
        let goal = self.runs.store(|store| store.goal(id))?.filter(|goal| self.runs.sees(&goal.workspace));
        goal.ok_or_else(|| {
            invalid(format!("There is no goal {id} here; it may have been pruned, or be another workspace's."))
        })
    }

    pub fn start_target(&self, goal: &Goal, name: &str, agent: &Agent, mut call: Call) -> Result<Started> {
        if name.len() > LONGEST_NAME || name.contains(char::is_control) {
            let failure = invalid(format!("`target_name` must be one line of at most {LONGEST_NAME} bytes."));
            return Err(self.refuse(agent, &call, failure));
        }
        let instructions =
            format!("This task is the target \"{name}\" of a larger goal. The goal's objective:\n\n{}", goal.objective);
        let target = Target { goal_id: goal.goal_id.clone(), name: name.into(), max_parallel: goal.max_parallel };
        (call.instructions, call.origin.goal) = (Some(instructions), Some(target));
        self.start(agent, &call)
    }

    pub fn targets(&self, goal: &Goal) -> Result<Vec<Run>> {
        self.recover()?;
        let mut targets = self.runs.store(|store| store.targets(&goal.goal_id))?;
        targets.retain(|run| self.runs.sees(&run.intent.workspace));
        Ok(targets)
    }
}

#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GoalStatus {
    Pending,
    Running,
    Failed,
    Canceled,
    Completed,
}

/// A goal is over only when all its targets are.
pub fn goal_status(targets: &[Run]) -> GoalStatus {
    let any = |status| targets.iter().any(|run| run.status == status);
    match () {
        () if targets.is_empty() => GoalStatus::Pending,
        () if any(Status::Queued) || any(Status::Running) => GoalStatus::Running,
        () if any(Status::Failed) => GoalStatus::Failed,
        () if any(Status::Canceled) => GoalStatus::Canceled,
        () => GoalStatus::Completed,
    }
}
