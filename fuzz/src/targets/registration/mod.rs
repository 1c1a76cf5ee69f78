//! A central discovery controller. The first byte chooses the layer under test.

mod registry;
mod served;
mod world;

use crate::Target;
use crate::input::{Input, Script};
use crate::rig::simulate;

pub const TARGET: Target = Target { name: "registration", run, seeds, heap_limit: 48 << 20 };

fn run(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    if input.flag() { simulate(served::run(input)) } else { registry::run(input) }
}

fn seeds() -> Vec<Vec<u8>> {
    let start = |layer| Script::default().byte(layer);
    let seeds = registry::seeds(&start(0)).into_iter().chain(served::seeds(&start(1)));
    seeds.map(|script| script.0).collect()
}
