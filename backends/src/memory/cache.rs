//! Moving blocks that are not in the processor's cache, which on a large disk is nearly all.

/// Shorter writes gain less from skipping the cache than the fence after them costs.
#[cfg(target_arch = "x86_64")]
const STREAM_FROM: usize = 4096;

/// Copies `from` to `to`. A long write goes around the cache, which spares reading the old bytes
/// and keeps it from pushing out what the worker needs.
#[inline]
pub(super) fn store(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() >= STREAM_FROM && to.len() == from.len() {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        // SAFETY: any bytes are a valid vector, and the other way round.
        if let ([], vectors, []) = unsafe { to.align_to_mut::<__m128i>() } {
            for (vector, bytes) in vectors.iter_mut().zip(from.as_chunks::<16>().0) {
                // SAFETY: both are 16 bytes, `vector` is aligned, and the fence below comes before
                // any other use of it.
                unsafe { _mm_stream_si128(vector, _mm_loadu_si128(bytes.as_ptr().cast())) };
            }
            // SAFETY: every x86-64 processor has SSE.
            return unsafe { _mm_sfence() };
        }
    }
    to.copy_from_slice(from);
}

/// Starts to load the first lines of `bytes`, which the kernel will soon copy. The processor's own
/// prefetching takes over from there.
#[inline]
pub(super) fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.chunks(64).take(8) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast()) };
    }
    let _ = bytes;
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
