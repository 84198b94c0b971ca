//! Finds what a CLI needs in order to use the provider that its user has set it up with. The manifest says where to look.

pub mod formats;
pub(crate) mod lookup;

pub use lookup::{Call, Reading, Source};

use crate::Places;
use bridge_base::paths;
use bridge_manifest::Manifest;
use bridge_manifest::hosts::{HostPattern, Target};
use bridge_manifest::setup::Provider;
use bridge_manifest::variables::{self, adapter_may_use};
use lookup::{Found, Lookup};
use std::path::{Path, PathBuf};

pub struct Need<T> {
    pub what: T,
    /// Where the user has named it. None if the manifest did.
    pub source: Option<Source>,
    /// The run may well do without.
    pub optional: bool,
}

#[derive(Default)]
pub struct Needs {
    pub variables: Vec<Need<String>>,
    pub hosts: Vec<Need<HostPattern>>,
    pub files: Vec<Need<PathBuf>>,
    /// These take the operator's own grant.
    pub withheld: Vec<String>,
    pub withheld_files: Vec<Need<PathBuf>>,
    pub warnings: Vec<String>,
    pub refusal: Option<String>,
}

impl Needs {
    pub fn of(manifest: &Manifest, call: Call<'_>, places: &Places, may_read: &dyn Fn(&Path) -> Reading) -> Self {
        let mut finder = Finder {
            lookup: Lookup::new(manifest, places, call, may_read),
            without_call: Lookup::new(manifest, places, Call::default(), may_read),
            needs: Self::default(),
            manifest,
            places,
        };
        manifest.setup.providers.iter().for_each(|provider| finder.add(provider));
        let Finder { lookup, needs, .. } = &mut finder;
        // The CLI's config can set these too.
        let base_urls = Vec::from_iter(
            manifest.env.pass.iter().filter(|name| is_base_url(name)).filter_map(|name| lookup.variable(name)),
        );
        needs.hosts.extend(
            base_urls
                .into_iter()
                .filter_map(|Found { text, source }| Some(Need { what: host_of_url(&text)?, source, optional: true })),
        );
        let certificates = Vec::from_iter(variables::certificates().filter_map(|name| lookup.variable(name)));
        for found in certificates.iter().filter(|found| matches!(found.source, Some(Source::File(_)))) {
            finder.add_file(&found.text, found, true);
        }
        finder.needs.warnings.append(&mut finder.lookup.warnings);
        finder.needs
    }
}

struct Finder<'a> {
    manifest: &'a Manifest,
    places: &'a Places,
    lookup: Lookup<'a>,
    without_call: Lookup<'a>,
    needs: Needs,
}

impl Finder<'_> {
    fn add(&mut self, provider: &Provider) {
        let Provider { optional, wide, pass, expands, hosts, reads, withholds, warning, refusal, .. } = provider;
        if !holds(provider, &mut self.lookup) {
            return;
        }
        let (variables, files) = (self.needs.variables.len(), self.needs.files.len());
        let (optional, setup) = (*optional, &self.manifest.setup);
        for found in self.lookup.find_all(pass) {
            self.add_variable(&found.text, &found, optional);
        }
        for found in self.lookup.find_all(expands) {
            for (_, name) in setup.variable_marks.iter().flat_map(|mark| formats::marked(&found.text, mark)) {
                // A default may follow the name, as in `${NAME:-text}`.
                self.add_variable(name.split(':').next().unwrap_or(name), &found, true);
            }
            for (_, path) in setup.file_marks.iter().flat_map(|mark| formats::marked(&found.text, mark)) {
                self.add_file(path, &found, optional);
            }
        }
        for Found { text, source } in self.lookup.find_all(hosts) {
            let text = self.lookup.expand(text.trim());
            let bare = || text.trim_end_matches('/').parse().ok().filter(|_| !text.contains('*'));
            self.needs.hosts.extend(host_of_url(&text).or_else(bare).map(|what| Need { what, source, optional }));
        }
        for found in self.lookup.find_all(reads) {
            // A command is read by its first word.
            if !self.add_file(&found.text, &found, optional) {
                found.text.split_whitespace().take(1).for_each(|program| _ = self.add_file(program, &found, optional));
            }
        }
        if *wide && !holds(provider, &mut self.without_call) {
            self.needs.withheld.extend(self.needs.variables.drain(variables..).map(|need| need.what));
            self.needs.withheld_files.extend(self.needs.files.drain(files..));
        }
        self.needs.withheld.extend(withholds.iter().filter(|name| self.places.env.text(name).is_some()).cloned());
        self.needs.warnings.extend(warning.clone());
        self.needs.refusal = self.needs.refusal.take().or(refusal.clone());
    }

    fn add_variable(&mut self, name: &str, Found { source, .. }: &Found, optional: bool) {
        let names = if source.is_none() { self.lookup.variable_names(name) } else { vec![name.trim().into()] };
        for name in names.iter().map(String::as_str).filter(|name| adapter_may_use(name)) {
            if self.places.env.get(name).is_some() {
                self.needs.variables.push(Need { what: name.into(), source: source.clone(), optional });
            } else if let Some(source) = source.as_ref().filter(|_| !optional && self.lookup.variable(name).is_none()) {
                // People write a key where its variable's name belongs.
                let name = if name.bytes().any(|c| c.is_ascii_lowercase()) { "a variable" } else { name };
                self.needs.warnings.push(format!("{source} names {name}, which is not set for bridge-host; export it, and run `bridge-host setup` again if a client starts the server."));
            }
        }
    }

    /// Returns whether there is such a file. A relative path counts only in a file, and starts from its folder.
    fn add_file(&mut self, path: &str, Found { source, .. }: &Found, optional: bool) -> bool {
        let base = if let Some(Source::File(file)) = source { file.parent() } else { None };
        let path = paths::expand(self.lookup.expand(path).as_ref(), &self.places.home, base.unwrap_or("".as_ref()));
        let exists = path.is_absolute() && path.exists();
        self.needs.files.extend(exists.then(|| Need { what: path, source: source.clone(), optional }));
        exists
    }
}

fn holds(Provider { when, unless, .. }: &Provider, lookup: &mut Lookup<'_>) -> bool {
    when.as_ref().is_none_or(|it| !lookup.choose(it).is_empty())
        && unless.as_ref().is_none_or(|it| lookup.choose(it).is_empty())
}

pub(crate) fn is_base_url(variable: &str) -> bool {
    ["_URL", "_BASE", "_ENDPOINT", "_HOST"].iter().any(|end| variable.ends_with(end))
}

pub(crate) fn host_of_url(text: &str) -> Option<HostPattern> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "ws" | "wss"))?;
    Target::new(url.host_str()?, url.port_or_known_default()?).map(HostPattern::from)
}
