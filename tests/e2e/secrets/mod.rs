//! No secret enters the jail, or the host's records. `clis/credentials.rs` has the same with the real CLIs.

mod files;
mod keys;
mod records;
mod sign_ins;

use serde_json::Value;

/// The targets that a result lists as refused, of one kind.
fn refused<'a>(result: &'a Value, kind: &str) -> Vec<&'a str> {
    let all = result["refused"].as_array().into_iter().flatten();
    all.filter(|it| it["kind"] == kind).map(|it| it["target"].as_str().unwrap()).collect()
}
