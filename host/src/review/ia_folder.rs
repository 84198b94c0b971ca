//! Finds the agents and the workspace of a forum folder that ia-bridge-mcp wrote. Its context is prose, so they have to
//! be searched for.

use super::steps::Role;
use std::path::{Path, PathBuf};

/// The lines above the commits and the diff.
fn head(context: &str) -> impl Iterator<Item = &str> {
    context.lines().take_while(|line| !line.starts_with("```") && !line.starts_with("diff --git"))
}

/// What follows the label, if the line is about who has this role.
fn about(role: Role, line: &str) -> Option<&str> {
    let (label, rest) = line.split_once(':')?;
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    let (label, key) = (letters(label), letters(role.key()));
    (label.trim_end_matches("model").trim_end_matches("id") == key).then_some(rest)
}

pub fn agent<'a>(role: Role, context: &str, known: &[&'a str]) -> Option<&'a str> {
    let words = head(context)
        .filter_map(|line| about(role, line))
        .flat_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)));
    words.into_iter().find_map(|word| known.iter().find(|id| id.eq_ignore_ascii_case(word)).copied())
}

/// The context without the lines that say which agent has which role.
pub fn without_agents(context: &str) -> String {
    let head = head(context).count();
    let names_one = |line: &str| Role::ALL.into_iter().any(|role| about(role, line).is_some());
    let kept = context.lines().enumerate().filter(|(at, line)| *at >= head || !names_one(line));
    kept.map(|(_, line)| format!("{line}\n")).collect()
}

/// The folder named `repository` that the context mentions.
pub fn workspace(context: &str, repository: &str) -> Option<PathBuf> {
    let paths =
        head(context).filter_map(|line| Some(Path::new(line[line.find('/')?..].trim_end_matches(['`', '*', ' ']))));
    paths.into_iter().find(|path| path.ends_with(repository)).map(Path::to_owned)
}
