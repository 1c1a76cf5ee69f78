//! Targets that break the rules, against our host.

use nvme_proto::{CommandId, CompletionEntry, Opcode, Status};
use nvmeof_rdma::Rdma;
use nvmeof_transport::{Buffer, Error};
use zerocopy::IntoBytes;

use crate::client::Client;
use crate::ffi::Remote;
use crate::machine::run;
use crate::raw_peer::RawPeer;

async fn pair(windows: bool) -> (Client, RawPeer) {
    let (mut listener, address) = RawPeer::listen();
    let rdma = Rdma::default().with_memory_windows(windows);
    let (host, target) =
        tokio::join!(Client::try_connect(&rdma, address, 8), RawPeer::target(&mut listener, None));
    (host.unwrap(), target)
}

async fn start(host: &mut Client, target: &mut RawPeer, opcode: Opcode, id: u16) -> Remote {
    host.submit(opcode, id, 8192);
    host.flush().await;
    target.keyed_command().await
}

fn success(id: u16) -> CompletionEntry {
    CompletionEntry::new(CommandId(id), Status::SUCCESS)
}

async fn assert_write_is_refused(target: &mut RawPeer, to: Remote) {
    target.queue_pair.write(Buffer::copy_of(&[0xee; 512]), to).unwrap();
    target.queue_pair.post().unwrap();
    let error = target.receive().await.err().unwrap();
    assert!(error.to_string().contains("refused access"), "{error:?}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_target_reaches_only_what_the_command_needs() {
    run(async {
        // Past the end, before the start, and in the wrong direction. Software RoCE does not
        // check the bounds of a window.
        for (windows, opcode, offset) in [
            (false, Opcode::READ, 8000),
            (false, Opcode::READ, -16),
            (false, Opcode::WRITE, 0),
            (true, Opcode::WRITE, 0),
        ] {
            let (mut host, mut target) = pair(windows).await;
            let buffer = start(&mut host, &mut target, opcode, 0).await;
            let address = buffer.address.wrapping_add_signed(offset);
            assert_write_is_refused(&mut target, Remote { address, ..buffer }).await;
            drop(target);
            host.ending().await;
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_returned_buffer_is_out_of_reach_even_if_the_target_invalidated_nothing() {
    run(async {
        for windows in [false, true] {
            let (mut host, mut target) = pair(windows).await;
            let buffer = start(&mut host, &mut target, Opcode::READ, 0).await;
            target.send(success(0).as_bytes());
            let response = host.response().await.unwrap();
            let before = response.data.to_vec();
            assert_write_is_refused(&mut target, buffer).await;
            assert!(response.data[..] == before);
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn bad_responses_end_the_connection() {
    run(async {
        let (zero, unknown, beyond) = (success(0), success(1), success(0xffff));
        for (messages, rule) in [
            (&[&zero.as_bytes()[..15]][..], "a response of 15 bytes"),
            (&[unknown.as_bytes()], "command 1, which is not outstanding"),
            (&[beyond.as_bytes()], "command 65535, which is not outstanding"),
            (&[zero.as_bytes(), zero.as_bytes()], "command 0, which is not outstanding"),
        ] {
            let (mut host, mut target) = pair(false).await;
            start(&mut host, &mut target, Opcode::READ, 0).await;
            messages.iter().for_each(|message| target.send(message));
            let error = host.ending().await;
            assert!(matches!(error, Error::Protocol(_)), "{error:?}");
            assert!(error.to_string().contains(rule), "{error}");
        }

        let (mut host, mut target) = pair(true).await;
        start(&mut host, &mut target, Opcode::READ, 0).await;
        let other = start(&mut host, &mut target, Opcode::READ, 1).await;
        target.queue_pair.send(zero.as_bytes(), Some(other.key)).unwrap();
        target.queue_pair.post().unwrap();
        assert!(host.ending().await.to_string().contains("the key of another command"));
    });
}
