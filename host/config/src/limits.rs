//! `[limits]` in the config file.

use bridge_base::failure::{Result, invalid};
use bridge_policy::RunLimits;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU64;

const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub prompt_bytes: usize,
    pub line_bytes: usize,
    pub answer_bytes: usize,
    pub adapter_file_bytes: u64,
    pub adapter_memory_bytes: usize,
    pub adapter_call_ms: u64,
    pub adapter_return_bytes: usize,
    pub queued_runs: usize,
    /// How long a connection is held while the person is asked. With 0, nobody is asked.
    pub question_seconds: u32,
    pub event_bytes: u64,
    /// How much of what one run deletes or overwrites is kept for undo.
    pub journal_bytes: u64,
    /// Finished runs are pruned past this age, and oldest first while they take more than `keep_bytes`.
    pub keep_days: u32,
    pub keep_bytes: u64,
    memory_bytes: Option<NonZeroU64>,
    processes: Option<NonZeroU64>,
    tmp_bytes: Option<NonZeroU64>,
}

impl Limits {
    pub(crate) fn for_runs(&self) -> RunLimits {
        RunLimits { memory_bytes: self.memory_bytes, processes: self.processes, tmp_bytes: self.tmp_bytes }
    }

    pub fn for_guest(&self) -> bridge_adapter::GuestLimits {
        bridge_adapter::GuestLimits {
            memory_bytes: self.adapter_memory_bytes,
            call_time: std::time::Duration::from_millis(self.adapter_call_ms),
            return_bytes: self.adapter_return_bytes,
        }
    }

    pub fn check_prompt(&self, size: usize) -> Result<()> {
        let limit = self.prompt_bytes;
        if size > limit {
            return Err(invalid(format!(
                "The prompt has {size} bytes and the limit is {limit} (limits.prompt_bytes); put the text in a workspace file."
            )));
        }
        Ok(())
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            prompt_bytes: 4 * MIB,
            line_bytes: 32 * MIB,
            answer_bytes: 16 * MIB,
            adapter_file_bytes: 64 * MIB as u64,
            adapter_memory_bytes: 256 * MIB,
            adapter_call_ms: 5000,
            adapter_return_bytes: 64 * MIB,
            queued_runs: 1000,
            question_seconds: 60,
            event_bytes: 32 * MIB as u64,
            journal_bytes: 1024 * MIB as u64,
            keep_days: 30,
            keep_bytes: 2048 * MIB as u64,
            memory_bytes: None,
            processes: None,
            tmp_bytes: None,
        }
    }
}
