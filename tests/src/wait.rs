//! Waiting for a condition, so that no test sleeps for a guessed time.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything in a lab may take. It is reached only when a test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let held = poll(PATIENCE, || condition().then_some(())).is_some();
    assert!(held, "gave up waiting until {what}");
}

/// Polls until `attempt` gives a value or `limit` has passed.
pub fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return Some(value);
        }
        let waited = start.elapsed();
        if waited > limit {
            return None;
        }
        thread::sleep((waited / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}
