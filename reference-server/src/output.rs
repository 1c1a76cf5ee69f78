//! Writing to standard output and standard error.

use std::io::{self, Write};

use nvmeof_admin::{Error, plain};

/// Prints a command's result. A reader that has had enough, such as `head`, is no error.
pub(crate) fn print(text: &str) -> Result<(), Error> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.into()),
        _ => Ok(()),
    }
}

pub(crate) fn warn(warnings: &[String]) {
    warnings.iter().for_each(|it| _ = writeln!(io::stderr(), "warning: {}", plain::text(it)));
}

/// `1 port`, `2 ports`.
pub(crate) fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
