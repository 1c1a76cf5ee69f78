//! The form in which the kernel's software iWARP needs work requests.

use super::sys::*;

/// siw copies data up to this long into its header, if the data is in one element.
const MAX_COPIED: u32 = 32;

/// Rewrites a request so that siw does what a card would. The queue must allow two elements.
pub(super) fn adapt(request: &mut ibv_send_wr, [first, second]: &mut [ibv_sge; 2]) {
    if request.opcode == IBV_WR_RDMA_READ {
        return;
    }
    // It would complete this before an earlier READ.
    request.send_flags |= IBV_SEND_FENCE;
    // It takes the key from another field, and refuses to send this inline.
    if request.opcode == IBV_WR_SEND_WITH_INV {
        request.rkey = request.invalidate_rkey;
        request.send_flags &= !IBV_SEND_INLINE;
    }
    // If the fence lifts before the post has returned, siw's own thread makes that copy as if it
    // were our process. It faults, and the connection ends.
    let is_inline = request.send_flags & IBV_SEND_INLINE != 0;
    if !is_inline && request.num_sge == 1 && (2..=MAX_COPIED).contains(&first.length) {
        *second = ibv_sge { addr: first.addr + 1, length: first.length - 1, lkey: first.lkey };
        first.length = 1;
        request.num_sge = 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The address, length and key of each element, for a request of `length` bytes at 100.
    fn adapted(opcode: u32, send_flags: u32, length: u32) -> Vec<(u64, u32, u32)> {
        let mut request = ibv_send_wr { opcode, send_flags, num_sge: 1, ..Default::default() };
        let mut elements = [ibv_sge { addr: 100, length, lkey: 7 }, ibv_sge::default()];
        adapt(&mut request, &mut elements);
        let used = &elements[..request.num_sge as usize];
        used.iter().map(|element| (element.addr, element.length, element.lkey)).collect()
    }

    #[test]
    fn short_data_that_is_not_inline_goes_in_two_elements() {
        assert_eq!(adapted(IBV_WR_SEND_WITH_INV, IBV_SEND_INLINE, 16), [(100, 1, 7), (101, 15, 7)]);
        assert_eq!(adapted(IBV_WR_RDMA_WRITE, 0, 32), [(100, 1, 7), (101, 31, 7)]);
    }

    #[test]
    fn other_data_stays_in_one_element() {
        assert_eq!(adapted(IBV_WR_SEND, IBV_SEND_INLINE, 16), [(100, 16, 7)]);
        assert_eq!(adapted(IBV_WR_RDMA_READ, 0, 16), [(100, 16, 7)]);
        assert_eq!(adapted(IBV_WR_RDMA_WRITE, 0, 33), [(100, 33, 7)]);
    }
}
