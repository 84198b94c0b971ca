//! Tries an adapter against the contract, through its real component and the real plan check.
//!
//! No CLI starts and a component has no authority, so the file need not be signed.

mod bench;
#[path = "../../../../sdk/src/testing/damage.rs"]
mod damage;
mod output;
mod plans;
mod recording;

use bench::Bench;
use bridge_adapter::{Guest, LoadError, Source, read_contents};
use bridge_base::failure::{Failure, Kind, Result};
use bridge_config::Settings;
use bridge_policy::{OffLimits, vet_manifest};
use recording::Recording;
use std::path::Path;

/// A description of what was tried, or the first fault.
type Checked<T = String> = Result<T, String>;
type Check = fn(&Bench, &[Recording]) -> Checked;

const CHECKS: [(&str, Check); 5] = [
    ("recordings", output::recordings),
    ("tiers and options", plans::tiers_and_options),
    ("awkward prompts", plans::awkward_prompts),
    ("cut-off output", output::cut_off),
    ("broken output", output::broken),
];

pub struct Finding {
    pub check: &'static str,
    pub result: Checked,
}

pub fn run(name: &str, recordings: &Path, settings: &Settings) -> Result<Vec<Finding>> {
    let source = Source::read(name, settings.limits.adapter_file_bytes).map_err(|error| error.about(name))?;
    let refused = |error: LoadError| Kind::Denied.because(error.about(name));
    let parsed = read_contents(&source.bytes).map_err(refused)?;
    vet_manifest(&parsed.manifest, &OffLimits::new(&settings.host.policy.places))
        .map_err(LoadError::Manifest)
        .map_err(refused)?;
    let recordings = Recording::read_all(recordings)?;

    let loading = Guest::load_unverified(source, &parsed, &settings.host.cache, settings.limits.for_guest());
    let bench = Bench::new(loading.wait::<Failure>(|| Ok(()))?, parsed.manifest);
    let sound = CHECKS.iter().take_while(|_| !bench.has_crashed());
    Ok(sound.map(|(check, run)| Finding { check, result: run(&bench, &recordings) }).collect())
}
