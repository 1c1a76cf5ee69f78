//! The least that a program can do to answer NVMe/TCP reads and writes from memory.
//!
//! It is a yardstick, not a target: it checks nothing, and a host that strays makes it panic. Like
//! the server it reads in batches, sends straight from the disk, and asks for huge pages.

use std::io::{self, IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::Mutex;

use memmap2::{Advice, MmapMut};
use nvme_proto::identify::{Cns, IdentifyController, IdentifyNamespace, NamespaceList, SglSupport};
use nvme_proto::register::{Capabilities, Property};
use nvme_proto::{CompletionEntry, Nsid, Opcode, Status, SubmissionEntry};
use zerocopy::{FromBytes, IntoBytes};

const DISK_SIZE: usize = 1 << 30;
const BLOCK_SIZE: usize = 512;
/// Every write comes in its capsule, so this is also the largest transfer.
const CAPSULE_DATA: usize = 16 << 10;
const RECEIVE_BUFFER: usize = 256 << 10;
/// Answers leave once there are this many, as in the server.
const BATCH: usize = 64;

fn main() -> io::Result<()> {
    let disk = MmapMut::map_anon(DISK_SIZE)?;
    _ = disk.advise(Advice::HugePage);
    let (disk, listener) = (&Mutex::new(disk), TcpListener::bind("127.0.0.1:0")?);
    println!("ready on tcp://{}", listener.local_addr()?);
    std::thread::scope(|scope| {
        loop {
            let (socket, _) = listener.accept()?;
            scope.spawn(move || serve(socket, disk));
        }
    })
}

fn serve(mut socket: TcpStream, disk: &Mutex<MmapMut>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut handshake = [0; 128];
    socket.read_exact(&mut handshake)?;
    handshake[0] = 1;
    handshake[12..16].copy_from_slice(&(CAPSULE_DATA as u32).to_le_bytes());
    socket.write_all(&handshake)?;

    let (mut input, mut filled) = (vec![0; RECEIVE_BUFFER], 0);
    let mut queue = Queue::default();
    loop {
        filled += match socket.read(&mut input[filled..])? {
            0 => return Ok(()),
            count => count,
        };
        let mut disk = disk.lock().expect("no other queue has panicked");
        let mut rest = &input[..filled];
        while let Some(&[_, _, _, _, a, b, c, d]) = rest.first_chunk()
            && let Some((pdu, after)) =
                rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)
        {
            let (entry, data) = SubmissionEntry::ref_from_prefix(&pdu[8..]).expect("a command");
            queue.answer(entry, data, &mut disk);
            if queue.answers == BATCH {
                queue.send(&mut socket, &disk)?;
            }
            rest = after;
        }
        queue.send(&mut socket, &disk)?;
        let used = filled - rest.len();
        input.copy_within(used..filled, 0);
        filled -= used;
    }
}

#[derive(Default)]
struct Queue {
    is_io: bool,
    configuration: u32,
    answers: usize,
    headers: Vec<u8>,
    /// Parts of the disk to send, each after so many bytes of `headers`.
    payloads: Vec<(usize, Range<usize>)>,
}

impl Queue {
    fn answer(&mut self, entry: &SubmissionEntry, data: &[u8], disk: &mut [u8]) {
        let mut completion = CompletionEntry::new(entry.command_id(), Status::SUCCESS);
        let offset = entry.cdw10() as usize * BLOCK_SIZE;
        match (entry.opcode(), self.is_io) {
            (Opcode::READ, true) => {
                let length = (usize::from(entry.cdw12() as u16) + 1) * BLOCK_SIZE;
                self.announce_data(entry, length);
                self.payloads.push((self.headers.len(), offset..offset + length));
            }
            (Opcode::WRITE, true) => disk[offset..][..data.len()].copy_from_slice(data),
            (Opcode::FABRICS, _) => completion.set_result(self.fabrics(entry)),
            (Opcode::IDENTIFY, false) => {
                let page = identify(Cns(entry.cdw10() as u8));
                self.announce_data(entry, page.len());
                self.headers.extend(page);
            }
            (Opcode::ASYNC_EVENT_REQUEST, false) => return,
            _ => {}
        }
        self.headers.extend([5, 0, 24, 0, 24, 0, 0, 0]);
        self.headers.extend(completion.as_bytes());
        self.answers += 1;
    }

    fn announce_data(&mut self, entry: &SubmissionEntry, length: usize) {
        const LAST_DATA_PDU: u32 = u32::from_le_bytes([7, 4, 24, 24]);
        let (id, length) = (entry.command_id().0.into(), length as u32);
        let header = [LAST_DATA_PDU, 24 + length, id, 0, length, 0];
        self.headers.extend(header.map(u32::to_le_bytes).as_flattened());
    }

    fn fabrics(&mut self, entry: &SubmissionEntry) -> u64 {
        let (is_enabled, is_shut_down) = (self.configuration & 1, self.configuration >> 14 & 1);
        match (entry.fabrics_type(), Property(entry.cdw11())) {
            (0, _) => self.configuration = entry.cdw12(),
            (1, _) => self.is_io = entry.cdw10() >> 16 != 0,
            (_, Property::CAP) => {
                return Capabilities(0).with_mqes(255).with_nvm_command_set(true).0;
            }
            (_, Property::CSTS) => return (is_enabled | is_shut_down << 3).into(),
            _ => {}
        }
        0
    }

    fn send(&mut self, socket: &mut TcpStream, disk: &[u8]) -> io::Result<()> {
        let mut slices = [IoSlice::new(&[]); 2 * BATCH + 1];
        let (mut used, mut position) = (0, 0);
        for (after, range) in self.payloads.drain(..) {
            slices[used] = IoSlice::new(&self.headers[position..after]);
            slices[used + 1] = IoSlice::new(&disk[range]);
            (used, position) = (used + 2, after);
        }
        slices[used] = IoSlice::new(&self.headers[position..]);
        let mut unsent = &mut slices[..=used];
        while self.answers > 0 && !unsent.is_empty() {
            let count = socket.write_vectored(unsent)?;
            IoSlice::advance_slices(&mut unsent, count);
        }
        self.headers.clear();
        self.answers = 0;
        Ok(())
    }
}

fn identify(cns: Cns) -> Vec<u8> {
    match cns {
        Cns::CONTROLLER => {
            let mut it = IdentifyController::default();
            it.mdts = (CAPSULE_DATA / 4096).ilog2() as u8;
            (it.ioccsz, it.maxcmd) = ((4 + CAPSULE_DATA as u32 / 16).into(), 256.into());
            it.sgls.set(SglSupport::all());
            it.as_bytes().to_vec()
        }
        Cns::NAMESPACE => {
            let mut it = IdentifyNamespace::default();
            [it.nsze, it.ncap] = [((DISK_SIZE / BLOCK_SIZE) as u64).into(); 2];
            it.lbaf[0].lbads = BLOCK_SIZE.ilog2() as u8;
            it.as_bytes().to_vec()
        }
        Cns::ACTIVE_NAMESPACES => NamespaceList::from_iter([Nsid(1)]).as_bytes().to_vec(),
        _ => vec![0; 4096],
    }
}
