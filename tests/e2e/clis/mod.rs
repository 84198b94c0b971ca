//! The real CLIs, confined, against the scripted model.
//!
//! To add one, describe it as a [`Cli`] in a file of its own and call `matrix!`. `pi.rs` is an example.

#[macro_use]
pub(crate) mod matrix;
pub(crate) mod model;
pub(crate) mod rig;
pub(crate) mod routes;

pub(crate) mod codex;

mod pi;

pub(crate) use model::Model;
pub(crate) use rig::{Cli, Rig};
