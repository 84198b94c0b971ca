//! How much a run may do, and how a call picks that.

use crate::adapter::{Manifest, parameter::plain};
use crate::failure::{Result, denied, invalid};
use crate::settings::Settings;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tier {
    ReadOnly,
    #[default]
    WorkspaceWrite,
    FullAccess,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&crate::text::name_of(self))
    }
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::ReadOnly, Self::WorkspaceWrite, Self::FullAccess];

    /// What a call asks for is granted or refused, never lowered. Only a default bows to the ceiling.
    pub(crate) fn choose(
        mut asked: Option<Self>,
        default: Self,
        options: &Map<String, Value>,
        manifest: &Manifest,
        settings: &Settings,
    ) -> Result<Self> {
        let given =
            || manifest.options.iter().filter_map(|(name, option)| Some((name, option, plain(options.get(name)?))));
        for (name, option, value) in given() {
            match (option.selects.get(&value), asked) {
                (Some(&selected), Some(other)) if selected != other => {
                    let message =
                        format!("`{name}: {value}` picks {selected} but the call also picks {other}; give one.");
                    return Err(invalid(message));
                }
                (selected, _) => asked = selected.copied().or(asked),
            }
        }
        let tier = asked.unwrap_or(default.min(settings.ceiling()));
        tier.check(settings)?;
        for (name, option, value) in given() {
            if let Some(needed) = option.needs.get(&value).filter(|needed| **needed > tier) {
                return Err(denied(format!(
                    "`{name}: {value}` needs the tier {needed}; pick that tier or leave it out."
                )));
            }
        }
        Ok(tier)
    }

    pub(crate) fn check(self, settings: &Settings) -> Result<()> {
        for policy in &settings.admin {
            policy.insist(self <= policy.ceiling(), format_args!("the tier {self}"))?;
        }
        if self <= settings.max_tier {
            return Ok(());
        }
        let ceiling = settings.max_tier;
        Err(denied(format!(
            "The tier {self} is above this server's ceiling, {ceiling}; pick a lower one, or have the operator \
             start bridge-host with --max-tier {self}."
        )))
    }

    /// Whether a run at this tier is confined. With no sandbox it is refused, unless the operator said otherwise.
    pub(crate) fn confined(self, settings: &Settings) -> Result<bool> {
        match self {
            Self::FullAccess => Ok(false),
            _ if bridge_confine::available(&settings.mode) => Ok(true),
            _ if settings.allow_unconfined => Ok(false),
            _ => Err(denied(
                "This machine offers no sandbox, so nothing runs; enable Landlock (Linux 5.13 or newer), \
                 or accept unconfined runs with --allow-unconfined.",
            )),
        }
    }
}
