//! Damage on the wire, and digests.

use std::sync::Arc;

use crc32c::crc32c;
use nvmeof_backends::Memory;
use nvmeof_target::{NamespaceConfig, Workers};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

/// An I/O queue with data digests, on a bare socket.
pub(crate) struct Socket(pub(crate) TcpStream);

impl Socket {
    pub(crate) async fn connect(rig: &Rig, connect: Connect<'_>) -> Self {
        let mut socket = Self(TcpStream::connect(rig.address(0).socket()).await.unwrap());
        let mut request = [0; 128];
        request[..12].copy_from_slice(&[0, 0, 128, 0, 128, 0, 0, 0, 0, 0, 0, 0b10]);
        socket.0.write_all(&request).await.unwrap();
        assert_eq!(socket.receive().await[..12], [1, 0, 128, 0, 128, 0, 0, 0, 0, 0, 0, 0b10]);
        socket.send_in_capsule(connect.command(), 0).await;
        assert_eq!(socket.status().await, 0);
        socket
    }

    async fn send(&mut self, kind: [u8; 2], header: &[u8], data: &[u8], damage: u32) {
        self.0.write_all(&Self::pdu(kind, header, data, damage)).await.unwrap();
    }

    /// A PDU whose data digest has the bits of `damage` flipped.
    pub(crate) fn pdu([kind, flags]: [u8; 2], header: &[u8], data: &[u8], damage: u32) -> Vec<u8> {
        let size = 8 + header.len() as u8;
        let (common, tail) = match data {
            [] => ([kind, flags, size, 0], Vec::new()),
            _ => {
                let digest = (crc32c(data) ^ damage).to_le_bytes();
                ([kind, flags | 2, size, size], [data, &digest].concat())
            }
        };
        let length = (u32::from(size) + tail.len() as u32).to_le_bytes();
        [&common, &length, header, &tail].concat()
    }

    async fn send_in_capsule(&mut self, command: Command, damage: u32) {
        let length = command.data.len() as u32;
        let command = command.dword(8, length).dword(9, 0x01 << 24);
        self.send([4, 0], &command.entry, &command.data, damage).await;
    }

    /// Sends a write's data in two PDUs after its R2T, with `damage` to the first.
    async fn send_on_request(&mut self, command: Command, damage: u32) {
        let length = command.data.len() as u32;
        let command = command.dword(8, length).dword(9, 0x5a << 24);
        self.send([4, 0], &command.entry, &[], 0).await;
        let request = self.receive().await;
        assert_eq!((request[0], number(&request, 16, 4)), (9, length.into()));
        let (ids, half) = (number(&request, 8, 4) as u32, length / 2);
        for (offset, flags, damage) in [(0, 0, damage), (half, 4, 0)] {
            let header = [ids, offset, half, 0].map(u32::to_le_bytes).concat();
            let data = &command.data[offset as usize..][..half as usize];
            self.send([6, flags], &header, data, damage).await;
        }
    }

    pub(crate) async fn receive(&mut self) -> Vec<u8> {
        let mut pdu = vec![0; 8];
        self.0.read_exact(&mut pdu).await.unwrap();
        pdu.resize(number(&pdu, 4, 4) as usize, 0);
        self.0.read_exact(&mut pdu[8..]).await.unwrap();
        pdu
    }

    pub(crate) async fn status(&mut self) -> u64 {
        let response = self.receive().await;
        assert_eq!(response[0], 5);
        number(&response, 22, 2) >> 1
    }
}

/// Namespace 1 is in memory, which lends its blocks and takes writes straight from the socket.
async fn with_memory_disk() -> Rig {
    let mut plan = Plan::tcp();
    plan.workers = Workers::Threads(3);
    plan.subsystem().namespaces[0] = NamespaceConfig::new(Arc::new(Memory::new(4 << 20).unwrap()));
    plan.start().await
}

#[test]
fn data_with_a_bad_digest_never_reaches_storage() {
    in_real_time(async {
        let rig = with_memory_disk().await;
        let (_admin, mut io) = rig.host().await;
        let mut socket = Socket::connect(&rig, Connect::io(1, 2)).await;
        for (damage, status, stored) in [(1, 0x022, 0), (0, 0, 7)] {
            for nsid in [1, 2] {
                socket.send_in_capsule(write(nsid, 0, 8, 7), damage).await;
                assert_eq!(socket.status().await, status);
                socket.send_on_request(write(nsid, 8, 64, 7), damage).await;
                assert_eq!(socket.status().await, status);
                assert!(io.ok(read(nsid, 0, 72)).await.data == [stored; 72 * 512]);
            }
        }
    });
}

#[test]
fn a_broken_pdu_ends_one_association_and_another_host_notices_nothing() {
    in_real_time(async {
        let rig = Plan::tcp().start().await;
        let (_other, mut io) = rig.port(0).host(OTHER_HOST).await;
        let mut second_request = [0; 128];
        second_request[..5].copy_from_slice(&[0, 0, 128, 0, 128]);
        let mut short_header = [0; 72];
        short_header[..5].copy_from_slice(&[4, 0, 71, 0, 72]);
        for (broken, error) in [(&[0xff; 24][..], 1), (&short_header, 1), (&second_request, 2)] {
            let mut admin = rig.admin().await;
            let mut socket = Socket::connect(&rig, Connect::io(admin.controller, 1)).await;
            (0..16).for_each(|lba| _ = io.send(write(1, lba * 64, 64, 7)));
            socket.0.write_all(broken).await.unwrap();
            let termination = socket.receive().await;
            assert_eq!((termination[0], number(&termination, 8, 2)), (3, error));
            assert_eq!(socket.0.read(&mut [0]).await.unwrap(), 0);
            io.drain().await;
            admin.closes().await;
        }
    });
}

#[test]
fn the_read_digest_is_right_while_another_host_overwrites() {
    in_real_time(async {
        let rig = with_memory_disk().await;
        let ((_first, mut reader), (_second, mut writer)) =
            (rig.host().await, rig.port(0).host(OTHER_HOST).await);
        for round in 0..8 {
            // More than the socket takes, so that some are still unsent when the writes come.
            (0..48).for_each(|_| _ = reader.send(read(1, 0, 256)));
            (0..8).for_each(|index| _ = writer.send(write(1, 0, 256, round * 8 + index)));
            writer.drain().await;
            while reader.outstanding() > 0 {
                let answer = reader.next().await.unwrap();
                assert_eq!(answer.status, 0, "the digest is wrong");
                assert!(answer.data == vec![answer.data[0]; 256 * 512], "the read is torn");
            }
        }
    });
}

#[test]
fn an_io_queue_that_fails_ends_its_association_and_one_that_closes_does_not() {
    for ending in ["close", "reset", "bad PDU"] {
        in_real_time(async {
            let rig = Plan::tcp().start().await;
            let (mut admin, mut sibling) = rig.host().await;
            let mut socket = Socket::connect(&rig, Connect::io(admin.controller, 2)).await;
            match ending {
                "reset" => socket.0.set_zero_linger().unwrap(),
                "bad PDU" => socket.0.write_all(&[0xff; 8]).await.unwrap(),
                _ => {}
            }
            drop(socket);
            if ending == "close" {
                while rig.connections() > 2 {
                    pause(1).await;
                }
                sibling.ok(write(1, 0, 1, 7)).await;
            } else {
                sibling.closes().await;
                admin.closes().await;
            }
        });
    }
}

#[test]
fn our_host_closes_a_queue_cleanly_even_with_answers_unread() {
    in_real_time(async {
        let rig = Plan::tcp().start().await;
        let (admin, mut sibling) = rig.host().await;
        let mut io = rig.port(0).connect(Connect::io(admin.controller, 2)).await;
        io.send(read(1, 0, 1));
        while rig.disks[0].calls().is_empty() {
            pause(1).await;
        }
        // The one worker has sent the first answer by the time that it sends this one.
        sibling.ok(read(1, 0, 1)).await;
        drop(io);
        while rig.connections() > 2 {
            pause(1).await;
        }
        sibling.ok(write(1, 0, 1, 7)).await;
    });
}
