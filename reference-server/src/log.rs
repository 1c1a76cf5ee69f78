//! The log, which a thread of its own writes to standard error.

use std::io::{self, Write};
use std::time::Duration;

use nvmeof_admin::plain;
use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// How many lines wait for standard error. More are dropped, so that no I/O waits for it.
const MAX_WAITING_LINES: usize = 16 << 10;

pub(crate) struct Log {
    guard: WorkerGuard,
    dropped: ErrorCounter,
}

impl Log {
    /// Gives the last lines up to a second to be written.
    pub(crate) fn finish(self) {
        // With a full queue the guard would print to standard output, which can block or panic.
        if self.dropped.dropped_lines() > 0 {
            std::thread::sleep(Duration::from_secs(1));
            std::mem::forget(self.guard);
        }
    }
}

/// Logs at the levels that `RUST_LOG` names.
pub(crate) fn start() -> Log {
    let asked = std::env::var("RUST_LOG").ok().and_then(|text| text.parse::<Targets>().ok());
    let levels = asked.unwrap_or_else(|| Targets::new().with_default(Level::INFO));
    let queue = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES);
    let (writer, guard) = queue.thread_name("nvmeof-log").finish(PlainLines);
    let dropped = writer.error_counter();
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines.with_writer(writer)).with(levels).init();
    Log { guard, dropped }
}

/// Standard error, for a logger that writes whole lines. Each stays one plain line.
struct PlainLines;

impl Write for PlainLines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = plain::text(String::from_utf8_lossy(bytes).trim_end_matches('\n')) + "\n";
        // There is nowhere to report a failure.
        _ = io::stderr().write_all(line.as_bytes());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
