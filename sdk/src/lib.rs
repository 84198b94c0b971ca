//! The library for writing bridge-host adapters.
//!
//! [`Adapter::plan`] turns a [`Request`] into an [`Invocation`], the adapter's hooks
//! tell a [`Turn`] what each line of output means, and the turn gives the [`Outcome`].
//!
//! ```
//! use bridge_sdk::{Adapter, Failure, Invocation, Json, Request, Turn, Value};
//!
//! struct Example;
//! bridge_sdk::export!(Example);
//!
//! impl Adapter for Example {
//!     fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
//!         let invocation = Invocation::new()
//!             .args(["run", "--json"])
//!             .args_if(request.resume, ["--resume={session}"])
//!             .stdin(request.full_prompt());
//!         Ok((Self, invocation))
//!     }
//!
//!     fn json(&mut self, event: &Value, turn: &mut Turn) {
//!         match event["type"].text() {
//!             "session" => turn.session(event["id"].text()),
//!             "message" => turn.text(event["text"].text()),
//!             "error" => turn.fail(Failure::classify(event["message"].text(), None)),
//!             "end" => turn.done(),
//!             _ => {}
//!         }
//!     }
//! }
//! ```
//!
//! Build the crate as a `cdylib` for `wasm32-unknown-unknown`, and test it natively with
//! [`testing`].

pub mod acp_client;
pub mod acp_wire;
mod failure;
mod json;
mod plan;
mod prose;
#[doc(hidden)]
pub mod runtime;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod text;
mod turn;
mod usage;
mod verdict;

/// The bindings generated from the WIT world, for what the rest of this crate does not cover.
#[allow(unsafe_code, missing_docs, reason = "generated code")]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../wit",
        world: "cli-adapter",
        pub_export_macro: true,
        export_macro_name: "export_raw",
        additional_derives: [PartialEq],
    });

    pub use self::exports::bridge::adapter::adapter::*;
}

pub use bindings::{Ending, Failure, Invocation, Outcome, Request, Tier, Usage};
pub use failure::FailureKind;
pub use json::{Json, parse_line, total};
pub use serde_json::{self, Value, json};
pub use text::{cut, is_uuid};
pub use turn::{MAX_ANSWER_BYTES, Turn};

/// One run of one CLI. Lines reach the hooks without their line ending.
///
/// A hook must not panic, whatever the line holds, and must not keep more and more of an endless
/// stream. [`Json`] and [`Turn`] keep both rules for the data that they handle.
pub trait Adapter: Sized + 'static {
    /// Stdout lines that start with one of these are dropped unparsed. This only saves time: the same
    /// event with other spacing or key order still reaches the hooks.
    const SKIP: &'static [&'static str] = &[];

    /// If true, lines reach [`stdout`](Self::stdout) with their ending. Set it if LF and CRLF mean different things.
    const KEEP_LINE_ENDINGS: bool = false;

    /// Says how to start the CLI, or why this request cannot be run.
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure>;

    /// Takes a line of stdout. By default a JSON object goes to [`json`](Self::json), a broken
    /// one is reported as [`Turn::garbled`], and other text as [`Turn::prose`].
    fn stdout(&mut self, line: &str, turn: &mut Turn) {
        if let Some(event) = turn.parse(line) {
            self.json(&event, turn);
        }
    }

    /// Takes a line of stdout that is a JSON object.
    fn json(&mut self, _event: &Value, _turn: &mut Turn) {}

    /// Takes a line of stderr. The host keeps stderr itself.
    fn stderr(&mut self, _line: &str, _turn: &mut Turn) {}

    /// Gives the run's outcome. It is called however the run ended.
    fn finish(self, turn: Turn, ending: &Ending) -> Outcome {
        turn.outcome(ending)
    }
}

/// Makes an [`Adapter`] the component's export. On other targets it only checks the type.
#[macro_export]
macro_rules! export {
    ($adapter:ty) => {
        const _: () = {
            type Component = $crate::runtime::Component<$adapter>;
            #[cfg(target_arch = "wasm32")]
    $crate::bindings::export_raw!(Component with_types_in $crate::bindings);
            let _ = <Component as $crate::bindings::Guest>::plan;
        };
    };
}
