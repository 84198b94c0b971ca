//! git's config files: what they say, which programs they name, and which changes to them are harmless.

use bridge_base::files;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const LARGEST: u64 = 16 << 20;

/// Keys that name a file or folder from which git takes programs.
const PROGRAM_PLACES: &[&str] = &["core.hookspath", "core.fsmonitor", "init.templatedir"];

/// Keys that hold a command line which git runs in the course of everyday commands.
#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "hook.*.command", "filter.*.clean", "filter.*.smudge", "filter.*.process", "diff.external", "diff.*.command",
    "diff.*.textconv", "merge.*.driver", "core.fsmonitor", "core.editor", "core.pager", "core.sshcommand", "core.askpass",
    "core.gitproxy", "core.alternaterefscommand", "sequence.editor", "interactive.difffilter", "credential.helper",
    "credential.*.helper", "gpg.program", "gpg.*.program", "gpg.*.defaultkeycommand", "remote.*.uploadpack",
    "remote.*.receivepack", "submodule.*.update", "trailer.*.cmd", "trailer.*.command", "gc.recentobjectshook",
    "difftool.*.cmd", "mergetool.*.cmd", "pager.*",
];

/// The keys that a run may set, which are those that `init`, `clone` and everyday commands write. None names a program,
/// a file or more config.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase",
    "core.precomposeunicode", "core.symlinks", "core.autocrlf", "core.safecrlf", "core.eol", "core.quotepath",
    "core.longpaths", "core.sparsecheckout", "core.sparsecheckoutcone", "core.untrackedcache", "core.splitindex",
    "index.sparse", "extensions.objectformat", "extensions.refstorage", "extensions.worktreeconfig", "user.name",
    "user.email", "init.defaultbranch", "commit.gpgsign", "tag.gpgsign", "pull.rebase", "pull.ff", "push.default",
    "push.autosetupremote", "fetch.prune", "merge.conflictstyle", "rerere.enabled", "gc.auto", "gc.autodetach",
    "maintenance.auto", "lfs.repositoryformatversion", "advice.*", "color.ui", "branch.*.remote", "branch.*.merge",
    "branch.*.rebase", "branch.*.description", "remote.*.url", "remote.*.pushurl", "remote.*.fetch", "remote.*.tagopt",
    "remote.*.mirror", "remote.*.prune", "remote.*.promisor", "remote.*.partialclonefilter", "submodule.active",
    "submodule.*.active", "submodule.*.url", "submodule.recurse", "diff.renames", "diff.algorithm", "rebase.autostash",
    "rebase.autosquash", "merge.ff", "log.date", "status.showuntrackedfiles", "core.whitespace", "feature.manyfiles",
];

#[derive(Clone, PartialEq)]
pub struct Entry {
    /// In lower case, with `*` in place of a subsection: `remote.*.url`.
    key: String,
    subsection: Option<Vec<u8>>,
    value: Vec<u8>,
}

impl Entry {
    /// A key that ends in `.*` stands for every name directly in its section.
    fn is_any(&self, keys: &[&str]) -> bool {
        let section = self.key.split_once('.').filter(|_| self.subsection.is_none()).map(|(section, _)| section);
        keys.iter().any(|key| *key == self.key || section.is_some() && key.strip_suffix(".*") == section)
    }
}

pub fn parse(bytes: &[u8]) -> io::Result<Vec<Entry>> {
    let file = gix_config::File::from_bytes_no_includes(bytes, gix_config::file::Metadata::api(), Default::default());
    let (file, mut entries) = (file.map_err(|error| io::Error::other(error.to_string()))?, Vec::new());
    for section in file.sections() {
        let subsection = section.header().subsection_name().map(|name| name.to_vec());
        let start = format!("{}{}", section.header().name(), if subsection.is_some() { ".*" } else { "" });
        entries.extend(section.body().into_iter().map(|(name, value)| Entry {
            key: format!("{start}.{name}").to_ascii_lowercase(),
            subsection: subsection.clone(),
            value: value.into(),
        }));
    }
    Ok(entries)
}

/// The same config with what `keep` makes of each value. It gets the key in the form of [`Entry::key`].
pub fn rewritten(bytes: &[u8], keep: impl Fn(&str, &str) -> Option<String>) -> Option<String> {
    let file =
        gix_config::File::from_bytes_no_includes(bytes, gix_config::file::Metadata::api(), Default::default()).ok()?;
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    let mut text = String::new();
    for section in file.sections() {
        let (name, subsection) = (section.header().name(), section.header().subsection_name());
        let start = match subsection.map(|it| crate::tools::secrets::clean_urls(&it.to_string())) {
            Some(clean) => (format!("[{name} {}]\n", quoted(&clean)), format!("{name}.*")),
            None => (format!("[{name}]\n"), name.to_string()),
        };
        text += &start.0;
        for (key, value) in section.body() {
            let is_bare = value.is_empty() && section.body().value_implicit(key.as_ref()) == Some(None);
            let kept = keep(&format!("{}.{key}", start.1).to_ascii_lowercase(), &value.to_string());
            text.extend(
                kept.map(|it| if is_bare { format!("\t{key}\n") } else { format!("\t{key} = {}\n", quoted(&it)) }),
            );
        }
    }
    Some(text)
}

/// A file that is missing, or that git could not open either, has no entries.
pub fn read(config: &Path) -> io::Result<Vec<Entry>> {
    match config.canonicalize().and_then(|real| files::private().read(true).open(real)) {
        Ok(file) if file.metadata()?.is_file() => parse(&files::read_at_most(file, LARGEST)?),
        _ => Ok(Vec::new()),
    }
}

pub fn paths(entries: &[Entry], keys: &[&str]) -> Vec<PathBuf> {
    let set = entries.iter().filter(|entry| entry.is_any(keys) && !entry.value.is_empty());
    set.map(|entry| OsStr::from_bytes(entry.value.strip_prefix(b":(optional)").unwrap_or(&entry.value)).into())
        .collect()
}

/// Every value of `key`. A file that does not parse has no values, since git stops at such a file.
pub fn values(config: &Path, key: &str) -> Vec<PathBuf> {
    paths(&read(config).unwrap_or_default(), &[key])
}

/// The name of the submodule that `gitmodules` puts at `path`.
pub fn submodule_at(gitmodules: &Path, path: &Path) -> Option<PathBuf> {
    let is_there =
        |entry: &Entry| entry.key == "submodule.*.path" && Path::new(OsStr::from_bytes(&entry.value)) == path;
    Some(OsStr::from_bytes(&read(gitmodules).ok()?.into_iter().find(is_there)?.subsection?).into())
}

/// The files and folders that git would run code from. `place` makes a path absolute.
pub fn programs(entries: &[Entry], place: impl Fn(&Path) -> PathBuf) -> Vec<PathBuf> {
    let is_switch =
        |value: &PathBuf| ["true", "false", "yes", "no", "on", "off", "1", "0"].iter().any(|it| value == Path::new(it));
    let mut found: Vec<_> =
        paths(entries, PROGRAM_PLACES).iter().filter(|it| !is_switch(it)).map(|it| place(it)).collect();
    let mut lines = paths(entries, COMMANDS);
    while let Some(line) = lines.pop() {
        let line = line.as_os_str().as_bytes();
        let words = shlex::bytes::split(line.strip_prefix(b"!").unwrap_or(line)).unwrap_or_default();
        for (position, whole) in words.iter().enumerate() {
            // A quoted word can be a command line of its own, as after `sh -c`.
            lines.extend((whole.contains(&b' ') && whole.len() < line.len()).then(|| OsStr::from_bytes(whole).into()));
            for word in whole.split(|byte| b";&|=".contains(byte)).filter(|word| !word.is_empty()) {
                // A path after `$(git rev-parse --show-toplevel)` or `$PWD` is relative to the top of the work tree
                // too.
                let after_top = word.windows(2).rposition(|pair| pair == b")/").map(|at| &word[at + 2..]);
                let word = Path::new(OsStr::from_bytes(after_top.or(word.strip_prefix(b"$PWD/")).unwrap_or(word)));
                let path = place(word);
                let is_script = word.components().count() > 1 && (position == 0 || word.extension().is_some());
                found.extend((path.is_file() || is_script && !path.exists()).then_some(path));
            }
        }
    }
    found
}

/// The facts about a repository that are needed to judge a change to its config.
pub struct RepositoryFacts<'a> {
    /// Whether the repository is the user's. If so, a run may not change where its existing remotes fetch and push.
    pub users: bool,
    /// Whether `core.worktree` may have this value.
    pub is_own_work_tree: &'a dyn Fn(&Path) -> bool,
}

impl Entry {
    fn is_harmless(&self, facts: &RepositoryFacts<'_>) -> bool {
        // In a URL, `::` makes git run a helper program, and a leading `-` would be read as an option.
        let helper = self.value.windows(2).any(|pair| pair == b"::") || self.value.starts_with(b"-");
        // A push to a local folder runs the hooks in that folder.
        let local =
            !self.value.contains(&b':') || [&b"/"[..], b".", b"file:"].iter().any(|it| self.value.starts_with(it));
        match self.key.as_str() {
            "core.worktree" => (facts.is_own_work_tree)(OsStr::from_bytes(&self.value).as_ref()),
            key if key.ends_with("url") && (helper || local && facts.users) => false,
            _ => self.is_any(HARMLESS),
        }
    }
}

/// Whether a line has no backslash and no control character but tab. git itself reads what a run wrote, so a run may
/// add only lines that git's parser and ours cannot read differently.
fn is_plain(line: &[u8]) -> bool {
    line.iter().all(|byte| *byte != b'\\' && (*byte == b'\t' || !byte.is_ascii_control()))
}

/// Whether `new` differs from `old` in harmless keys alone.
pub fn changes_are_harmless(old: &[u8], new: &[u8], facts: &RepositoryFacts<'_>) -> bool {
    let (Ok(before), Ok(after)) = (parse(old), parse(new)) else { return false };
    let known: HashSet<_> = old.split(|byte| *byte == b'\n').collect();
    let is_address = |entry: &Entry| entry.is_any(&["remote.*.url", "remote.*.pushurl", "remote.*.mirror"]);
    let remotes = |entries: &[Entry]| {
        HashSet::<_>::from_iter(entries.iter().filter(|it| is_address(it)).map(|it| it.subsection.clone()))
    };
    let (users_remotes, all_remotes) = (if facts.users { remotes(&before) } else { HashSet::new() }, remotes(&after));
    let matters =
        |entry: &&Entry| !entry.is_harmless(facts) || is_address(entry) && users_remotes.contains(&entry.subsection);
    // `branch.*.remote` can also hold an address, so a new value must be `.` or the name of a configured remote.
    let tracks_a_remote = |entry: &Entry| {
        let moved = |old: &Entry| (&old.key, &old.subsection) == (&entry.key, &entry.subsection) && facts.users;
        entry.value == b"." || all_remotes.contains(&Some(entry.value.clone())) && !before.iter().any(moved)
    };
    new.split(|byte| *byte == b'\n').all(|line| is_plain(line) || known.contains(line))
        && before.iter().filter(matters).eq(after.iter().filter(matters))
        && after.iter().filter(|it| it.key == "branch.*.remote" && !before.contains(it)).all(tracks_a_remote)
}

/// A config with only the harmless keys of `whole`. The caller must still vet the result.
pub fn harmless_part(whole: &[u8], facts: &RepositoryFacts<'_>) -> Vec<u8> {
    let written = |entry: &Entry| {
        let (section, name) = (entry.key.split('.').next()?, entry.key.rsplit('.').next()?);
        let subsection = entry.subsection.iter().flat_map(|it| [b" \"", &it[..], b"\""].concat()).collect::<Vec<_>>();
        let value = if entry.value.is_empty() { b"true" } else { &entry.value[..] };
        let plain = is_plain(&subsection) && is_plain(value) && !value.contains(&b'"');
        plain.then(|| {
            [b"[", section.as_bytes(), &subsection, b"]\n\t", name.as_bytes(), b" = \"", value, b"\"\n"].concat()
        })
    };
    parse(whole)
        .unwrap_or_default()
        .iter()
        .filter(|entry| entry.is_harmless(facts))
        .filter_map(written)
        .flatten()
        .collect()
}

/// Whether the steps of a rebase gain no `exec`, which would run when the user continues it.
pub fn rebase_gains_no_command(old: &[u8], new: &[u8]) -> bool {
    let lines = |text| <[u8]>::split(text, |byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines(new)
        .filter(|line| line.starts_with(b"x") || line.starts_with(b"exec"))
        .all(|line| lines(old).any(|it| it == line))
}

#[cfg(test)]
mod tests {
    use super::*;

    const USERS: RepositoryFacts<'_> = RepositoryFacts { users: true, is_own_work_tree: &|_| false };
    const OLD: &str = "[core]\n\tbare = false\n\thooksPath = ci\n[remote \"origin\"]\n\turl = https://a.test/r\n";

    #[test]
    fn only_everyday_keys_may_be_added() {
        for (added, harmless) in [
            ("[user]\n\tname = A B\n[branch \"x\"]\n\tremote = origin\n\tmerge = refs/heads/x\n", true),
            ("[remote \"fork\"]\n\turl = git@b.test:r\n[advice]\n\tdetachedHead = false\n", true),
            ("[CORE] FSMonitor = x\n", false),
            ("[core]\n\tfsmonitor\n", false),
            ("[core]\n\tbare\n\tfsmonitor = x\n", false),
            ("[hook \"a\"]\n\tcommand = x\n", false),
            ("[filter.a]\n\tclean = x\n", false),
            ("[includeIf \"gitdir:/\"]\n\tpath = x\n", false),
            ("[advice \"a\"]\n\tb = x\n", false),
            ("[remote \"fork\"]\n\turl = ext::sh\n", false),
            ("[remote \"origin\"]\n\tpushurl = https://b.test/r\n", false),
            ("[user]\n\tname = a \\\n[core]\n\tfsmonitor = x\n", false),
            ("[user]\n\tname = a\r[core]\rfsmonitor = x\n", false),
            ("[remote \"fork\"]\n\turl = ./target/r\n", false),
            ("[branch \"x\"]\n\tremote = target\n", false),
            ("[core]\n\tworktree = /\n", false),
            ("[a-key-of-the-next-git]\n\tb = c\n", false),
        ] {
            assert_eq!(
                changes_are_harmless(OLD.as_bytes(), [OLD, added].concat().as_bytes(), &USERS),
                harmless,
                "{added}"
            );
        }
        assert!(!changes_are_harmless(OLD.as_bytes(), OLD.replace("\thooksPath = ci\n", "").as_bytes(), &USERS));
    }
}
