//! Keys, each made from a number.

use nvmeof_fabrics::auth::{DhchapKey, Hash, Secret};
use nvmeof_fabrics::psk::ConfiguredKey;

pub(crate) fn dhchap_key(number: u8) -> DhchapKey {
    let transform = Hash::from_id(number % 4);
    let secret = vec![number; transform.map_or(32, Hash::output_len)];
    DhchapKey::new(Secret::from(secret), transform).expect("a valid length")
}

pub(crate) fn tls_key(number: u8) -> ConfiguredKey {
    ConfiguredKey::new(&[number; 32]).expect("a valid length")
}
