//! What is measured: the loads, and the sets that they come in.

use std::fmt;

use clap::ValueEnum;

/// Loads that run against the same servers, over the same kind of connection.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Set {
    /// The eight cells, from memory
    Memory,
    /// The same with header and data digests
    Digests,
    /// 4 KiB from a file with O_DIRECT, at rates that a virtual disk does not limit
    File,
    /// 4 KiB from memory, in TLS
    Tls,
    /// 4 KiB reads from memory on 16 to 1,000 connections
    Connections,
}

/// One random load.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) writes: bool,
    pub(super) kibibytes: u32,
    /// I/Os in flight on each connection.
    pub(super) depth: u32,
    pub(super) connections: u32,
}

impl Set {
    pub(super) fn cells(self) -> Vec<Cell> {
        let (patterns, shapes): (&[_], &[_]) = match self {
            Self::Memory | Self::Digests => {
                (&[false, true], &[(4, 1, 1), (4, 32, 1), (4, 128, 1), (128, 32, 1)])
            }
            Self::File => (&[false, true], &[(4, 1, 1), (4, 1, 16), (4, 32, 1)]),
            // SPDK's target stalls on larger ones.
            Self::Tls => (&[false, true], &[(4, 32, 1)]),
            Self::Connections => (&[false], &[(4, 1, 16), (4, 1, 120), (4, 4, 1000)]),
        };
        let cells = |&(kibibytes, depth, connections)| {
            patterns.iter().map(move |&writes| Cell { writes, kibibytes, depth, connections })
        };
        shapes.iter().flat_map(cells).collect()
    }

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Memory => "Memory",
            Self::Digests => "Memory, digests",
            Self::File => "File",
            Self::Tls => "Memory, TLS",
            Self::Connections => "Memory, many connections",
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { writes, kibibytes, depth, connections } = *self;
        write!(f, "{kibibytes} KiB {}, depth {depth}", if writes { "write" } else { "read" })?;
        if connections > 1 { write!(f, " on each of {connections}") } else { Ok(()) }
    }
}
