//! Waiting for something that gives no signal.

use std::thread;
use std::time::{Duration, Instant};

/// Looks until there is something, or the time is up.
pub fn within<T>(limit: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match look() {
            None if start.elapsed() < limit => {
                thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100)))
            }
            found => return found,
        }
    }
}
