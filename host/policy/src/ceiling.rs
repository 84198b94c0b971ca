//! The highest tier that a call may have, and how a call picks one.

use crate::{AdminPolicy, Error, Result};
use bridge_manifest::parameter::plain;
use bridge_manifest::{Manifest, Tier};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Serialize, Deserialize)]
pub struct Ceiling {
    /// The operator's.
    pub max_tier: Tier,
    /// Every one of these must agree.
    pub admin: Vec<AdminPolicy>,
}

impl Ceiling {
    pub fn tier(&self) -> Tier {
        self.admin.iter().map(AdminPolicy::ceiling).fold(self.max_tier, Tier::min)
    }

    pub fn audit_prompts(&self) -> bool {
        self.admin.iter().all(|policy| policy.audit_prompts != Some(false))
    }

    /// A default tier above the ceiling is lowered to it. A requested one is refused.
    pub fn choose(
        &self,
        mut asked: Option<Tier>,
        default: Tier,
        options: &Map<String, Value>,
        manifest: &Manifest,
    ) -> Result<Tier> {
        let given =
            || manifest.options.iter().filter_map(|(name, option)| Some((name, option, plain(options.get(name)?))));
        for (name, option, value) in given() {
            match (option.selects.get(&value), asked) {
                (Some(&selected), Some(other)) if selected != other => {
                    return Err(Error::TwoTiers { option: name.clone(), value, selected, other });
                }
                (selected, _) => asked = selected.copied().or(asked),
            }
        }
        let tier = asked.unwrap_or(default.min(self.tier()));
        self.check(tier)?;
        for (name, option, value) in given() {
            if let Some(&needed) = option.needs.get(&value).filter(|needed| **needed > tier) {
                return Err(Error::OptionNeedsTier { option: name.clone(), value, needed });
            }
        }
        Ok(tier)
    }

    pub fn check(&self, tier: Tier) -> Result<()> {
        for policy in &self.admin {
            policy.insist(tier <= policy.ceiling(), format_args!("the tier {tier}"))?;
        }
        if tier <= self.max_tier { Ok(()) } else { Err(Error::AboveCeiling { tier, ceiling: self.max_tier }) }
    }
}
