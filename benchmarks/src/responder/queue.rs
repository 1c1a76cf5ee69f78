//! One connection: its capsules in, and its answers out.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Mutex;

use memmap2::MmapMut;
use nvme_proto::identify::Cns;
use nvme_proto::{CompletionEntry, Opcode, Status, SubmissionEntry};
use nvmeof_tcp::crc32c;
use rustix::net::{RecvFlags, recv};
use zerocopy::{FromBytes, IntoBytes};

use crate::admin::{Session, identify};
use crate::{BLOCK_SIZE, CAPSULE_DATA};

const RECEIVE_BUFFER: usize = 256 << 10;
/// A write this long is not read through the receive buffer.
const BULK: usize = 32 << 10;
/// Answers leave once there are this many, or this many bytes.
const BATCH: usize = 64;
const BATCH_BYTES: usize = 1 << 20;
/// Reads that find nothing before one blocks.
const POLLS: usize = 500;
const COMMAND_HEADER: usize = 72;

pub(crate) struct Queue {
    socket: TcpStream,
    session: Session,
    /// The length of each kind of digest: both are on, or neither.
    digest: usize,
    answers: usize,
    bytes: usize,
    headers: Vec<u8>,
    /// Parts of the disk to send, each after so many bytes of `headers`.
    payloads: Vec<(usize, Range<usize>)>,
}

impl Queue {
    pub(crate) fn accept(mut socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let mut handshake = [0; 128];
        socket.read_exact(&mut handshake)?;
        let digest = if handshake[11] == 0 { 0 } else { 4 };
        handshake[0] = 1;
        handshake[12..16].copy_from_slice(&(CAPSULE_DATA as u32).to_le_bytes());
        socket.write_all(&handshake)?;
        let (session, headers, payloads) = Default::default();
        Ok(Self { socket, session, digest, answers: 0, bytes: 0, headers, payloads })
    }

    pub(crate) fn serve(mut self, disk: &Mutex<MmapMut>) -> io::Result<()> {
        let (mut input, mut unread) = (vec![0; RECEIVE_BUFFER], 0..0);
        let header_length = COMMAND_HEADER + self.digest;
        let mut limit = RECEIVE_BUFFER;
        loop {
            input.copy_within(unread.clone(), 0);
            unread = 0..unread.len() + self.receive(&mut input[unread.len()..limit])?;
            let mut disk = disk.lock().expect("no other queue has panicked");
            while let Some(header) = input[unread.clone()].get(..header_length) {
                self.check(&header[..COMMAND_HEADER], &header[COMMAND_HEADER..]);
                let length = u32::read_from_prefix(&header[4..]).expect("a length").0 as usize;
                let entry = SubmissionEntry::read_from_prefix(&header[8..]).expect("a command").0;
                let data_length = (length - header_length).saturating_sub(self.digest);
                if length > unread.len() && data_length < BULK {
                    limit = RECEIVE_BUFFER;
                    break;
                }
                unread.start += header_length;
                if self.session.is_io && entry.opcode() == Opcode::WRITE {
                    let blocks = &mut disk[entry.cdw10() as usize * BLOCK_SIZE..][..data_length];
                    limit = if data_length < BULK { RECEIVE_BUFFER } else { 4 + header_length };
                    self.store(blocks, &mut input, &mut unread, limit)?;
                } else {
                    unread.start += length - header_length;
                    limit = RECEIVE_BUFFER;
                }
                self.answer(&entry, &disk);
                self.bytes += data_length;
                if self.answers == BATCH || self.bytes >= BATCH_BYTES {
                    self.send(&disk)?;
                }
            }
            self.send(&disk)?;
        }
    }

    fn receive(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let polls = if self.session.is_io { POLLS } else { 0 };
        let polled =
            (0..polls).find_map(|_| recv(&self.socket, &mut *room, RecvFlags::DONTWAIT).ok());
        match polled.map_or_else(|| self.socket.read(room), |(count, _)| Ok(count))? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            count => Ok(count),
        }
    }

    /// Fills `blocks` with what is unread, and then from the socket, reading `ahead` bytes on.
    fn store(
        &mut self,
        blocks: &mut [u8],
        input: &mut [u8],
        unread: &mut Range<usize>,
        ahead: usize,
    ) -> io::Result<()> {
        let mut filled = unread.len().min(blocks.len());
        blocks[..filled].copy_from_slice(&input[unread.start..][..filled]);
        unread.start += filled;
        while filled < blocks.len() || unread.len() < self.digest {
            input.copy_within(unread.clone(), 0);
            let (rest, after) = (&mut blocks[filled..], &mut input[unread.len()..ahead]);
            let wanted = rest.len();
            let count = self.socket.read_vectored(&mut [rest, after].map(IoSliceMut::new))?;
            assert_ne!(count, 0, "the host left in the middle of a write");
            filled += count.min(wanted);
            *unread = 0..unread.len() + count.saturating_sub(wanted);
        }
        self.check(blocks, &input[unread.start..][..self.digest]);
        unread.start += self.digest;
        Ok(())
    }

    fn check(&self, bytes: &[u8], digest: &[u8]) {
        assert!(self.digest == 0 || crc32c(bytes).to_le_bytes() == digest, "a digest is wrong");
    }

    fn answer(&mut self, entry: &SubmissionEntry, disk: &[u8]) {
        let mut completion = CompletionEntry::new(entry.command_id(), Status::SUCCESS);
        match (entry.opcode(), self.session.is_io) {
            (Opcode::READ, true) => {
                let offset = entry.cdw10() as usize * BLOCK_SIZE;
                let range = offset..offset + (usize::from(entry.cdw12() as u16) + 1) * BLOCK_SIZE;
                self.announce_data(entry, range.len());
                self.payloads.push((self.headers.len(), range.clone()));
                self.bytes += range.len();
                self.end_data(&disk[range]);
            }
            (Opcode::FABRICS, _) => completion.set_result(self.session.fabrics(entry)),
            (Opcode::IDENTIFY, false) => {
                let page = identify(Cns(entry.cdw10() as u8));
                self.announce_data(entry, page.len());
                self.headers.extend(&page);
                self.end_data(&page);
            }
            (Opcode::ASYNC_EVENT_REQUEST, false) => return,
            _ => {}
        }
        let (flags, length) = (u8::from(self.digest > 0), 24 + self.digest as u8);
        self.header([5, flags, 24, 0, length, 0, 0, 0], completion.as_bytes());
        self.answers += 1;
    }

    fn announce_data(&mut self, entry: &SubmissionEntry, length: usize) {
        const LAST: u8 = 4;
        let (flags, offset) = (if self.digest > 0 { LAST | 3 } else { LAST }, 24 + self.digest);
        let [a, b, c, d] = ((offset + length + self.digest) as u32).to_le_bytes();
        let fields = [entry.command_id().0.into(), 0, length as u32, 0].map(u32::to_le_bytes);
        self.header([7, flags, 24, offset as u8, a, b, c, d], fields.as_flattened());
    }

    fn header(&mut self, common: [u8; 8], fields: &[u8]) {
        let start = self.headers.len();
        self.headers.extend(common);
        self.headers.extend(fields);
        if self.digest > 0 {
            self.headers.extend(crc32c(&self.headers[start..]).to_le_bytes());
        }
    }

    fn end_data(&mut self, data: &[u8]) {
        if self.digest > 0 {
            self.headers.extend(crc32c(data).to_le_bytes());
        }
    }

    fn send(&mut self, disk: &[u8]) -> io::Result<()> {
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
            let count = self.socket.write_vectored(unsent)?;
            IoSlice::advance_slices(&mut unsent, count);
        }
        self.headers.clear();
        (self.answers, self.bytes) = (0, 0);
        Ok(())
    }
}
