use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::*;
use crate::{Owner, Quota};

const MIB: usize = 1 << 20;

fn take(quota: &Quota, length: usize) -> Buffer {
    quota.try_acquire(length).unwrap().into_buffer()
}

#[test]
fn live_buffers_are_aligned_and_never_overlap() {
    let pool = Pool::new(8 * MIB);
    let quotas: Vec<_> = (0..16).map(|_| pool.quota().child(4 * MIB)).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut live: Vec<Buffer> = Vec::new();
    let mut granted = 0;
    for _ in 0..20_000 {
        if random.bool() && !live.is_empty() {
            live.swap_remove(random.usize(..live.len()));
            continue;
        }
        let longest = MIB >> random.usize(..9);
        let length = random.usize(1..=longest);
        let Some(room) = quotas[random.usize(..16)].try_acquire(length) else { continue };
        let buffer = room.into_buffer();
        let new = buffer.as_ptr_range();
        assert_eq!((buffer.len(), new.start.addr() % 4096), (length, 0));
        assert!(pool.contains(&buffer));
        assert!(new.end.addr() <= pool.region().addr().get() + pool.size());
        for old in live.iter().map(|buffer| buffer.as_ptr_range()) {
            assert!(new.end <= old.start || old.end <= new.start);
        }
        live.push(buffer);
        granted += 1;
    }
    assert!(granted > 5000);
    drop(live);
    assert_eq!(pool.available(), 8 * MIB);
    assert!(quotas.iter().all(|quota| quota.held() == 0));
}

#[test]
fn a_recycled_buffer_shows_nothing_of_another_owner() {
    let pool = Pool::new(MIB);
    let (first, second) = (pool.quota().child(MIB), pool.quota().child(MIB));
    take(&first, 8192).fill(0xAA);
    assert_eq!(take(&first, 8192)[..], [0xAA; 8192], "the pages are not recycled");
    // A short buffer takes the page over, so the rest of the page must be wiped too.
    assert_eq!(take(&second, 16)[..], [0; 16]);
    assert_eq!(take(&second, 8192)[..], [0; 8192]);
}

#[test]
fn settling_a_payload_copies_it_and_ends_the_loan() {
    struct Disk(Vec<u8>, Cell<u32>);
    impl Lender for Disk {
        fn bytes(&self, range: Range<u64>) -> &[u8] {
            &self.0[range.start as usize..range.end as usize]
        }
        fn end_loan(&self, _: Range<u64>) {
            self.1.set(self.1.get() + 1);
        }
    }
    let disk = Rc::new(Disk(vec![1, 2, 3, 4], Cell::new(0)));
    let quota = Pool::new(MIB).quota().child(MIB);
    let loan = Loan::new(disk.clone(), 1..3);
    let mut payload = Payload::lent(loan, quota.try_acquire(2).unwrap());
    assert_eq!((payload.as_ptr(), disk.1.get()), (disk.0[1..].as_ptr(), 0));
    payload.settle();
    assert_eq!((&payload[..], disk.1.get()), (&[2, 3][..], 1));
}

#[test]
fn quotas_with_one_owner_recycle_without_wiping() {
    let (pool, owner) = (Pool::new(MIB), Owner::unique());
    let quotas = [(); 2].map(|()| pool.quota().child(MIB));
    quotas.iter().for_each(|quota| quota.set_owner(owner));
    take(&quotas[0], 4096).fill(0xAA);
    assert_eq!(take(&quotas[1], 4096)[..], [0xAA; 4096]);
}

#[test]
fn a_permit_from_outside_any_pool_lasts_as_long_as_its_buffer() {
    let quota = Quota::new(MIB);
    let buffer = take(&quota, 100);
    assert_eq!((&buffer[..], buffer.as_ptr().addr() % 4096, quota.held()), (&[0; 100][..], 0, 100));
    drop(buffer);
    assert_eq!(quota.held(), 0);
}

#[test]
fn bytes_keep_a_buffer_out_of_its_pool_until_the_last_clone_goes() {
    let pool = Pool::new(MIB);
    let mut buffer = take(pool.quota(), 100);
    buffer.fill(7);
    let start = buffer.as_ptr();
    let part = Bytes::from(buffer).slice(..50);
    assert_eq!((part.as_ptr(), &part[..], pool.available()), (start, &[7; 50][..], MIB - 4096));
    drop(part);
    assert_eq!(pool.available(), MIB);
}

#[test]
fn bytes_become_a_buffer_in_place_unless_they_are_shared_or_unaligned() {
    let mut buffer = Buffer::copy_of(&[7; 8192]);
    buffer.truncate(5000);
    let start = buffer.as_ptr();
    let bytes = Bytes::from(buffer);
    for (other, length) in [(bytes.clone(), 5000), (bytes.slice(1..), 4999)] {
        let mut copy = Buffer::from(other);
        assert_eq!((copy.as_ptr().addr() % 4096, &copy[..]), (0, &vec![7; length][..]));
        copy.fill(0);
    }
    let buffer = Buffer::from(bytes);
    assert_eq!((buffer.as_ptr(), &buffer[..]), (start, &[7; 5000][..]));
    assert!(Buffer::from(Bytes::from(Buffer::default())).is_empty());
}
