//! Netlink requests and their attributes, as far as reading settings needs them.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::Duration;

use nom::branch::alt;
use nom::bytes::complete::take;
use nom::combinator::{iterator, rest};
use nom::number::Endianness::Native;
use nom::number::complete::{u16 as number16, u32 as number32};
use nom::{IResult, Parser};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER: usize = 16;
const ERROR: u16 = 2;
const REQUEST: u16 = 0x1;
pub(super) const NESTED: u16 = 0x8000;
const KIND_MASK: u16 = 0x3fff;

pub(super) struct Socket(pub(super) OwnedFd);

impl Socket {
    /// No protocol means routing.
    pub(super) fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let socket = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            protocol,
        )?;
        set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_secs(2)))?;
        Ok(Self(socket))
    }

    /// Returns the attributes of the answer, whose fixed part is as long as the request's.
    pub(super) fn get(&self, kind: u16, fixed: &[u8], attributes: &[u8]) -> io::Result<Vec<u8>> {
        let answer = self.ask(kind, &[fixed, attributes].concat())?;
        Ok(answer.get(fixed.len()..).ok_or(ErrorKind::InvalidData)?.to_vec())
    }

    pub(super) fn ask(&self, kind: u16, body: &[u8]) -> io::Result<Vec<u8>> {
        let length = ((HEADER + body.len()) as u32).to_ne_bytes();
        let request = [&length[..], &kind.to_ne_bytes(), &REQUEST.to_ne_bytes(), &[0; 8], body];
        net::send(&self.0, &request.concat(), SendFlags::empty())?;
        let mut buffer = vec![0; 64 << 10];
        let (received, _) = net::recv(&self.0, &mut buffer[..], RecvFlags::empty())?;
        let (_, (kind, body)) = message(&buffer[..received]).map_err(|_| ErrorKind::InvalidData)?;
        if kind == ERROR {
            let code = word(body).unwrap_or(0).cast_signed().wrapping_neg();
            return Err(io::Error::from_raw_os_error(code));
        }
        Ok(body.to_vec())
    }
}

pub(super) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = (4 + value.len()) as u16;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub(super) fn text_attribute(kind: u16, text: &str) -> Vec<u8> {
    attribute(kind, &[text.as_bytes(), &[0]].concat())
}

/// The values of the attributes of one kind, up to the first that is cut short.
pub(super) fn all(bytes: &[u8], wanted: u16) -> impl Iterator<Item = &[u8]> {
    let attribute = |bytes| {
        let (bytes, (length, kind)) = (number16(Native), number16(Native)).parse(bytes)?;
        payload(bytes, kind & KIND_MASK, usize::from(length).checked_sub(4))
    };
    iterator(bytes, attribute).filter_map(move |(kind, value)| (kind == wanted).then_some(value))
}

/// The type and the payload of a message or an attribute.
type Parsed<'a> = IResult<&'a [u8], (u16, &'a [u8]), ()>;

fn message(bytes: &[u8]) -> Parsed<'_> {
    let (bytes, (length, kind, _)) =
        (number32(Native), number16(Native), take(10u8)).parse(bytes)?;
    payload(bytes, kind, (length as usize).checked_sub(HEADER))
}

/// It is padded to four bytes, unless it is the last.
fn payload(bytes: &[u8], kind: u16, length: Option<usize>) -> Parsed<'_> {
    let length = length.ok_or(nom::Err::Error(()))?;
    let padding = alt((take(length.wrapping_neg() % 4), rest));
    (take(length), padding).map(|(payload, _)| (kind, payload)).parse(bytes)
}

/// The value at the end of a path through nested attributes.
pub(super) fn find<'a>(bytes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(bytes, |bytes, &kind| all(bytes, kind).next())
}

pub(super) fn word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

pub(super) fn half_word(bytes: &[u8]) -> Option<u16> {
    bytes.first_chunk().copied().map(u16::from_ne_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_attributes_are_found_and_short_ones_are_not() {
        let inner = [text_attribute(1, "vlan"), attribute(2, &[7])].concat();
        let bytes = attribute(18 | NESTED, &inner);
        assert_eq!(find(&bytes, &[18, 2]), Some(&[7][..]));
        assert_eq!(find(&bytes, &[18, 3]), None);
        for length in 0..bytes.len() {
            assert_eq!(find(&bytes[..length], &[18, 2]), None);
        }
        assert_eq!(all(&[0; 64], 0).count(), 0);
    }
}
