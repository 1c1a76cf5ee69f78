//! What a running target is doing.

#[derive(Default)]
pub(crate) struct Tallies {}
