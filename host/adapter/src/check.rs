//! The plan check: an adapter's invocation becomes a command line only if its manifest declares it.

use super::contract::{self, Invocation};
use bridge_base::failure::{Failure, Kind, invalid};
use bridge_manifest::word::{Piece, Word};
use bridge_manifest::{Argument, Manifest, Tier};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::ffi::OsString;

/// Linux's limit for one argument, its final zero included.
const LONGEST_ARGUMENT: usize = 128 * 1024;

/// What a plan is checked against.
pub struct Conditions<'a> {
    pub manifest: &'a Manifest,
    pub tier: Tier,
    pub confined: bool,
    pub options: &'a Map<String, Value>,
    /// The value of each slot that has one in this run.
    pub slots: &'a BTreeMap<String, OsString>,
}

/// The only thing that the runner will spawn.
#[derive(Debug)]
pub struct CheckedPlan {
    arguments: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    slots: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PlanError {
    #[error("planned the argument `{0}`, which its manifest does not declare for this run")]
    Undeclared(String),
    #[error("planned other arguments than the operator's `args`, in their order")]
    Rearranged,
    #[error("planned to set the variable `{0}`, which its manifest does not declare")]
    Variable(String),
    #[error("used the slot `{0}`, which has no value in this run")]
    EmptySlot(String),
    #[error("put the caller's {0} where it could read as a subcommand")]
    Exposed(String),
    #[error("The {0} starts with `-`, which this CLI would read as a flag; put other text before it.")]
    LeadingDash(String),
    #[error("This CLI takes the {0} as an argument, which holds no NUL and under 128 KiB; put it in a file instead.")]
    Unfit(String),
}

impl PlanError {
    pub fn blame(self, adapter: &str) -> Failure {
        match self {
            Self::LeadingDash(_) | Self::Unfit(_) => invalid(self),
            _ => Kind::AdapterFault.because(format!("The {adapter} adapter {self}; report this to its author.")),
        }
    }
}

impl CheckedPlan {
    pub fn new(plan: &Invocation, conditions: &Conditions<'_>) -> Result<Self, PlanError> {
        let words: Vec<Word> = plan.arguments.iter().map(|pieces| word(pieces)).collect();
        let mut checked = Self { arguments: Vec::new(), env: Vec::new(), slots: Vec::new() };
        let operators = conditions.manifest.generic;
        if operators && !words.iter().eq(conditions.manifest.arguments.iter().map(|argument| &argument.word)) {
            return Err(PlanError::Rearranged);
        }
        let mut flags_ended = false;
        let mut rest = &words[..];
        while let [first, after @ ..] = rest {
            let declared = conditions.manifest.arguments.iter().filter(|it| it.word == *first && conditions.allow(it));
            let length = declared.filter_map(|argument| match after.first() {
                _ if argument.then.is_empty() => Some(1),
                next => next.is_some_and(|next| argument.then.contains(next)).then_some(2),
            });
            let length = length.max().ok_or_else(|| undeclared(rest, conditions.manifest))?;
            for (position, word) in rest[..length].iter().enumerate() {
                let filled = checked.fill(word, conditions)?;
                if let (false, Some(Piece::Slot(slot))) = (flags_ended, word.pieces().first()) {
                    guard_opening_slot(slot, position == 1 || operators, &filled)?;
                }
                checked.arguments.push(filled);
            }
            flags_ended |= checked.arguments.last().is_some_and(|last| length == 1 && last == "--");
            rest = &rest[length..];
        }
        for (name, value) in &plan.env {
            if !conditions.manifest.env.set.contains(name) {
                return Err(PlanError::Variable(bridge_base::text::one_line(name, 80)));
            }
            let value = checked.fill(&word(value), conditions)?;
            checked.env.push((name.into(), value));
        }
        Ok(checked)
    }

    /// The manifest's `interactive` words if the CLI is confined, and then the words of the person at the terminal.
    pub fn interactive(words: &[OsString], conditions: &Conditions<'_>) -> Result<Self, PlanError> {
        let mut checked = Self { arguments: Vec::new(), env: Vec::new(), slots: Vec::new() };
        for declared in conditions.manifest.interactive.iter().filter(|_| conditions.confined) {
            for word in &declared.arguments {
                let filled = checked.fill(word, conditions)?;
                checked.arguments.push(filled);
            }
            for (name, word) in &declared.set {
                let filled = checked.fill(word, conditions)?;
                checked.env.push((name.into(), filled));
            }
        }
        checked.arguments.extend_from_slice(words);
        Ok(checked)
    }

    pub fn arguments(&self) -> &[OsString] {
        &self.arguments
    }

    pub fn env(&self) -> &[(OsString, OsString)] {
        &self.env
    }

    pub fn uses(&self, slot: &str) -> bool {
        self.count(slot) > 0
    }

    pub fn count(&self, slot: &str) -> usize {
        self.slots.iter().filter(|used| *used == slot).count()
    }

    fn fill(&mut self, word: &Word, conditions: &Conditions<'_>) -> Result<OsString, PlanError> {
        let mut filled = OsString::new();
        for piece in word.pieces() {
            match piece {
                Piece::Text(text) => filled.push(text),
                Piece::Slot(slot) => {
                    // Each use of `image` takes the next one.
                    let next = (slot == "image").then(|| format!("image:{}", self.count(slot)));
                    let value = conditions.slots.get(next.as_ref().unwrap_or(slot));
                    filled.push(value.ok_or_else(|| PlanError::EmptySlot(bridge_base::text::one_line(slot, 80)))?);
                    self.slots.push(slot.clone());
                }
            }
            if filled.len() >= LONGEST_ARGUMENT || filled.as_encoded_bytes().contains(&0) {
                return Err(PlanError::Unfit(word.slots().next().unwrap_or("value").into()));
            }
        }
        Ok(filled)
    }
}

impl Conditions<'_> {
    fn allow(&self, argument: &Argument) -> bool {
        argument.tier.is_none_or(|lowest| self.tier >= lowest)
            && (self.confined || !argument.confined)
            && argument.option.as_ref().is_none_or(|name| self.options.get(name) == Some(&Value::Bool(true)))
    }
}

/// Checks an argument that starts with a slot, so that its value cannot be read as a flag or a subcommand. `in_place`
/// means that the argument is a flag's value, or is where the operator put it. Only then is free text allowed.
fn guard_opening_slot(slot: &str, in_place: bool, filled: &OsString) -> Result<(), PlanError> {
    // A session id is not free text: it has only safe characters, and CLIs take it as a bare argument.
    let free_text = matches!(slot, "prompt" | "model" | "schema") || slot.starts_with("option:");
    match filled.as_encoded_bytes().first() {
        _ if free_text && !in_place => Err(PlanError::Exposed(slot.into())),
        Some(b'-') => Err(PlanError::LeadingDash(slot.into())),
        _ => Ok(()),
    }
}

fn undeclared(rest: &[Word], manifest: &Manifest) -> PlanError {
    let takes_value = manifest.arguments.iter().any(|it| Some(&it.word) == rest.first() && !it.then.is_empty());
    let words: Vec<_> = rest.iter().take(1 + usize::from(takes_value)).map(Word::to_string).collect();
    PlanError::Undeclared(bridge_base::text::one_line(&words.join(" "), 120))
}

pub fn word(pieces: &[contract::Piece]) -> Word {
    let convert = |piece: &contract::Piece| match piece {
        contract::Piece::Text(text) => Piece::Text(text.clone()),
        contract::Piece::Slot(name) => Piece::Slot(name.clone()),
    };
    pieces.iter().map(convert).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = r#"
        contract = 1
        name = "t"
        version = "1"
        description = ""
        program = "t"
        options.all.type = "boolean"
        arguments = [
          { word = "run" }, { word = "--" }, { word = "{prompt}" }, { word = "--prompt={prompt}" },
          { word = "-p", then = ["{prompt}"] },
          { word = "-s", then = ["read"] },
          { word = "-s", then = ["write"], tier = "workspace-write" },
          { word = "-s", then = ["off"], confined = true },
          { word = "--all", option = "all" },
        ]"#;

    fn check(line: &str, prompt: &str, tier: Tier, confined: bool) -> Result<Vec<OsString>, PlanError> {
        check_with(&Manifest::parse(MANIFEST).unwrap(), line, prompt, tier, confined)
    }

    fn check_with(
        manifest: &Manifest,
        line: &str,
        prompt: &str,
        tier: Tier,
        confined: bool,
    ) -> Result<Vec<OsString>, PlanError> {
        let pieces = |template: &str| {
            let word = Word::try_from(template.to_owned()).unwrap();
            let convert = |piece: &Piece| match piece.clone() {
                Piece::Text(text) => contract::Piece::Text(text),
                Piece::Slot(name) => contract::Piece::Slot(name),
            };
            word.pieces().iter().map(convert).collect()
        };
        let plan = Invocation {
            arguments: line.split(' ').map(pieces).collect(),
            env: Vec::new(),
            prompt: None,
            stdin: String::new(),
            keep_stdin_open: false,
            extra: Vec::new(),
        };
        let slots = BTreeMap::from([("prompt".to_owned(), prompt.into())]);
        let conditions = Conditions { manifest, tier, confined, options: &Map::new(), slots: &slots };
        CheckedPlan::new(&plan, &conditions).map(|plan| plan.arguments)
    }

    fn undeclared(words: &str) -> Result<Vec<OsString>, PlanError> {
        Err(PlanError::Undeclared(words.into()))
    }

    #[test]
    fn a_value_holds_only_from_its_tier_up() {
        assert_eq!(check("run -s write", "", Tier::WorkspaceWrite, true).unwrap(), ["run", "-s", "write"]);
        assert_eq!(check("run -s write", "", Tier::ReadOnly, true), undeclared("-s write"));
    }

    #[test]
    fn a_sandbox_is_switched_off_only_inside_ours() {
        assert!(check("-s off", "", Tier::ReadOnly, true).is_ok());
        assert_eq!(check("-s off", "", Tier::ReadOnly, false), undeclared("-s off"));
    }

    #[test]
    fn a_flag_needs_its_value_and_its_option() {
        assert_eq!(check("run -s", "", Tier::FullAccess, true), undeclared("-s"));
        assert_eq!(check("read", "", Tier::FullAccess, true), undeclared("read"));
        assert_eq!(check("--all", "", Tier::FullAccess, true), undeclared("--all"));
    }

    #[test]
    fn a_prompt_never_reads_as_a_flag_or_a_subcommand() {
        let check = |line, prompt| check(line, prompt, Tier::ReadOnly, true);
        assert_eq!(check("{prompt}", "login"), Err(PlanError::Exposed("prompt".into())));
        assert_eq!(check("-p {prompt}", "--all"), Err(PlanError::LeadingDash("prompt".into())));
        assert_eq!(check("-p {prompt} {prompt}", "x"), Err(PlanError::Exposed("prompt".into())));
        assert_eq!(check("-- {prompt}", "--all").unwrap(), ["--", "--all"]);
        assert_eq!(check("--prompt={prompt}", "-x {prompt}").unwrap(), ["--prompt=-x {prompt}"]);
    }

    #[test]
    fn a_generic_adapter_can_neither_drop_nor_reorder_the_operators_words() {
        let arguments = ["--safe", "{prompt}"].map(|word| Argument::always(word.to_owned().try_into().unwrap())).into();
        let manifest = Manifest { generic: true, arguments, ..Manifest::parse(MANIFEST).unwrap() };
        let check = |line| check_with(&manifest, line, "hi", Tier::ReadOnly, true);
        assert_eq!(check("--safe {prompt}").unwrap(), ["--safe", "hi"]);
        for line in ["{prompt}", "{prompt} --safe", "--safe {prompt} --safe"] {
            assert_eq!(check(line), Err(PlanError::Rearranged));
        }
    }

    #[test]
    fn a_prompt_too_long_for_an_argument_is_refused_whole() {
        let result = check("-- {prompt}", &"x".repeat(LONGEST_ARGUMENT), Tier::ReadOnly, true);
        assert_eq!(result, Err(PlanError::Unfit("prompt".into())));
    }
}
