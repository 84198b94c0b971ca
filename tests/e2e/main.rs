//! End-to-end tests of the built binary. Cargo's runner gives this one a network of loopback alone.
//!
//! The tests under `clis` that are marked `#[ignore]` need every real CLI: `make test-clis` runs them.

#![allow(clippy::disallowed_methods, reason = "this is no part of the host")]
#![allow(clippy::unwrap_used, reason = "a test may panic")]

#[macro_use]
mod support;

mod abuse;
mod ask;
mod audit;
mod authoring;
mod clis;
mod configured;
#[cfg(target_os = "linux")]
mod confinement;
mod delegating;
mod desktop;
mod faulty_adapters;
mod faulty_clis;
mod installs;
#[cfg(target_os = "linux")]
mod one_step;
mod providers;
mod reviews;
mod runs;
mod schemas;
mod secrets;
mod settings;
mod setup;
mod signing;
mod toolchains;
mod true_results;
mod trust_lists;
