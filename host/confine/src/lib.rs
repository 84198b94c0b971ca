//! A policy in, a confined child and a report out.
//!
//! [`spawn`] gives it to a [`Warden`]: a fresh, single-threaded process that runs [`warden_main`]. The
//! warden builds the jail, starts the child in it and stays as its parent. When the child exits, or
//! the caller goes away, the warden ends every descendant. `linux/mod.rs` lists the layers in the
//! order that the kernel sees them; [`seatbelt`] renders the same policy for macOS.

#![allow(unsafe_code, reason = "this crate is where the system calls are")]

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("bridge-host has a sandbox for Linux and macOS only. On Windows, use WSL 2.");

mod child;
mod error;
mod keeper;
mod limits;
mod policy;
pub mod seatbelt;
mod streams;
mod warden;
mod wire;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod os;

pub use child::{Child, Connections, Happened, Listener, Pipes, Warden, spawn};
pub use error::Error;
pub use keeper::{Change, Found, HOST_PREFIX, Keeper, LOOK_AGAIN, Made, Place};
pub use limits::{Exceeded, Limits, Resources, machine_memory};
pub use os::{
    available, continue_holders, end_survivors, has_gate, has_writer, inheritance, is_confined, leave_core, this_core,
};
pub use policy::{
    Exit, Gap, Launch, Layer, Missed, Mode, Names, Namespaces, Need, Network, Overlay, Policy, Refused, Report, Source,
    StandIn, Streams, Tag, View,
};
pub use warden::warden_main;
pub use wire::{receive, send};
