//! Blocks that say where and when they were written.
//!
//! A block is 64-bit words: a mark, its address, the run, the generation, and then a stream that
//! follows from those.

use nvme_proto::Lba;

const MARK: u64 = u64::from_le_bytes(*b"nvmeof\0\x01");

/// Which write left a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version {
    pub(super) run: u64,
    pub(super) generation: u64,
}

fn words(lba: u64, Version { run, generation }: Version) -> impl Iterator<Item = u64> {
    let mix = |state: u64, word: u64| fastrand::Rng::with_seed(state ^ word).u64(..);
    let mut stream = fastrand::Rng::with_seed([lba, run, generation].into_iter().fold(MARK, mix));
    [MARK, lba, run, generation].into_iter().chain(std::iter::repeat_with(move || stream.u64(..)))
}

pub(super) fn fill(data: &mut [u8], block_size: usize, first: Lba, version: Version) {
    for (block, lba) in data.chunks_mut(block_size).zip(first.0..) {
        for (bytes, word) in block.as_chunks_mut().0.iter_mut().zip(words(lba, version)) {
            *bytes = word.to_le_bytes();
        }
    }
}

/// Says what is wrong with the first bad block. With nothing `expected`, any version will do.
pub(super) fn check(
    data: &[u8],
    block_size: usize,
    first: Lba,
    expected: Option<Version>,
) -> Result<(), String> {
    data.chunks(block_size).zip(first.0..).try_for_each(|(block, lba)| {
        check_block(block, lba, expected).map_err(|fault| format!("block {lba} {fault}"))
    })
}

fn check_block(block: &[u8], lba: u64, expected: Option<Version>) -> Result<(), String> {
    let mut found = block.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
    let all = found.clone();
    let [Some(MARK), Some(home), Some(run), Some(generation)] = [(); 4].map(|()| found.next())
    else {
        return Err("holds nothing that --verify wrote".to_owned());
    };
    let version = Version { run, generation };
    if let Some(index) = all.zip(words(home, version)).position(|(found, word)| found != word) {
        return Err(format!("is corrupt near byte {}", 8 * index));
    }
    match expected {
        _ if home != lba => Err(format!("is misplaced: it holds the data of block {home}")),
        Some(expected) if expected.run != run => Err("is stale: it is from another run".to_owned()),
        Some(Version { generation: newest, .. }) if newest != generation => {
            Err(format!("is stale: it holds write {generation} instead of write {newest}"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION: Version = Version { run: 5, generation: 2 };

    fn stamped() -> [u8; 1024] {
        let mut data = [0; 1024];
        fill(&mut data, 512, Lba(8), VERSION);
        data
    }

    #[test]
    fn each_fault_is_named() {
        let fault = |data: &[u8], lba, version| check(data, 512, Lba(lba), version).err();
        let (newer, later) = (Version { generation: 3, ..VERSION }, Version { run: 6, ..VERSION });
        assert_eq!(fault(&stamped(), 8, Some(VERSION)), None);
        assert_eq!(fault(&stamped(), 8, None), None);
        for (fault, text) in [
            (fault(&stamped(), 9, None), "block 9 is misplaced: it holds the data of block 8"),
            (
                fault(&stamped(), 8, Some(newer)),
                "block 8 is stale: it holds write 2 instead of write 3",
            ),
            (fault(&stamped(), 8, Some(later)), "block 8 is stale: it is from another run"),
            (fault(&[0; 512], 8, None), "block 8 holds nothing that --verify wrote"),
        ] {
            assert_eq!(fault.as_deref(), Some(text));
        }
    }

    #[test]
    fn every_flipped_bit_is_caught() {
        for bit in 0..1024 * 8 {
            let mut data = stamped();
            data[bit / 8] ^= 1 << (bit % 8);
            assert!(check(&data, 512, Lba(8), None).is_err(), "bit {bit}");
        }
    }
}
