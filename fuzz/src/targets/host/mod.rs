//! Our host against a hostile target. The first byte chooses the layer under test.

mod library;
mod transport;

use crate::Target;
use crate::input::{Input, Script};
use crate::rig::simulate;

pub const TARGET: Target = Target { name: "host", run, seeds, heap_limit: 96 << 20 };

fn run(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    if input.flag() { simulate(transport::run(input)) } else { simulate(library::run(input)) }
}

fn seeds() -> Vec<Vec<u8>> {
    let start = |layer| Script::default().byte(layer);
    let seeds = library::seeds(&start(0)).into_iter().chain(transport::seeds(&start(1)));
    seeds.map(|script| script.0).collect()
}
