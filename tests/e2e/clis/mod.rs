//! The real CLIs, confined, against the scripted model.
//!
//! To add one, describe it as a [`Cli`] in a file of its own and call `matrix!`. `pi.rs` is an example.

#[macro_use]
pub(crate) mod matrix;
pub(crate) mod model;
pub(crate) mod rig;
pub(crate) mod routes;

mod acp;
mod as_claude;
pub(crate) mod claude;
mod clients;
pub(crate) mod codex;
mod copilot;
mod credentials;
mod delegating;
mod desktop;
mod doctor;
mod egress;
mod forum;
mod gemini;
mod grok;
mod hermes;
mod isolated;
mod opencode;
mod pi;
mod providers;
mod python;
mod refresh;
mod setup;
mod template;

pub(crate) use model::Model;
pub(crate) use rig::{Cli, Rig};

pub(crate) const NEEDS: &str = "a network of loopback alone, and scripts/install-clis";
