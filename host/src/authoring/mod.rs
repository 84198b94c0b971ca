//! What an adapter's author needs: a compiler, and a trial of the result.

#[path = "../../adapter/toolchain.rs"]
pub mod toolchain;
pub mod trial;
