//! bridge-host hands work to coding CLIs. The host decides; an adapter only translates.
//!
//! `cli` and `mcp` turn requests into calls on `run`, the one place where a CLI starts. `run` asks
//! `adapter` for a plan and `policy` for the reach, and records what happened in `store` and `audit`.

pub mod adapter;
mod aside;
mod audit;
pub mod cli;
mod cli_folder;
mod desktop;
mod failure;
mod files;
mod jail;
mod journal;
mod keeper;
mod mcp;
mod policy;
mod poll;
mod proxy;
mod review;
mod run;
mod settings;
mod setup;
mod store;
mod text;
mod tree;
mod workspace;
