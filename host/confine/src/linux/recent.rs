//! Remembers one fact about each of the child's threads for a moment, since reading it from `/proc` costs more than most calls.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Far less than it takes for a thread's id to be used again.
const KEPT_FOR: Duration = Duration::from_millis(100);
/// A fact may hold a descriptor.
const MOST: usize = 32;

pub struct Recent<T> {
    since: Instant,
    by_thread: BTreeMap<u32, T>,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { since: Instant::now(), by_thread: BTreeMap::new() }
    }
}

impl<T: Clone> Recent<T> {
    pub fn get(&self, thread: u32) -> Option<T> {
        self.by_thread.get(&thread).filter(|_| self.since.elapsed() < KEPT_FOR).cloned()
    }

    pub fn insert(&mut self, thread: u32, fact: T) {
        if self.since.elapsed() >= KEPT_FOR || self.by_thread.len() == MOST {
            *self = Self::default();
        }
        self.by_thread.insert(thread, fact);
    }
}
