#![no_main]

use nvmeof_fuzz::targets::tcp::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.sow(), |bytes: &[u8]| {
    TARGET.check(bytes);
});
