//! Chooses among the methods that an agent advertises for `authenticate`.
//!
//! The protocol marks only terminal methods as needing a person, so the rest is read from each method's own words.

use serde_json::Value;

use crate::{Json, cut};

const MAX_METHODS: usize = 32;
const STORED: &[&str] = &["cached", "existing", "saved", "stored"];
const INTERACTIVE: &[&str] = &["browser", "chatgpt", "device", "interactive", "oauth", "oauth2", "sso", "terminal"];

/// How well a method fits a run that has nobody to ask. The best comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// The agent names it as the one that it would use itself.
    Default,
    /// It uses a stored sign-in, or a variable that is set.
    Ready,
    /// Nothing is known against it.
    Plain,
    /// It takes a key, which the agent may have in a file.
    NeedsKey,
}

/// The ids of an agent's methods, and the choice among them.
#[derive(Debug, Default)]
pub(super) struct Methods {
    ids: Vec<String>,
    best: Option<String>,
}

impl Methods {
    /// `agent` is the result of `initialize`, and `variables` names the variables that are set.
    pub(super) fn new(agent: &Value, variables: &[String]) -> Self {
        let methods = agent["authMethods"].items().iter().filter(|it| it["id"].is_string()).take(MAX_METHODS);
        let default = &agent["_meta"]["defaultAuthMethodId"];
        let fits: Vec<_> = methods.map(|it| (it["id"].text(), fit(it, it["id"] == *default, variables))).collect();
        let top = fits.iter().filter_map(|(_, fit)| *fit).min();
        let mut best = fits.iter().filter(|(_, fit)| fit.is_some() && *fit == top);
        // Two methods that fit equally well may be two accounts, so neither is chosen.
        let best = best.next().filter(|_| best.next().is_none()).map(|(id, _)| (*id).to_owned());
        Self { ids: fits.iter().map(|(id, _)| cut(id, 100)).collect(), best }
    }

    /// The one method that fits best, if there is just one.
    pub(super) fn best(&self) -> Option<&str> {
        self.best.as_deref()
    }

    pub(super) fn ids(&self) -> &[String] {
        &self.ids
    }
}

/// A method that needs a person, or a variable that is not set, has no fit.
fn fit(method: &Value, is_default: bool, variables: &[String]) -> Option<Fit> {
    let is_set = |name: &str| variables.iter().any(|variable| variable == name);
    let text = cut(&["id", "name", "description"].map(|key| method[key].text()).join(" "), 2000);
    let lower = text.to_ascii_lowercase().replace("non-interactive", "");
    let says = |words: &[&str]| lower.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| words.contains(&word));
    // An id such as `xai.api_key` spells the name of its variable.
    let spelled = method["id"].text().to_ascii_uppercase().replace(['-', '.'], "_");
    let mut named = text.split(|c: char| c != '_' && !c.is_ascii_alphanumeric()).chain([spelled.as_str()]);
    let has_key = named.any(is_set);
    let meta = &method["_meta"];
    let usable = match method["type"].as_str().or(meta["type"].as_str()).unwrap_or("agent") {
        "env_var" => {
            let required = method["vars"].items().iter().filter(|variable| variable["optional"] != true);
            let names = required.map(|variable| variable["name"].text()).chain(method["varName"].as_str());
            names.map(is_set).reduce(|all, set| all && set).unwrap_or(has_key).then_some(Fit::Ready)
        }
        "agent" if !meta["terminal-auth"].is_null() || !meta["gateway"].is_null() => None,
        "agent" if has_key || says(STORED) && !says(&["browser"]) => Some(Fit::Ready),
        "agent" if says(INTERACTIVE) || lower.contains("in with ") && !says(&["key", "token"]) => None,
        "agent" if says(&["key"]) => Some(Fit::NeedsKey),
        "agent" => Some(Fit::Plain),
        _ => None,
    };
    usable.map(|fit| if is_default { Fit::Default } else { fit })
}
