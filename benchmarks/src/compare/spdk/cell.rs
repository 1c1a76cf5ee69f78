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
    /// The same from a file, with O_DIRECT
    File,
    /// Four of them from memory, in TLS
    Tls,
    /// 4 KiB reads from memory on 1 to 1,000 connections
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
        let read_and_write = |sizes_and_depths: &[(u32, u32)]| {
            let both = |&(kibibytes, depth)| {
                [false, true].map(|writes| Cell { writes, kibibytes, depth, connections: 1 })
            };
            sizes_and_depths.iter().flat_map(both).collect()
        };
        match self {
            Self::Memory | Self::Digests | Self::File => {
                read_and_write(&[(4, 1), (4, 32), (4, 128), (128, 32)])
            }
            Self::Tls => read_and_write(&[(4, 32), (128, 32)]),
            Self::Connections => [1, 10, 100, 1000]
                .map(|connections| Cell { writes: false, kibibytes: 4, depth: 4, connections })
                .into(),
        }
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
