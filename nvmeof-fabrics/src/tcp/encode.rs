//! From a header to the bytes to send.

use alloc::vec::Vec;

use nvme_proto::{CommandId, CompletionEntry, SubmissionEntry};
use zerocopy::{Immutable, IntoBytes, Unaligned};

use super::layout::{Common, Flags, MAX_TERMINATION_DATA, Pdu, Terminate, Transfer};
use super::{
    C2hData, COMMON_HEADER_SIZE, Codec, DIGEST_SIZE, Digests, H2cData, Header, IcRequest,
    IcResponse, PduError, PduType, R2t, Side, TransferTag,
};

/// Each method appends a header, its digest and any padding to `out`. If the PDU has data, the
/// caller sends that next, and then its [`data_digest`](Self::data_digest).
impl<C: Fn(&[u8]) -> u32> Codec<C> {
    /// Appends any header. `capsule_data_len` counts only for a CapsuleCmd, and a termination request
    /// gets no data.
    pub fn encode_header(&self, out: &mut Vec<u8>, header: &Header, capsule_data_len: u32) {
        match header {
            Header::IcRequest(request) => self.encode_ic_request(out, request),
            Header::IcResponse(response) => self.encode_ic_response(out, response),
            Header::Command(entry) => self.encode_command(out, entry, capsule_data_len),
            Header::Response(entry) => self.encode_response(out, entry),
            Header::H2cData(data) => self.encode_h2c_data(out, data),
            Header::C2hData(data) => self.encode_c2h_data(out, data),
            Header::R2t(r2t) => self.encode_r2t(out, r2t),
            Header::Termination(reason) => {
                let (fes, fei) = (reason.status.0.into(), reason.information.into());
                let specific = Terminate { fes, fei, reserved: [0; _] };
                self.encode(out, self.termination_type(), Flags::empty(), specific, 0);
            }
        }
    }

    /// Appends an ICReq.
    pub fn encode_ic_request(&self, out: &mut Vec<u8>, request: &IcRequest) {
        self.encode(out, PduType::IC_REQUEST, Flags::empty(), request.emit(), 0);
    }

    /// Appends an ICResp.
    pub fn encode_ic_response(&self, out: &mut Vec<u8>, response: &IcResponse) {
        self.encode(out, PduType::IC_RESPONSE, Flags::empty(), response.emit(), 0);
    }

    /// Appends the header of a CapsuleCmd with `data_len` bytes of in-capsule data.
    #[inline]
    pub fn encode_command(&self, out: &mut Vec<u8>, entry: &SubmissionEntry, data_len: u32) {
        self.encode(out, PduType::COMMAND, Flags::empty(), *entry, data_len);
    }

    /// Appends a CapsuleResp.
    #[inline]
    pub fn encode_response(&self, out: &mut Vec<u8>, entry: &CompletionEntry) {
        self.encode(out, PduType::RESPONSE, Flags::empty(), *entry, 0);
    }

    /// Appends the header of an H2CData.
    #[inline]
    pub fn encode_h2c_data(&self, out: &mut Vec<u8>, data: &H2cData) {
        let flags = if data.last { Flags::LAST } else { Flags::empty() };
        let specific = transfer(data.command_id, data.tag, data.offset, data.length);
        self.encode(out, PduType::H2C_DATA, flags, specific, data.length);
    }

    /// Appends the header of a C2HData.
    #[inline]
    pub fn encode_c2h_data(&self, out: &mut Vec<u8>, data: &C2hData) {
        let mut flags = Flags::empty();
        flags.set(Flags::LAST, data.last);
        flags.set(Flags::SUCCESS, data.success);
        let specific = transfer(data.command_id, TransferTag(0), data.offset, data.length);
        self.encode(out, PduType::C2H_DATA, flags, specific, data.length);
    }

    /// Appends an R2T.
    #[inline]
    pub fn encode_r2t(&self, out: &mut Vec<u8>, r2t: &R2t) {
        let specific = transfer(r2t.command_id, r2t.tag, r2t.offset, r2t.length);
        self.encode(out, PduType::R2T, Flags::empty(), specific, 0);
    }

    /// Appends a whole termination request for `error`, data included.
    ///
    /// `offending` is what has arrived of the PDU at fault; only its header is quoted. If that PDU
    /// is itself the peer's termination request, nothing is appended: those get no answer.
    pub fn encode_termination(&self, out: &mut Vec<u8>, error: &PduError, offending: &[u8]) {
        // SPDK refuses a termination request without data.
        let offending = if offending.is_empty() { &[0; COMMON_HEADER_SIZE] } else { offending };
        let offender = PduType(offending[0]);
        if offender.is_termination() && offender.receiver() == self.side {
            return;
        }
        let header_len = offender.header_len().unwrap_or(COMMON_HEADER_SIZE);
        let quoted = &offending[..offending.len().min(header_len).min(MAX_TERMINATION_DATA)];

        let pdu_type = self.termination_type();
        let hlen = size_of::<Pdu<Terminate>>();
        let plen = ((hlen + quoted.len()) as u32).into();
        let common = Common { pdu_type: pdu_type.0, flags: 0, hlen: hlen as u8, pdo: 0, plen };
        let specific = Terminate {
            fes: error.status().0.into(),
            fei: error.information().into(),
            reserved: [0; _],
        };
        out.extend_from_slice(Pdu { common, specific }.as_bytes());
        out.extend_from_slice(quoted);
    }

    fn termination_type(&self) -> PduType {
        match self.side {
            Side::Host => PduType::H2C_TERMINATION,
            Side::Controller => PduType::C2H_TERMINATION,
        }
    }

    #[inline]
    fn encode<T: IntoBytes + Immutable + Unaligned>(
        &self,
        out: &mut Vec<u8>,
        pdu_type: PduType,
        mut flags: Flags,
        specific: T,
        data_len: u32,
    ) {
        let digests = self.digests_for(pdu_type);
        flags.set(Flags::HEADER_DIGEST, digests.contains(Digests::HEADER));
        flags.set(Flags::DATA_DIGEST, digests.contains(Digests::DATA) && data_len > 0);
        let digest_len = |flag| if flags.contains(flag) { DIGEST_SIZE } else { 0 };

        let hlen = size_of::<Pdu<T>>();
        let header_end = hlen + digest_len(Flags::HEADER_DIGEST);
        // A header with data ends by byte 76 and alignment is at most 128, so this fits in PDO.
        let pdo = if data_len > 0 { self.send_alignment.align(header_end) } else { 0 };
        let padding = pdo.saturating_sub(header_end);
        let overhead = header_end + padding + digest_len(Flags::DATA_DIGEST);
        let common = Common {
            pdu_type: pdu_type.0,
            flags: flags.bits(),
            hlen: hlen as u8,
            pdo: pdo as u8,
            plen: data_len.saturating_add(overhead as u32).into(),
        };

        let header = Pdu { common, specific };
        out.extend_from_slice(header.as_bytes());
        if flags.contains(Flags::HEADER_DIGEST) {
            out.extend_from_slice(&self.digest(header.as_bytes()));
        }
        if padding > 0 {
            out.resize(out.len() + padding, 0);
        }
    }
}

#[inline]
fn transfer(command_id: CommandId, tag: TransferTag, offset: u32, length: u32) -> Transfer {
    Transfer {
        cccid: command_id.0.into(),
        ttag: tag.0.into(),
        offset: offset.into(),
        length: length.into(),
        reserved: [0; _],
    }
}
