//! Default values of arguments. `#[serde(default = "...")]` takes a function, and schemars lists what it returns.

pub fn yes() -> bool {
    true
}

pub fn signed<const N: i64>() -> i64 {
    N
}

pub fn unsigned<const N: u64>() -> u64 {
    N
}
