//! How much of the machine a run may take.

use crate::{AdminPolicy, Policy};
use bridge_base::failure::{Failure, Kind};
use bridge_confine::{Exceeded, Limits};
use serde::{Deserialize, Serialize};
use std::num::NonZeroU64;

const PROCESSES: u64 = 8192;
const TMP_BYTES: u64 = 32 << 30;

/// The operator's limits or an administrator's, as far as they are set.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunLimits {
    pub memory_bytes: Option<NonZeroU64>,
    pub processes: Option<NonZeroU64>,
    pub tmp_bytes: Option<NonZeroU64>,
}

type Key = fn(&RunLimits) -> Option<NonZeroU64>;

impl Policy {
    /// Each is the operator's or the default, lowered to the administrators'.
    pub fn limits(&self) -> Limits {
        let of = |key: Key, default: fn() -> u64| {
            let caps = self.ceiling.admin.iter().filter_map(|policy| key(&policy.limits));
            caps.map(NonZeroU64::get).fold(key(&self.jail.limits).map_or_else(default, NonZeroU64::get), u64::min)
        };
        Limits {
            memory_bytes: of(|it| it.memory_bytes, || bridge_confine::machine_memory() / 4 * 3),
            processes: of(|it| it.processes, || PROCESSES),
            tmp_bytes: of(|it| it.tmp_bytes, || TMP_BYTES),
        }
    }

    /// Names the limit that has ended a run, and who can raise it.
    pub fn past_limit(&self, exceeded: Exceeded) -> Failure {
        let (limits, ended) = (self.limits(), "The run was ended, since");
        let (what, value, unit, name, key): (_, _, _, _, Key) = match exceeded {
            Exceeded::Memory => {
                ("it took", limits.memory_bytes, "bytes of memory", "memory_bytes", |it| it.memory_bytes)
            }
            Exceeded::Processes => {
                ("it had", limits.processes, "processes and threads", "processes", |it| it.processes)
            }
            Exceeded::Tmp => ("its TMPDIR held", limits.tmp_bytes, "bytes", "tmp_bytes", |it| it.tmp_bytes),
            Exceeded::Unlisted => {
                return Kind::Limit.because(format!(
                    "{ended} a folder in its TMPDIR cannot be listed, and the disk has meanwhile lost more than limits.tmp_bytes or half \
                     of its free space; keep such folders out of TMPDIR."
                ));
            }
            Exceeded::Disk => {
                return Kind::Limit.because(format!(
                    "{ended} its TMPDIR held more than its disk had left, which no limits.tmp_bytes allows; free some space."
                ));
            }
        };
        let is_the_cap = |policy: &&AdminPolicy| key(&policy.limits).is_some_and(|cap| cap.get() == value);
        let advice = match self.ceiling.admin.iter().find(is_the_cap) {
            Some(policy) => format!("the administrator's policy {} sets that", policy.file.display()),
            None => "if it needs more, raise that in the config".into(),
        };
        Kind::Limit.because(format!("{ended} {what} more than {value} {unit} (limits.{name}); {advice}."))
    }
}
