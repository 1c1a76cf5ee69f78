//! Pins each format to literal bytes, in both directions, and tries it on generated input.

mod commands;
mod names;
mod rdma;
mod tcp_errors;
mod tcp_layouts;
mod tcp_properties;

use nvmeof_fabrics::tcp::{Alignment, Codec, Digests, IcRequest, Side};
use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(4420), failure_persistence: None, ..Config::default() }
}

/// `N` zeros with the given bytes at the given offsets.
fn sparse<const N: usize>(fields: &[(usize, &[u8])]) -> [u8; N] {
    let mut bytes = [0; N];
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}

fn opening(side: Side) -> Codec {
    Codec::new(side, crc32c::crc32c)
}

/// A host and a controller that have agreed on these digests and alignments, and on H2CData of up
/// to 8 KiB.
fn pair(digests: Digests, to_host: usize, to_controller: usize) -> [Codec; 2] {
    let alignment = |bytes| Alignment::new(bytes).expect("a valid alignment");
    let mut request = IcRequest::new(digests);
    request.alignment = alignment(to_host);
    let mut response = request.respond(8192);
    response.alignment = alignment(to_controller);
    [Side::Host, Side::Controller].map(|side| {
        let mut codec = opening(side);
        codec.establish(&request, &response).expect("the response grants the request");
        codec
    })
}

fn encoded(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    encode(&mut out);
    out
}
