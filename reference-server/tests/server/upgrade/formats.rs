//! What a server of each format has sent to its successor, which every later release takes.
//!
//! A folder in `tests/handovers` has the bytes of the offer and the state, without their descriptors.
//! Each host was in the middle of a write, and `rest-N` is what its connection N had yet to bring.

use std::fs::{self, File};
use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nvme_proto::nvm::{PersistChange, ReservationType};
use nvme_proto::{Lba, Nsid, Opcode, SubmissionEntry};
use nvmeof_host::Controller;
use nvmeof_target::Buffer;
use nvmeof_target::handover::FORMAT;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::{TLS_KEY, host};
use crate::harness::{KEY, Scratch, Server, until};

const HOSTS: [&str; 3] = ["digests", "tls", "concat"];
/// More than a capsule takes.
const BLOCKS: u32 = 33;

/// A message whose record and one part have these texts.
pub(super) fn message(record: &str, part: &str) -> Vec<u8> {
    let parcel = |text: &str, parts: u32| {
        [&(text.len() as u64).to_le_bytes()[..], &parts.to_le_bytes(), &[0], text.as_bytes()]
            .concat()
    };
    let body = [parcel(record, 1), parcel(part, 0)].concat();
    [b"nvmeofHO", &(body.len() as u64).to_le_bytes()[..], &body].concat()
}

fn configure(scratch: &Scratch) {
    // The socket's path is handed over, so it is one that holds in any directory.
    let text = format!(
        "state_dir = 'state'\nadmin_socket = '/proc/self/cwd/state/admin.sock'
        metrics = '127.0.0.1:0'
        [[port]]\nlisten = 'tcp://127.0.0.1:0'\ntls = 'optional'
        [[host]]\nnqn = 'concat'\ndhchap_key = '{KEY}'
        [[host]]\nnqn = 'tls'\ntls_key = '{TLS_KEY}'
        [[subsystem]]\nnqn = 'disks'\nallow_any_host = true
        [[subsystem.namespace]]\nbackend = 'memory:1MiB'\n"
    );
    scratch.write("a.toml", text);
    scratch.make_private("a.toml");
}

/// What a host has sent since the relay stopped passing it on, by the address that the server sees.
type Held = Arc<Mutex<Option<Vec<(SocketAddr, TcpStream, Vec<u8>)>>>>;

fn relay(server: SocketAddr, held: &Held) -> SocketAddr {
    let (listener, held) =
        (TcpListener::bind("127.0.0.1:0").expect("loopback works"), Arc::clone(held));
    let address = listener.local_addr().expect("it is bound");
    let pass_on = |mut host: TcpStream, mut target: TcpStream, held: Held| -> std::io::Result<()> {
        let (mut answers, mut back) = (target.try_clone()?, host.try_clone()?);
        std::thread::spawn(move || {
            _ = std::io::copy(&mut answers, &mut back);
            back.shutdown(std::net::Shutdown::Both)
        });
        let (own, mut bytes) = (target.local_addr()?, [0; 4096]);
        while let count @ 1.. = host.read(&mut bytes)? {
            match &mut *held.lock().expect("no thread has panicked") {
                None => target.write_all(&bytes[..count])?,
                Some(held) => match held.iter_mut().find(|it| it.0 == own) {
                    Some((.., earlier)) => earlier.extend(&bytes[..count]),
                    None => held.push((own, target.try_clone()?, bytes[..count].to_vec())),
                },
            }
        }
        target.shutdown(std::net::Shutdown::Both)
    };
    std::thread::spawn(move || {
        for host in listener.incoming().flatten() {
            let (target, held) =
                (TcpStream::connect(server).expect("it listens"), Arc::clone(&held));
            std::thread::spawn(move || pass_on(host, target, held));
        }
    });
    address
}

async fn record(folder: &Path) {
    let (scratch, held) = (Scratch::new(), Held::default());
    configure(&scratch);
    let server = scratch.serve("--config a.toml");
    let address =
        format!("tcp://{}", relay(server.address.socket(), &held)).parse().expect("an address");
    let mut hosts = Vec::new();
    for (name, byte) in HOSTS.into_iter().zip(1..) {
        let (tcp, options) = host(name);
        let controller = Controller::connect(Arc::new(tcp), address, &server.nqn, &options).await;
        let controller = controller.expect("it has its key");
        let queue = controller.open_queue(8).await.expect("an I/O queue");
        let disk = queue.namespace(Nsid(1)).await.expect("it is there");
        disk.register(byte.into(), PersistChange::Keep).await.expect("it can");
        disk.acquire(byte.into(), ReservationType::WriteExclusiveAllRegistrants)
            .await
            .expect("it can");
        let mut raw = controller.open_raw_queue(8, None).await.expect("an I/O queue");
        let mut write = SubmissionEntry::new(Opcode::WRITE);
        write.set_nsid(Nsid(1));
        write.set_cdw10(100 * u32::from(byte));
        write.set_cdw12(BLOCKS - 1);
        raw.submit(write, Buffer::copy_of(&[byte; BLOCKS as usize * 512])).expect("it has room");
        raw.flush().await.expect("it is connected");
        hosts.push((controller, disk, raw));
    }
    // Each has been asked for its data once the buffers are in use.
    until("the writes have arrived", || {
        scratch.admin_json("status --interval 0")["buffers"]["bytes_in_use"].as_u64()
            >= Some(3 * u64::from(BLOCKS) * 512)
    });
    *held.lock().expect("no thread has panicked") = Some(Vec::new());
    let count = || {
        held.lock()
            .expect("no thread has panicked")
            .iter()
            .flatten()
            .filter(|it| it.2.len() > BLOCKS as usize * 512)
            .count()
    };
    while count() < HOSTS.len() {
        for (.., raw) in &mut hosts {
            assert!(tokio::time::timeout(Duration::from_millis(50), raw.reap()).await.is_err());
        }
    }
    let mut held = held.lock().expect("no thread has panicked").take().unwrap_or_default();
    held.iter_mut()
        .for_each(|(_, target, bytes)| target.write_all(&bytes[..9000]).expect("it is open"));

    scratch.write(
        "script.bin",
        [message("\"hello\"", &format!("[{FORMAT}]")), message("\"ready\"", "")].concat(),
    );
    scratch.script("recorder", "cat script.bin >&0; exec cat >sent");
    assert!(scratch.admin_fails("upgrade --program recorder").contains("did not take over"));
    let sent = fs::read(scratch.path("sent")).expect("it has run");
    _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).expect("it is writable");
    let store =
        |name: &str, bytes: &[u8]| fs::write(folder.join(name), bytes).expect("it is writable");
    for (index, peer) in peers(&sent).into_iter().enumerate() {
        held.iter()
            .filter(|it| it.0 == peer)
            .for_each(|it| store(&format!("rest-{index}"), &it.2[9000..]));
    }
    store("messages", &sent);
    store("server", scratch.read("state/server").as_bytes());
}

/// Where each connection in `messages` comes from.
fn peers(messages: &[u8]) -> Vec<SocketAddr> {
    let text = String::from_utf8_lossy(messages);
    let addresses = text.split("\"peer\":\"tcp://").skip(1).filter_map(|it| it.split_once('"'));
    addresses.map(|(address, _)| address.parse().expect("an address")).collect()
}

/// Sends the first of `messages` with `descriptors`, and returns the rest.
fn send<'a>(mut socket: &UnixStream, messages: &'a [u8], descriptors: &[OwnedFd]) -> &'a [u8] {
    let length = u64::from_le_bytes(messages[8..16].try_into().expect("eight bytes"));
    let (message, rest) = messages.split_at(16 + length as usize);
    socket.write_all(message).expect("it reads");
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(64))];
    let (mut control, descriptors) =
        (SendAncillaryBuffer::new(&mut space), Vec::from_iter(descriptors.iter().map(AsFd::as_fd)));
    assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
    rustix::net::sendmsg(socket, &[IoSlice::new(&rest[..1])], &mut control, SendFlags::empty())
        .expect("it reads");
    &rest[1..]
}

async fn replay(folder: &Path) -> std::io::Result<()> {
    let (scratch, messages) = (Scratch::new(), fs::read(folder.join("messages"))?);
    configure(&scratch);
    fs::create_dir(scratch.path("state"))?;
    fs::copy(folder.join("server"), scratch.path("state/server"))?;
    let state = File::open(scratch.path("state"))?;
    // A path through the descriptor is short enough for a socket.
    let admin = UnixListener::bind(format!(
        "/proc/self/fd/{}/admin.sock",
        std::os::fd::AsRawFd::as_raw_fd(&state)
    ))?;
    let (metrics, port) = (TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?);
    let memory = File::from(rustix::fs::memfd_create("disk", rustix::fs::MemfdFlags::CLOEXEC)?);
    memory.set_len(1 << 20)?;
    memory.write_all_at(&[9; 512], 0)?;
    let (mut hosts, mut connections) = (Vec::new(), Vec::<OwnedFd>::new());
    for _ in peers(&messages) {
        hosts.push(TcpStream::connect(port.local_addr()?)?);
        connections.push(port.accept()?.0.into());
    }
    let offered = [admin.into(), metrics.into(), state.into(), port.into(), memory.into()];
    offered
        .iter()
        .chain(&connections)
        .try_for_each(|it: &OwnedFd| rustix::io::ioctl_fionbio(it, true))?;

    let (ours, theirs) = UnixStream::pair()?;
    let state = send(&ours, &messages, &offered);
    assert!(send(&ours, state, &connections).is_empty());
    let mut command = scratch.command("serve --config a.toml");
    let server = Server::start(command.env("NVMEOF_TAKE_OVER", "1").stdin(OwnedFd::from(theirs)));
    for (index, host) in hosts.iter_mut().enumerate() {
        if let Ok(rest) = fs::read(folder.join(format!("rest-{index}"))) {
            host.write_all(&rest)?;
            assert!(host.read(&mut [0; 64])? >= 24, "connection {index} has no answer");
        }
    }

    let status = scratch.admin_json("status --interval 0");
    let controllers = status["subsystems"][0]["controllers"].as_array().expect("a list");
    let controllers = Vec::from_iter(
        controllers.iter().map(|it| (it["host"].as_str(), it["io_queues"].as_u64())),
    );
    assert_eq!(controllers, HOSTS.map(|name| (Some(name), Some(2))));
    let (_controller, disk) = server.open(1).await;
    for (lba, blocks, byte) in [(0, 1, 9), (100, BLOCKS, 1), (200, BLOCKS, 2), (300, BLOCKS, 3)] {
        let data = disk.read(Lba(lba), blocks).await.expect("it may read");
        assert!(data.iter().all(|&it| it == byte), "the data at {lba}");
    }
    assert!(disk.write(Lba(0), &[0; 512]).await.is_err(), "the reservation is gone");
    Ok(())
}

#[tokio::test]
async fn this_version_takes_what_it_sends() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("handover");
    record(&folder).await;
    replay(&folder).await.unwrap();
}

#[tokio::test]
async fn every_format_is_taken() {
    for format in 1..=FORMAT {
        let folder = format!("{}/tests/handovers/{format}", env!("CARGO_MANIFEST_DIR"));
        replay(folder.as_ref()).await.unwrap();
    }
}
