//! What the tests of several crates share. It is not published.

mod heap;

use std::fmt::Display;
use std::io::Write;
use std::panic::Location;

pub use heap::Counting;

/// Says that the calling test leaves something out, because this machine cannot run it.
///
/// # Panics
/// If the variable `CI` is set, since every test must run there.
#[track_caller]
pub fn skip(reason: impl Display) {
    assert!(std::env::var_os("CI").is_none(), "a test may not skip in CI: {reason}");
    // The test harness would hide what `eprintln!` prints.
    _ = writeln!(std::io::stderr(), "skipped at {}: {reason}", Location::caller());
}
