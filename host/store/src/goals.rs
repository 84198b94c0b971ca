//! Goals. A goal's targets are simply the runs that name it.

use super::{Goal, Run, Store, json, runs, to_json};
use bridge_base::GoalId;
use bridge_base::failure::Result;

impl Store {
    pub fn add_goal(&self, goal: &Goal) -> Result<()> {
        let sql = "INSERT INTO goals (id, created_at, goal) VALUES (?, ?, ?)";
        self.execute(sql, [goal.goal_id.as_str(), &goal.created_at, &to_json(goal)?])
    }

    pub fn goal(&self, id: &GoalId) -> Result<Option<Goal>> {
        Ok(self.all("SELECT goal FROM goals WHERE id = ?", [id.as_str()], |row| json(row, "goal"))?.pop())
    }

    pub fn targets(&self, id: &GoalId) -> Result<Vec<Run>> {
        self.all("SELECT * FROM runs WHERE goal_id = ? ORDER BY seq", [id.as_str()], runs::run)
    }
}
