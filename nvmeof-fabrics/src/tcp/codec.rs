//! The state that decoding and encoding share.

use super::{Alignment, DIGEST_SIZE, Digests, IcRequest, IcResponse, PduError, PduType};

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The end that connects and sends commands.
    Host,
    /// The end that listens and answers them.
    Controller,
}

/// Reads and writes PDU headers for one end of one connection.
///
/// `C` computes the CRC32C of a slice, as `crc32c::crc32c` does. A new codec decodes only the
/// peer's ICReq or ICResp, or a termination request, until [`establish`](Self::establish) is called.
#[derive(Clone, Copy, Debug)]
pub struct Codec<C = fn(&[u8]) -> u32> {
    pub(super) side: Side,
    pub(super) established: bool,
    pub(super) receive_alignment: Alignment,
    pub(super) send_alignment: Alignment,
    digests: Digests,
    max_h2c_data: u32,
    crc32c: C,
}

impl<C: Fn(&[u8]) -> u32> Codec<C> {
    /// A codec for a connection on which nothing has been negotiated.
    pub fn new(side: Side, crc32c: C) -> Self {
        Self {
            side,
            established: false,
            receive_alignment: Alignment::default(),
            send_alignment: Alignment::default(),
            digests: Digests::empty(),
            max_h2c_data: 0,
            crc32c,
        }
    }

    /// Checks that `response` answers `request`, and adopts the format that they settle.
    ///
    /// A declined digest is an error, so that a host never goes without protection it asked for.
    pub fn establish(
        &mut self,
        request: &IcRequest,
        response: &IcResponse,
    ) -> Result<(), PduError> {
        response.check(request)?;
        (self.receive_alignment, self.send_alignment) = match self.side {
            Side::Host => (request.alignment, response.alignment),
            Side::Controller => (response.alignment, request.alignment),
        };
        self.digests = response.digests & Digests::all();
        self.max_h2c_data = response.max_h2c_data;
        self.established = true;
        Ok(())
    }

    /// The digests in use.
    #[inline]
    pub fn digests(&self) -> Digests {
        self.digests
    }

    /// The most data that one H2CData PDU may carry; zero before negotiation.
    #[inline]
    pub fn max_h2c_data(&self) -> u32 {
        self.max_h2c_data
    }

    /// The digest that follows `data` in a capsule or data PDU, if one does.
    #[inline]
    pub fn data_digest(&self, data: &[u8]) -> Option<[u8; DIGEST_SIZE]> {
        (self.digests.contains(Digests::DATA) && !data.is_empty()).then(|| self.digest(data))
    }

    #[inline]
    pub(super) fn digest(&self, bytes: &[u8]) -> [u8; DIGEST_SIZE] {
        (self.crc32c)(bytes).to_le_bytes()
    }

    /// The digests that apply to a type of PDU.
    #[inline]
    pub(super) fn digests_for(&self, pdu_type: PduType) -> Digests {
        let exempt = pdu_type.is_initialization() || pdu_type.is_termination();
        if exempt { Digests::empty() } else { self.digests }
    }
}
