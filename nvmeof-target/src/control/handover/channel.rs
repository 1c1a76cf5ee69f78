//! The socket between the two processes. No format changes how messages are framed.
//!
//! A message is [`MAGIC`], the length of its body in 8 bytes, the body, and then one byte for each
//! batch of descriptors, which come with that byte. The body is a parcel: the length of its bytes in
//! 8 bytes, the number of its parts in 4, whether it has a descriptor in 1, its bytes, and its parts.
//! Numbers are little-endian.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net;

use nvmeof_io::Parcel;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

const MAGIC: &[u8; 8] = b"nvmeofHO";
/// The most descriptors that Linux takes in one call.
const BATCH: usize = 253;
const MAX_DEPTH: usize = 16;
const MAX_BODY: u64 = 4 << 30;
#[cfg(target_os = "linux")]
const RECEIVE: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const RECEIVE: RecvFlags = RecvFlags::empty();

/// The record of a message's parcel. What it brings is the one part of that.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    /// It brings the list of the formats that the new process reads.
    Hello,
    Offer,
    Ready,
    State,
    /// It brings what the new process has [excluded](crate::model::saved::Excluded).
    Taken,
    /// In the place of any that the new process sends.
    Refused(String),
}

pub(super) struct Channel(UnixStream);

impl Channel {
    /// Fails unless the other end is this process's user or root.
    pub(super) fn open(socket: net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let socket = UnixStream::from_std(socket)?;
        let (peer, own) = (socket.peer_cred()?.uid(), rustix::process::geteuid().as_raw());
        if peer != own && peer != 0 {
            let cause = format!("the other process is run by user {peer}, and this one by {own}");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
        Ok(Self(socket))
    }

    pub(super) fn into_socket(self) -> io::Result<net::UnixStream> {
        self.0.into_std()
    }

    /// A call after which the other end can send nothing, while what it has sent can still be read.
    pub(super) fn door(&self) -> io::Result<impl FnOnce() + use<>> {
        let socket = net::UnixStream::from(self.0.as_fd().try_clone_to_owned()?);
        Ok(move || _ = socket.shutdown(Shutdown::Read))
    }

    /// Makes room for a second descriptor for each of so many connections. Growing the kernel's
    /// table takes tens of milliseconds, which must not fall into the pause.
    pub(super) fn reserve_descriptors(&self, connections: usize) {
        let lowest_free = self.0.as_fd().try_clone_to_owned().map_or(0, |it| it.as_raw_fd());
        let more = i32::try_from(connections.saturating_mul(2)).unwrap_or(i32::MAX);
        _ = rustix::io::fcntl_dupfd_cloexec(&self.0, more.saturating_add(lowest_free + 256));
    }

    pub(super) async fn send(&mut self, message: Message, part: Parcel) -> io::Result<()> {
        let parcel = Parcel::of(&message)?.with_parts([part]);
        let (length, mut descriptors) = (encoded_len(&parcel), Vec::new());
        // It never grows, so that wiping it leaves no copy of a key.
        let mut bytes = Vec::with_capacity(2 * MAGIC.len() + length);
        bytes.extend([*MAGIC, (length as u64).to_le_bytes()].as_flattened());
        encode(&parcel, &mut bytes, &mut descriptors);
        self.0.write_all(Parcel::new(bytes).bytes()).await?;
        for batch in descriptors.chunks(BATCH) {
            let send = || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(BATCH))];
                let mut control = SendAncillaryBuffer::new(&mut space);
                control.push(SendAncillaryMessage::ScmRights(batch));
                let byte = [IoSlice::new(&[0])];
                Ok(rustix::net::sendmsg(&self.0, &byte, &mut control, SendFlags::empty())?)
            };
            self.0.async_io(Interest::WRITABLE, send).await?;
        }
        Ok(())
    }

    /// Waits for `wanted`, and returns what it brings. The error says why another came, or none.
    pub(super) async fn expect(&mut self, wanted: Message) -> io::Result<Parcel> {
        let mut parcel = self.receive().await.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                io::Error::new(io::ErrorKind::UnexpectedEof, "the other process has gone")
            }
            _ => error,
        })?;
        match parcel.record()? {
            message if message == wanted => parcel.take_first().map(|[part]| part),
            Message::Refused(cause) => Err(io::Error::other(cause)),
            _ => Err(Parcel::malformed("the other process has sent a message out of turn")),
        }
    }

    async fn receive(&mut self) -> io::Result<Parcel> {
        let (magic, length) = (self.0.read_u64_le().await?, self.0.read_u64_le().await?);
        if magic.to_le_bytes() != *MAGIC || length > MAX_BODY {
            return Err(Parcel::malformed("what the other process has sent is no handover"));
        }
        let mut bytes = vec![0; length as usize];
        let read = self.0.read_exact(&mut bytes).await;
        let body = read.and(Ok(Parcel::new(bytes)))?;
        let (mut count, mut descriptors) = (0, Vec::new());
        decode(&mut body.bytes(), 0, &mut |_, has_descriptor| {
            count += usize::from(has_descriptor);
            Parcel::default()
        })?;
        for _ in 0..count.div_ceil(BATCH) {
            self.0.async_io(Interest::READABLE, || self.receive_batch(&mut descriptors)).await?;
        }
        if descriptors.len() != count {
            return Err(io::Error::other("the new process may not open that many files"));
        }
        let mut descriptors = descriptors.into_iter();
        decode(&mut body.bytes(), 0, &mut |bytes, has_descriptor| {
            let descriptor = has_descriptor.then(|| descriptors.next()).flatten();
            descriptor.into_iter().fold(Parcel::new(bytes), Parcel::with_descriptor)
        })
    }

    fn receive_batch(&self, descriptors: &mut Vec<OwnedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(BATCH))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut [0])], &mut control, RECEIVE)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(batch) = message {
                descriptors.extend(batch);
            }
        }
        Ok(())
    }
}

fn encoded_len(parcel: &Parcel) -> usize {
    8 + 4 + 1 + parcel.bytes().len() + parcel.parts().iter().map(encoded_len).sum::<usize>()
}

fn encode<'a>(parcel: &'a Parcel, out: &mut Vec<u8>, descriptors: &mut Vec<BorrowedFd<'a>>) {
    out.extend((parcel.bytes().len() as u64).to_le_bytes());
    out.extend((parcel.parts().len() as u32).to_le_bytes());
    out.push(parcel.descriptor().is_some().into());
    out.extend_from_slice(parcel.bytes());
    descriptors.extend(parcel.descriptor().map(AsFd::as_fd));
    parcel.parts().iter().for_each(|part| encode(part, out, descriptors));
}

/// `make` is given the bytes of each parcel, and whether it has a descriptor.
fn decode(
    input: &mut &[u8],
    depth: usize,
    make: &mut impl FnMut(&[u8], bool) -> Parcel,
) -> io::Result<Parcel> {
    let mut head = || {
        let (length, rest) = input.split_first_chunk().filter(|_| depth < MAX_DEPTH)?;
        let (parts, rest) = rest.split_first_chunk()?;
        let (&has_descriptor, rest) = rest.split_first()?;
        let (bytes, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        *input = rest;
        Some((make(bytes, has_descriptor != 0), u32::from_le_bytes(*parts)))
    };
    let (parcel, parts) = head().ok_or_else(|| Parcel::malformed("a message is damaged"))?;
    let parts = (0..parts).map(|_| decode(input, depth + 1, make));
    Ok(parcel.with_parts(parts.collect::<io::Result<Vec<_>>>()?))
}
