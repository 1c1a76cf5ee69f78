//! The target with a host that is slow to read.

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use nvmeof_transport::target::Event;
use nvmeof_transport::{Lender, Loan, Payload, Pool};

use crate::peer::*;
use crate::setup::*;

/// Storage that is overwritten as soon as none of it is on loan.
struct Disk {
    before: Vec<u8>,
    after: Vec<u8>,
    loans: Cell<usize>,
}

impl Lender for Disk {
    fn bytes(&self, _: Range<u64>) -> &[u8] {
        if self.loans.get() > 0 { &self.before } else { &self.after }
    }

    fn end_loan(&self, _: Range<u64>) {
        self.loans.set(self.loans.get() - 1);
    }
}

/// Answers a queue full of reads with loans: more than the socket holds.
async fn lend(target: &mut Target, peer: &mut Peer, pool: &Pool) -> Rc<Disk> {
    let disk =
        Rc::new(Disk { before: noise(1, MIB / 2), after: vec![0; MIB / 2], loans: 0.into() });
    for id in 0..DEPTH {
        peer.send(&DIGESTS.read(id, MIB / 2)).await;
        let (tag, _) = target.command().await;
        disk.loans.set(disk.loans.get() + 1);
        let loan = Loan::new(disk.clone(), 0..MIB as u64 / 2);
        target.succeed(
            tag,
            id,
            Some(Payload::lent(loan, pool.quota().try_acquire(MIB / 2).unwrap())),
        );
    }
    assert_eq!(disk.loans.get(), usize::from(DEPTH));
    disk
}

#[tokio::test]
async fn loans_end_when_the_socket_is_full_and_digests_cover_what_is_sent() {
    let (mut target, mut peer) = Target::new(DIGESTS).await;
    let pool = Pool::new(64 * MIB);
    let disk = lend(&mut target, &mut peer, &pool).await;
    assert!(poll_once(|cx| target.0.poll_flush(cx)).await.is_pending());
    assert_eq!(disk.loans.get(), 0);
    tokio::join!(target.flush(), async {
        for id in 0..DEPTH {
            peer.expect(&DIGESTS.c2h_data(LAST, id, 0, &disk.before)).await;
            peer.expect(&DIGESTS.response(id, 0)).await;
            let unread = usize::from(DEPTH - id - 1) * MIB / 2;
            assert!(pool.size() - pool.available() <= unread, "a sent buffer is still held");
        }
    });
}

#[tokio::test]
async fn loans_and_buffers_are_let_go_when_sending_fails() {
    let (mut target, mut peer) = Target::new(DIGESTS).await;
    let pool = Pool::new(64 * MIB);
    let disk = lend(&mut target, &mut peer, &pool).await;
    socket2::SockRef::from(&peer.0).set_linger(Some(Default::default())).unwrap();
    drop(peer);
    let result = poll_fn(|cx| {
        let flushed = target.0.poll_flush(cx);
        assert_eq!(disk.loans.get(), 0);
        flushed
    });
    assert!(soon(result).await.is_err());
    assert_eq!(pool.available(), pool.size());
}

#[tokio::test]
async fn a_batch_may_have_more_slices_than_one_call_takes() {
    for count in [3, 4, 63, 64, 511, 512, 1500] {
        let (mut target, mut peer) = Target::with_depth(PLAIN, count).await;
        let mut expected = Vec::new();
        for id in 0..count {
            peer.send(&PLAIN.read(id, 8)).await;
            let (tag, data) = (target.command().await.0, noise(id.into(), 8));
            target.succeed(tag, id, payload(&data));
            expected.extend([PLAIN.c2h_data(LAST, id, 0, &data), PLAIN.response(id, 0)].concat());
        }
        tokio::join!(target.flush(), peer.expect(&expected));
    }
}

/// Answers what has come, and says whether the answers have left.
fn serve(target: &mut Target, cx: &mut Context<'_>, data: &[u8], served: &mut usize) -> Poll<()> {
    while let Poll::Ready(event) = target.0.poll_event(cx) {
        let Ok(Event::Command { tag, .. }) = event else { panic!("{event:?}") };
        target.succeed(tag, 1, if data.is_empty() { None } else { payload(data) });
        *served += 1;
    }
    target.0.poll_flush(cx).map(Result::unwrap)
}

#[tokio::test]
async fn a_host_that_never_reads_is_not_read_either_until_it_does() {
    // In both cases the answers are several times what the sockets hold.
    for (data, count) in [(vec![7; 65536], 1000), (vec![], 600_000)] {
        let (mut target, mut peer) = Target::new(PLAIN).await;
        let (commands, mut served) = (PLAIN.read(1, data.len()).repeat(count), 0);
        let mut sent = 0;
        let mut idle_rounds = 0;
        while idle_rounds < 100 {
            sent += peer.0.try_write(&commands[sent..]).unwrap_or(0);
            let before = served;
            let _ = poll_once(|cx| serve(&mut target, cx, &data, &mut served)).await;
            idle_rounds = if served == before { idle_rounds + 1 } else { 0 };
        }
        assert!(served < count * 3 / 4, "{served} commands were taken");

        let mut answer = if data.is_empty() { vec![] } else { PLAIN.c2h_data(LAST, 1, 0, &data) };
        answer.extend(PLAIN.response(1, 0));
        let (mut reader, mut writer) = peer.0.split();
        let mut answers = vec![0; answer.len() * count];
        let serving = poll_fn(|cx| {
            ready!(serve(&mut target, cx, &data, &mut served));
            if served == count { Poll::Ready(()) } else { Poll::Pending }
        });
        let (written, read, ()) = tokio::join!(
            tokio::io::AsyncWriteExt::write_all(&mut writer, &commands[sent..]),
            tokio::io::AsyncReadExt::read_exact(&mut reader, &mut answers),
            soon(serving),
        );
        written.and(read).unwrap();
        assert!(answers.chunks(answer.len()).all(|received| received == answer));
    }
}
