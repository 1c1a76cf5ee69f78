//! CRC32C, the checksum of both kinds of digest.
//!
//! The CRC instruction and carry-less multiplication run on different units of a processor. Where it
//! has both, each takes about half of every 4 KiB, which is nearly twice as fast as either.
#![allow(unsafe_code)]

/// The CRC32C of `bytes`, as a header digest or a data digest has it.
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc32c_before(bytes, &[])
}

/// The checksum of `bytes`. The start of `following` is loaded into the cache meanwhile.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn crc32c_before(bytes: &[u8], following: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("vpclmulqdq") && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has both features, and with them those that they imply.
        return unsafe { x86::crc32c(bytes, following) };
    }
    crc32c::crc32c(bytes)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    /// Castagnoli's polynomial. As in every value here, bit 31 stands for x⁰.
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    const BLOCK: usize = 4096;
    const STEPS: usize = 16;
    /// A step folds four vectors, and takes five words from each of three streams.
    const VECTOR_STEP: usize = 128;
    const STREAM_STEP: usize = 40;
    const STREAM: usize = STEPS * STREAM_STEP;
    const VECTORS: usize = (STEPS + 1) * VECTOR_STEP;
    const _: () = assert!(VECTORS + 3 * STREAM == BLOCK);
    /// Anything shorter, such as a header, is not worth splitting into streams.
    const SHORT: usize = 256;

    #[target_feature(enable = "avx2,vpclmulqdq")]
    pub(super) fn crc32c(bytes: &[u8], following: &[u8]) -> u32 {
        let (blocks, rest) = bytes.as_chunks();
        let mut crc = !0;
        for (index, this) in blocks.iter().enumerate() {
            crc =
                block(crc, this, blocks.get(index + 1).or(following.first_chunk()).unwrap_or(this));
        }
        if rest.len() >= SHORT {
            return crc32c::crc32c_append(!crc, rest);
        }
        let tail = rest.as_chunks::<8>().1;
        !tail.iter().fold(words(crc.into(), rest) as u32, |crc, &byte| _mm_crc32_u8(crc, byte))
    }

    /// A CRC is linear, so each part's is taken from zero and then moved to the end of the block.
    #[inline]
    #[target_feature(enable = "avx2,vpclmulqdq")]
    fn block(before: u32, bytes: &[u8; BLOCK], next: &[u8; BLOCK]) -> u32 {
        let vector = |index: usize| load(&bytes.as_chunks().0[index]);
        let (mut sums, mut streams) = ([vector(0), vector(1), vector(2), vector(3)], [0; 3]);
        for step in 0..STEPS {
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = fold::<VECTOR_STEP>(*sum, vector(4 * (step + 1) + index));
                // Four streams in one page are more than the processor foresees.
                _mm_prefetch::<_MM_HINT_T0>(next[64 * (4 * step + index)..].as_ptr().cast());
            }
            for (index, crc) in streams.iter_mut().enumerate() {
                let start = VECTORS + index * STREAM + step * STREAM_STEP;
                *crc = words(*crc, &bytes[start..start + STREAM_STEP]);
            }
        }
        let sum = fold::<96>(sums[0], fold::<64>(sums[1], fold::<32>(sums[2], sums[3])));
        let sum = _mm256_castsi256_si128(fold::<16>(sum, _mm256_permute2x128_si256::<1>(sum, sum)));
        let of_vectors = _mm_crc32_u64(0, _mm_cvtsi128_si64(sum) as u64);
        let of_vectors = _mm_crc32_u64(of_vectors, _mm_extract_epi64::<1>(sum) as u64);
        let moved = shift::<BLOCK>(before.into())
            ^ shift::<{ 3 * STREAM }>(of_vectors)
            ^ shift::<{ 2 * STREAM }>(streams[0])
            ^ shift::<STREAM>(streams[1]);
        (_mm_crc32_u64(0, moved) ^ streams[2]) as u32
    }

    /// Continues `crc` over the whole words of `bytes`.
    #[inline]
    #[target_feature(enable = "sse4.2")]
    fn words(mut crc: u64, bytes: &[u8]) -> u64 {
        for word in bytes.as_chunks().0 {
            crc = _mm_crc32_u64(crc, u64::from_le_bytes(*word));
        }
        crc
    }

    #[inline]
    #[target_feature(enable = "avx")]
    fn load(bytes: &[u8; 32]) -> __m256i {
        // SAFETY: `bytes` is as long as a vector, and this load needs no alignment.
        unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) }
    }

    /// Adds each half of `sum` to that half of `later`, which lies `DISTANCE` bytes further on.
    #[inline]
    #[target_feature(enable = "avx2,vpclmulqdq")]
    fn fold<const DISTANCE: usize>(sum: __m256i, later: __m256i) -> __m256i {
        let (low, high) = const { (power(8 * DISTANCE + 31), power(8 * DISTANCE - 33)) };
        let factors = _mm256_set_epi64x(high, low, high, low);
        let of_low = _mm256_clmulepi64_epi128::<0x00>(sum, factors);
        let of_high = _mm256_clmulepi64_epi128::<0x11>(sum, factors);
        _mm256_xor_si256(_mm256_xor_si256(of_low, later), of_high)
    }

    /// A word whose CRC is what `crc` becomes after `DISTANCE` zero bytes.
    #[inline]
    #[target_feature(enable = "pclmulqdq")]
    fn shift<const DISTANCE: usize>(crc: u64) -> u64 {
        let factor = _mm_cvtsi64_si128(const { power(8 * DISTANCE - 33) });
        _mm_cvtsi128_si64(_mm_clmulepi64_si128::<0>(_mm_cvtsi64_si128(crc as i64), factor)) as u64
    }

    /// x to the `exponent`, modulo the polynomial. Callers take off 33: a product in this bit order
    /// is one degree too high, and the CRC of a word multiplies it by x³².
    const fn power(mut exponent: usize) -> i64 {
        let mut remainder = 1u32 << 31;
        while exponent > 0 {
            remainder = (remainder >> 1) ^ ((remainder & 1) * POLYNOMIAL);
            exponent -= 1;
        }
        remainder as i64
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_gives_the_check_values_of_rfc_3720() {
        assert_eq!(super::crc32c(&[0; 32]), 0x8a91_36aa);
        assert_eq!(super::crc32c(&[0xff; 32]), 0x62a8_ab43);
    }

    #[test]
    fn it_agrees_with_the_library_at_every_length_and_alignment() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..140_000).map(|_| random.u8(..)).collect();
        let around_blocks =
            [0, 3996, 8092, 131_000].into_iter().flat_map(|start| start..start + 400);
        for length in around_blocks {
            let part = &bytes[random.usize(..64)..][..length];
            assert_eq!(super::crc32c(part), crc32c::crc32c(part), "{length} bytes");
        }
    }
}
