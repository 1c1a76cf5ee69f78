//! A stream of bytes as TLS records, many to a system call.

use std::io::{self, IoSlice};
use std::mem;
use std::ops::Range;
use std::task::{Context, Poll, Waker, ready};

use nvmeof_transport::Parcel;

use super::protection::{
    APPLICATION_DATA, Fault, HEADER_LEN, MAX_CONTENT, MAX_RECORD, OVERHEAD, Protection, record_len,
};
use super::{ALERT, FATAL, HANDSHAKE};
use crate::memory::Memory;
use crate::socket::Socket;
use crate::staging::{SMALL, Staging};

const WARNING: u8 = 1;
const CLOSE_NOTIFY: u8 = 0;
const USER_CANCELED: u8 = 90;
const NEW_SESSION_TICKET: u8 = 4;
const KEY_UPDATE: u8 = 24;

const _: () = assert!(MAX_RECORD <= SMALL);

/// Both directions of a connection after its handshake. It has buffers only while bytes are in them.
///
/// It sends neither tickets nor KeyUpdate, since Linux closes the connection on them.
pub(crate) struct Records {
    opener: Protection,
    received: Staging,
    /// Content that has been verified and not yet read.
    opened: Range<usize>,
    /// Records behind it, the last perhaps in part.
    unopened: Range<usize>,
    tickets: Tickets,
    /// Nothing is read after one.
    fault: Option<Fault>,

    sealer: Protection,
    sealed: Staging,
    unsent: Range<usize>,
}

impl Records {
    pub(super) fn new(opener: Protection, sealer: Protection) -> Self {
        Self {
            opener,
            received: Staging::default(),
            opened: 0..0,
            unopened: 0..0,
            tickets: Tickets::default(),
            fault: None,
            sealer,
            sealed: Staging::default(),
            unsent: 0..0,
        }
    }

    /// For another process, where any fault is the end of the stream.
    pub(crate) fn pack(&self) -> io::Result<Parcel> {
        let bytes = [
            &self.received[self.opened.clone()],
            &self.received[self.unopened.clone()],
            &self.sealed[self.unsent.clone()],
        ];
        Ok(Parcel::of(&(self.tickets.length_bytes, self.tickets.left, self.fault.is_some()))?
            .with_parts([self.opener.pack()?, self.sealer.pack()?])
            .with_parts(bytes.map(Parcel::new)))
    }

    pub(crate) fn unpack(mut parcel: Parcel) -> io::Result<Self> {
        let (length_bytes, left, has_fault): (_, _, bool) = parcel.record()?;
        let [opener, sealer, opened, unopened, unsent] = parcel.take_first()?;
        let (opened, unopened, unsent) = (opened.bytes(), unopened.bytes(), unsent.bytes());
        Ok(Self {
            opener: Protection::unpack(opener)?,
            received: Staging::holding(&[opened, unopened])?,
            opened: 0..opened.len(),
            unopened: opened.len()..opened.len() + unopened.len(),
            tickets: Tickets { length_bytes, left },
            fault: has_fault.then_some(Fault::Closed),
            sealer: Protection::unpack(sealer)?,
            sealed: Staging::holding(&[unsent])?,
            unsent: 0..unsent.len(),
        })
    }

    pub(crate) fn poll_readable(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        memory: &Memory,
    ) -> Poll<io::Result<()>> {
        if !self.opened.is_empty() || self.fault.is_some() || self.whole_record() != Ok(None) {
            return Poll::Ready(Ok(()));
        }
        let readable = socket.poll_readable(cx);
        if readable.is_pending() {
            self.opened = 0..0;
            self.received.shrink(&mut self.unopened, memory);
        }
        readable
    }

    /// Fills `outputs` in turn with verified bytes, reading from the socket once if there are none.
    pub(crate) fn try_read(
        &mut self,
        socket: &mut Socket,
        memory: &Memory,
        mut outputs: [&mut [u8]; 2],
    ) -> io::Result<usize> {
        let mut count = self.deliver(&mut outputs);
        if count == 0 && self.fault.is_none() {
            self.opened = 0..0;
            self.received.make_room(&mut self.unopened, memory);
            self.unopened.end +=
                socket.try_read(&mut [], &mut self.received[self.unopened.end..])?;
            count = self.deliver(&mut outputs);
        }
        match self.fault {
            // What came before a fault is good, and is read first.
            Some(fault) if count == 0 => Err(fault.into()),
            _ => Ok(count),
        }
    }

    fn deliver(&mut self, outputs: &mut [&mut [u8]; 2]) -> usize {
        let mut count = 0;
        for output in outputs {
            while !output.is_empty() {
                if self.opened.is_empty() && !self.open_more() {
                    return count;
                }
                let (filled, rest) = {
                    let length = self.opened.len().min(output.len());
                    mem::take(output).split_at_mut(length)
                };
                filled.copy_from_slice(&self.received[self.opened.start..][..filled.len()]);
                self.opened.start += filled.len();
                count += filled.len();
                *output = rest;
            }
        }
        count
    }

    /// Says whether there was a whole and good record. Its content may be empty.
    fn open_more(&mut self) -> bool {
        if self.fault.is_some() {
            return false;
        }
        self.open_next().unwrap_or_else(|fault| {
            (self.fault, self.received) = (Some(fault), Staging::default());
            (self.opened, self.unopened) = (0..0, 0..0);
            false
        })
    }

    fn open_next(&mut self) -> Result<bool, Fault> {
        let Some(length) = self.whole_record()? else { return Ok(false) };
        let start = self.unopened.start;
        self.unopened.start += length;
        let (kind, content) = self.opener.open(&mut self.received[start..][..length])?;
        let content = start + content.start..start + content.end;
        match (kind, &self.received[content.clone()]) {
            (APPLICATION_DATA, _) => self.opened = content,
            (HANDSHAKE, messages) => self.tickets.skip(messages)?,
            (ALERT, [_, CLOSE_NOTIFY | USER_CANCELED]) => return Err(Fault::Closed),
            (ALERT, &[_, alert]) => return Err(Fault::Alert(alert)),
            _ => return Err(Fault::Unexpected),
        }
        Ok(true)
    }

    /// The length of the next record, if all of it is here.
    fn whole_record(&self) -> Result<Option<usize>, Fault> {
        match self.received[self.unopened.clone()].first_chunk().map(record_len) {
            Some(length) if length > MAX_RECORD => Err(Fault::TooLong),
            length => Ok(length.filter(|&length| length <= self.unopened.len())),
        }
    }

    /// Seals as much of `slices`, which hold `length` bytes, as fits in a buffer, once the last
    /// batch has left. The next call, or [`Self::poll_drain`], sends it.
    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        memory: &Memory,
        slices: &[IoSlice<'_>],
        length: usize,
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(cx, socket, memory))?;
        self.sealed.make_room(&mut self.unsent, memory);
        let mut source = Gather { current: &[], later: slices.iter() };
        let mut taken = 0;
        while taken < length {
            let content = (length - taken).min(MAX_CONTENT);
            let place = self.unsent.end..self.unsent.end + content + OVERHEAD;
            let Some(record) = self.sealed.get_mut(place.clone()) else { break };
            source.fill(&mut record[HEADER_LEN..][..content]);
            self.sealer.seal(APPLICATION_DATA, record)?;
            self.unsent.end = place.end;
            taken += content;
        }
        Poll::Ready(Ok(taken))
    }

    /// Sends the records that have been sealed.
    pub(crate) fn poll_drain(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        memory: &Memory,
    ) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let records = [IoSlice::new(&self.sealed[self.unsent.clone()])];
            self.unsent.start += ready!(socket.poll_write(cx, &records, self.unsent.len()))?;
        }
        self.sealed.shrink(&mut self.unsent, memory);
        Poll::Ready(Ok(()))
    }

    /// Sends the last alert, after [`Self::poll_drain`], if the socket takes it at once.
    pub(crate) fn say_goodbye(&mut self, socket: &mut Socket) {
        let fatal = self.fault.and_then(Fault::alert).map(|alert| [FATAL, alert]);
        let mut record = [0; OVERHEAD + 2];
        record[HEADER_LEN..][..2].copy_from_slice(&fatal.unwrap_or([WARNING, CLOSE_NOTIFY]));
        if self.sealer.seal(ALERT, &mut record).is_ok() {
            let mut cx = Context::from_waker(Waker::noop());
            _ = socket.poll_write(&mut cx, &[IoSlice::new(&record)], record.len());
        }
    }
}

/// Reads slices as if they were one.
struct Gather<'a> {
    current: &'a [u8],
    later: std::slice::Iter<'a, IoSlice<'a>>,
}

impl Gather<'_> {
    fn fill(&mut self, mut output: &mut [u8]) {
        while !output.is_empty() {
            if self.current.is_empty() {
                self.current = self.later.next().expect("the slices are as long as was said");
            }
            let (bytes, rest) = self.current.split_at(self.current.len().min(output.len()));
            let (filled, unfilled) = output.split_at_mut(bytes.len());
            filled.copy_from_slice(bytes);
            (self.current, output) = (rest, unfilled);
        }
    }
}

/// Passes over the session tickets that some targets send. One may span records.
#[derive(Default)]
struct Tickets {
    /// How many bytes of a ticket's length are still to come.
    length_bytes: u8,
    /// Its length so far, and then how much of it is left.
    left: usize,
}

impl Tickets {
    fn skip(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        while let Some(&first) = bytes.first() {
            let mut used = 1;
            if self.length_bytes > 0 {
                self.length_bytes -= 1;
                self.left = self.left << 8 | usize::from(first);
            } else if self.left > 0 {
                used = self.left.min(bytes.len());
                self.left -= used;
            } else if first == NEW_SESSION_TICKET {
                self.length_bytes = 3;
            } else {
                return Err(if first == KEY_UPDATE { Fault::KeyUpdate } else { Fault::Unexpected });
            }
            bytes = &bytes[used..];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_update_is_found_behind_tickets_however_they_are_split() {
        let ticket = [&[NEW_SESSION_TICKET, 0, 1, 2][..], &[KEY_UPDATE; 258]].concat();
        let tickets = [&ticket[..], &[NEW_SESSION_TICKET, 0, 0, 0], &ticket].concat();
        for size in [1, 2, 3, 5, 262, 1000] {
            let mut reader = Tickets::default();
            assert_eq!(tickets.chunks(size).try_for_each(|part| reader.skip(part)), Ok(()));
            assert_eq!(reader.skip(&[KEY_UPDATE, 0, 0, 1, 0]), Err(Fault::KeyUpdate));
        }
    }
}
