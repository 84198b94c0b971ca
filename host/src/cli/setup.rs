//! `setup` and `uninstall`.

use super::Verdict;
use crate::failure::Result;
use crate::settings::{Settings, Sources};

#[derive(clap::Args)]
pub struct Arguments {}

#[derive(clap::Args)]
pub struct Uninstall {}

pub fn run(_: &Arguments, _: &Settings, _: &Sources) -> Result<Verdict> {
    Ok(Verdict::Failed)
}

pub fn uninstall(_: &Uninstall, _: &Settings) -> Result<Verdict> {
    Ok(Verdict::Failed)
}
