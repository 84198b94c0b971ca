//! The ignore rules for a private copy. The copy's root is the workspace, which may lie below the repository's root.

use bridge_base::files;
use bridge_base::paths::{self, Trail};
use bridge_policy::Places;
use bridge_policy::git::{self, Repository};
use bridge_policy::git_config::values;
use std::path::Path;
use wildmatch::WildMatch;

/// The folders that are ignored when there is no repository to supply rules.
const WITHOUT_GIT: &str = "node_modules/\n.venv/\n";

/// The ignore rules that apply to `folder` from outside it, weakest first, rewritten to be relative to `folder`.
pub fn reaching(folder: &Path, repository: Option<&Repository>, places: &Places) -> String {
    let users = files::small_text(&git::user_excludes(places)).unwrap_or_default();
    let Some(Repository { root, common_dir, .. }) = repository else { return format!("{users}\n{WITHOUT_GIT}") };
    // No link is followed, since an agent could have made one to a file that the agent cannot read itself.
    let read = |file: &Path| files::small_text(file).filter(|_| Trail::of(file).links.is_empty()).unwrap_or_default();
    let named = values(&common_dir.join("config"), "core.excludesfile")
        .pop()
        .map(|file| paths::expand(&file, &places.home, root));
    let own = named.filter(|file| paths::inside_any(&paths::resolve(file), &[root.clone(), common_dir.clone()]));
    let mut sources =
        vec![(root.as_path(), own.map_or(users, |file| read(&file))), (root, read(&common_dir.join("info/exclude")))];
    let above: Vec<_> = folder.ancestors().skip(1).take_while(|it| it.starts_with(root)).collect();
    sources.extend(above.into_iter().rev().map(|it| (it, read(&it.join(".gitignore")))));
    let rules = sources.iter().flat_map(|(base, text)| {
        let below = folder.strip_prefix(base).unwrap_or(Path::new(""));
        text.lines().filter_map(move |rule| moved_down(rule, below))
    });
    rules.map(|rule| rule + "\n").collect()
}

/// Rewrites `rule` to be relative to the subfolder `below`. None if the rule is about another part of the tree.
fn moved_down(rule: &str, below: &Path) -> Option<String> {
    let (negation, pattern) = rule.strip_prefix('!').map_or(("", rule), |pattern| ("!", pattern));
    if below.as_os_str().is_empty() || rule.starts_with('#') || !pattern.trim_end().trim_end_matches('/').contains('/')
    {
        return Some(rule.into());
    }
    let mut rest = pattern.trim_start_matches('/');
    for name in below {
        let (first, after) = rest.split_once('/')?;
        if first == "**" {
            break;
        }
        rest =
            Some(after).filter(|after| !after.is_empty() && WildMatch::new(first).matches(&name.to_string_lossy()))?;
    }
    Some(format!("{negation}/{rest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_from_above_keeps_its_meaning_below() {
        for (rule, moved) in [
            ("target/", Some("target/")),
            ("!*.keep", Some("!*.keep")),
            ("/dist", None),
            ("/apps/web/", None),
            ("apps/api/out", None),
            ("apps/*/out/", Some("/out/")),
            ("!/apps/web/a/b", Some("!/a/b")),
            ("**/gen/x", Some("/**/gen/x")),
            ("apps/**/x", Some("/**/x")),
        ] {
            assert_eq!(moved_down(rule, "apps/web".as_ref()).as_deref(), moved, "{rule}");
        }
    }
}
