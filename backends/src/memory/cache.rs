//! Reaching blocks that are not in the processor's cache, which on a large disk is nearly all.

/// Starts to load the first of `bytes`, so that the misses of a batch of reads overlap. The processor
/// follows the rest by itself, and asking for more measured no better.
#[inline]
pub(super) fn prefetch(bytes: &[u8]) {
    for line in bytes.chunks(64).take(8) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(
                line.as_ptr().cast(),
            )
        };
        _ = line;
    }
}

/// Copies `from` to `to`. A long write goes around the cache, which spares reading the old bytes
/// and keeps it from pushing out what the worker needs.
#[inline]
pub(super) fn store(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    // Shorter writes gain less than the fence after them costs.
    if to.len() >= 4096 && to.len() == from.len() && is_x86_feature_detected!("avx") {
        // SAFETY: any bytes are valid vectors, and the other way round.
        if let ([], lines, []) = unsafe { to.align_to_mut() } {
            // SAFETY: the processor has AVX.
            return unsafe { x86::stream(lines, from) };
        }
    }
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};

    /// Two cache lines.
    type Step = [__m256i; 4];

    #[target_feature(enable = "avx")]
    pub(super) fn stream(to: &mut [Step], from: &[u8]) {
        for (step, bytes) in to.iter_mut().zip(from.as_chunks::<{ size_of::<Step>() }>().0) {
            let source = bytes.as_ptr().cast::<__m256i>();
            // SAFETY: `bytes` is four vectors long.
            let vectors =
                [0, 1, 2, 3].map(|index| unsafe { _mm256_loadu_si256(source.add(index)) });
            for (place, vector) in step.iter_mut().zip(vectors) {
                // SAFETY: `place` is aligned, and the fence comes before any other use of it.
                unsafe { _mm256_stream_si256(place, vector) };
            }
        }
        _mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_copies_exactly_its_bytes_at_any_alignment() {
        let from: Vec<u8> = (1..=251).cycle().take(9000).collect();
        for (start, length) in [(0, 4096), (0, 8192), (0, 4100), (3, 4096), (16, 512)] {
            let mut disk = crate::Buffer::zeroed(9000);
            store(&mut disk[start..][..length], &from[1..][..length]);
            assert_eq!(disk[start..][..length], from[1..][..length]);
            assert!(disk[..start].iter().chain(&disk[start + length..]).all(|&byte| byte == 0));
        }
    }
}
