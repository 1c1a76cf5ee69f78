//! DH-HMAC-CHAP. The first byte chooses the layer under test.

mod queues;
mod transactions;

use nvmeof_fabrics::auth::{DhGroup, Entropy};

use crate::Target;
use crate::input::{Input, Script};
use crate::rig::simulate;

pub const TARGET: Target = Target { name: "authentication", run, seeds, heap_limit: 48 << 20 };

/// The group that an input chooses. A key exchange costs as much as many other inputs together, so
/// only two values of the byte lead to one.
fn group(choice: u8) -> DhGroup {
    match choice {
        WITH_DH => DhGroup::Ffdhe2048,
        u8::MAX => DhGroup::Ffdhe3072,
        _ => DhGroup::Null,
    }
}

const WITH_DH: u8 = 0xd4;

fn entropy(seed: u8) -> Entropy {
    let fill = |bytes: &mut [u8]| {
        bytes.fill(seed);
        Ok::<(), ()>(())
    };
    Entropy::new(fill).expect("it cannot fail")
}

fn run(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    if input.flag() { transactions::run(input) } else { simulate(queues::run(input)) }
}

fn seeds() -> Vec<Vec<u8>> {
    let start = |layer| Script::default().byte(layer);
    let seeds = queues::seeds(&start(0)).into_iter().chain(transactions::seeds(&start(1)));
    seeds.map(|script| script.0).collect()
}
