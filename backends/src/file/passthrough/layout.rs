//! Where the data and the metadata of blocks are, on the fabric and for the drive.

use nvme_proto::SubmissionEntry;
use nvme_proto::identify::{IdentifyNamespace, NvmNamespace};

use crate::Buffer;

/// The format of a namespace, as far as it says how many bytes a command moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) block_size: usize,
    pub(super) metadata_size: usize,
    /// Whether the drive wants each block's metadata after its data, as it is on a fabric.
    pub(super) is_extended: bool,
    /// From 1 to 3, or 0 without protection information.
    pub(super) protection_type: u8,
    /// Whether the guard has more than 16 bits.
    pub(super) has_wide_guard: bool,
    /// The size of the reference tag, which lies under the storage tag.
    reference_bits: u32,
}

impl Layout {
    pub(super) fn of(namespace: &IdentifyNamespace, nvm: &NvmNamespace) -> Option<Self> {
        let format = namespace.lba_format()?;
        let extension = nvm.elbaf.get(usize::from(namespace.format_index()))?.get();
        let (storage_bits, guard_format) = (extension & 0x7f, extension >> 7 & 0b11);
        let tag_bits: u32 = *[32, 80, 48].get(guard_format as usize)?;
        Some(Self {
            block_size: format.block_size()? as usize,
            metadata_size: format.ms.get().into(),
            is_extended: namespace.has_extended_blocks(),
            protection_type: namespace.dps & 0b111,
            has_wide_guard: guard_format != 0,
            reference_bits: tag_bits.checked_sub(storage_bits)?,
        })
    }

    /// The metadata of a block that is moved. With PRACT the drive makes and strips protection
    /// information, so nothing is left if that is all that there is.
    pub(super) fn moved_metadata(&self, has_pract: bool) -> usize {
        let protection_size = if self.has_wide_guard { 16 } else { 8 };
        let is_stripped = has_pract && self.metadata_size == protection_size;
        if is_stripped && self.protection_type != 0 { 0 } else { self.metadata_size }
    }

    /// The same command for `count` of its blocks, after the first `skipped`.
    pub(super) fn part_of(
        &self,
        whole: &SubmissionEntry,
        skipped: u32,
        count: u32,
    ) -> SubmissionEntry {
        let first = u64::from(whole.cdw11()) << 32 | u64::from(whole.cdw10());
        let (mut part, first) = (*whole, first.wrapping_add(skipped.into()));
        part.set_cdw10(first as u32);
        part.set_cdw11((first >> 32) as u32);
        part.set_cdw12(whole.cdw12() & !0xffff | (count - 1));
        if matches!(self.protection_type, 1 | 2) {
            let dwords = [whole.cdw2(), whole.cdw3(), whole.cdw14()];
            let tags = dwords.into_iter().fold(0, |all, dword| all << 32 | u128::from(dword));
            let reference = (1 << self.reference_bits) - 1;
            let tags = tags & !reference | (tags + u128::from(skipped)) & reference;
            part.set_cdw2((tags >> 64) as u32);
            part.set_cdw3((tags >> 32) as u32);
            part.set_cdw14(tags as u32);
        }
        part
    }

    /// The data and the metadata of `extended`, which has whole blocks.
    pub(super) fn separate(&self, extended: &[u8]) -> (Buffer, Buffer) {
        let blocks = extended.chunks_exact(self.block_size + self.metadata_size);
        let mut data = Buffer::zeroed(blocks.len() * self.block_size);
        let mut metadata = Buffer::zeroed(blocks.len() * self.metadata_size);
        let parts = data.chunks_mut(self.block_size).zip(metadata.chunks_mut(self.metadata_size));
        for (block, (data, metadata)) in blocks.zip(parts) {
            data.copy_from_slice(&block[..self.block_size]);
            metadata.copy_from_slice(&block[self.block_size..]);
        }
        (data, metadata)
    }

    /// The reverse of [`separate`](Self::separate).
    pub(super) fn interleave(&self, data: &[u8], metadata: &[u8], extended: &mut [u8]) {
        let blocks = extended.chunks_exact_mut(self.block_size + self.metadata_size);
        let parts = data.chunks(self.block_size).zip(metadata.chunks(self.metadata_size));
        for (block, (data, metadata)) in blocks.zip(parts) {
            block[..self.block_size].copy_from_slice(data);
            block[self.block_size..].copy_from_slice(metadata);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROTECTED: Layout = Layout {
        block_size: 512,
        metadata_size: 8,
        is_extended: false,
        protection_type: 1,
        has_wide_guard: false,
        reference_bits: 32,
    };

    #[test]
    fn only_bare_protection_information_is_stripped() {
        assert_eq!([false, true].map(|it| PROTECTED.moved_metadata(it)), [8, 0]);
        assert_eq!(Layout { metadata_size: 16, ..PROTECTED }.moved_metadata(true), 16);
        assert_eq!(Layout { protection_type: 0, ..PROTECTED }.moved_metadata(true), 8);
        let wide = Layout { metadata_size: 16, has_wide_guard: true, ..PROTECTED };
        assert_eq!(wide.moved_metadata(true), 0);
    }

    #[test]
    fn a_part_expects_the_reference_tag_of_its_first_block() {
        let mut whole = SubmissionEntry::default();
        whole.set_cdw10(u32::MAX);
        whole.set_cdw12(1 << 30 | 99);
        whole.set_cdw14(u32::MAX);
        let part = |layout: Layout| {
            let it = layout.part_of(&whole, 3, 10);
            assert_eq!([it.cdw10(), it.cdw11(), it.cdw12()], [2, 1, 1 << 30 | 9]);
            [it.cdw3(), it.cdw14()]
        };
        assert_eq!(part(PROTECTED), [0, 2]);
        assert_eq!(part(Layout { reference_bits: 48, ..PROTECTED }), [1, 2]);
        assert_eq!(part(Layout { reference_bits: 16, ..PROTECTED }), [0, 0xffff_0002]);
        assert_eq!(part(Layout { protection_type: 3, ..PROTECTED }), [0, u32::MAX]);
    }

    #[test]
    fn metadata_is_taken_from_the_end_of_each_block_and_put_back() {
        let extended = [&[1; 512][..], &[2; 8], &[3; 512], &[4; 8]].concat();
        let (data, metadata) = PROTECTED.separate(&extended);
        assert_eq!(data[..], [[1; 512], [3; 512]].concat());
        assert_eq!(metadata[..], [[2; 8], [4; 8]].concat());
        let mut again = vec![0; extended.len()];
        PROTECTED.interleave(&data, &metadata, &mut again);
        assert_eq!(again, extended);
    }
}
