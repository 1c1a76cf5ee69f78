//! From received bytes to a checked header.

use nvme_proto::CommandId;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::layout::{Common, Flags, MAX_TERMINATION_DATA, Pdu, Terminate, Transfer};
use super::{
    C2hData, Codec, DIGEST_SIZE, Digests, FatalErrorStatus, H2cData, Header, IcRequest, IcResponse,
    PduError, PduType, R2t, Termination, TransferTag,
};

/// A PDU's header, and the shape of the rest of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The header, whose digest has been verified.
    pub header: Header,
    /// The size of the header, its digest and any padding. The decoded bytes include them all.
    pub data_offset: usize,
    /// The size of the data. For a capsule or C2HData the peer chooses it freely, so check it
    /// against the command and the in-capsule limit before finding room for it.
    pub data_len: usize,
    /// Whether [`DIGEST_SIZE`] bytes of data digest follow the data.
    pub has_data_digest: bool,
}

impl Frame {
    /// The size of the whole PDU (PLEN).
    #[inline]
    pub fn pdu_len(&self) -> usize {
        self.data_offset + self.data_len + if self.has_data_digest { DIGEST_SIZE } else { 0 }
    }
}

/// Where a PDU's data is.
struct Extent {
    offset: usize,
    len: usize,
    has_digest: bool,
}

impl<C: Fn(&[u8]) -> u32> Codec<C> {
    /// Decodes the PDU that `bytes` starts with. `None` asks for more bytes: call again from the
    /// same start. The data itself is never needed.
    ///
    /// A broken common header is an error as soon as its eight bytes are there. Until the header
    /// digest has been verified, fields can only cause an error: none decides how much to wait for.
    #[inline(always)]
    pub fn decode(&self, bytes: &[u8]) -> Result<Option<Frame>, PduError> {
        let Ok((common, _)) = Common::ref_from_prefix(bytes) else { return Ok(None) };
        let (pdu_type, flags) = (PduType(common.pdu_type), Flags::from_bits_retain(common.flags));
        let header_len = self.check_type(pdu_type)?;
        if usize::from(common.hlen) != header_len {
            return Err(PduError::HeaderLength(common.hlen));
        }
        let has_digest = self.digests_for(pdu_type).contains(Digests::HEADER);
        if flags.contains(Flags::HEADER_DIGEST) != has_digest {
            return Err(PduError::HeaderDigestFlag);
        }

        // The digest comes before the other checks, so that damage is reported as damage.
        let header_end = header_len + if has_digest { DIGEST_SIZE } else { 0 };
        if has_digest
            && let Some((header, rest)) = bytes.split_at_checked(header_len)
            && let Some(&received) = rest.first_chunk()
            && received != self.digest(header)
        {
            return Err(PduError::HeaderDigest(u32::from_le_bytes(received)));
        }
        let data = self.locate_data(common, header_end)?;
        if bytes.len() < data.offset {
            return Ok(None);
        }
        Ok(Some(Frame {
            header: self.parse_header(pdu_type, flags, bytes, data.len)?,
            data_offset: data.offset,
            data_len: data.len,
            has_data_digest: data.has_digest,
        }))
    }

    /// Checks that this side may receive this type now, and gives its header's length.
    #[inline]
    fn check_type(&self, pdu_type: PduType) -> Result<usize, PduError> {
        let header_len = pdu_type.header_len().ok_or(PduError::UnknownType(pdu_type))?;
        if pdu_type.receiver() != self.side {
            return Err(PduError::WrongDirection(pdu_type));
        }
        if pdu_type.is_initialization() == self.established && !pdu_type.is_termination() {
            return Err(PduError::OutOfSequence(pdu_type));
        }
        Ok(header_len)
    }

    /// Checks PLEN, PDO and the data digest flag.
    #[inline]
    fn locate_data(&self, common: &Common, header_end: usize) -> Result<Extent, PduError> {
        let pdu_type = PduType(common.pdu_type);
        let bad_length = PduError::PduLength(common.plen.get());
        let pdu_len = usize::try_from(common.plen.get()).map_err(|_| bad_length)?;
        let after_header = pdu_len.checked_sub(header_end).ok_or(bad_length)?;
        match (pdu_type, after_header) {
            (PduType::H2C_DATA | PduType::C2H_DATA, 0) => return Err(bad_length),
            // PDO and the data digest flag describe data. Linux and SPDK send zero for both when
            // there is none, and look at neither when they receive.
            (_, 0) => return Ok(Extent { offset: header_end, len: 0, has_digest: false }),
            (PduType::COMMAND | PduType::H2C_DATA | PduType::C2H_DATA, _) => {}
            (_, len @ ..=MAX_TERMINATION_DATA) if pdu_type.is_termination() => {
                return Ok(Extent { offset: header_end, len, has_digest: false });
            }
            _ => return Err(bad_length),
        }

        let has_digest = self.digests().contains(Digests::DATA);
        if Flags::from_bits_retain(common.flags).contains(Flags::DATA_DIGEST) != has_digest {
            return Err(PduError::DataDigestFlag);
        }
        let offset = match (pdu_type, common.pdo) {
            // The Linux host ignores PDO, and there are targets that leave it zero. DATAL will
            // confirm that there is no padding.
            (PduType::C2H_DATA, 0) => header_end,
            (_, pdo) => pdo.into(),
        };
        if offset < header_end || !self.receive_alignment.is_aligned(offset) {
            return Err(PduError::DataOffset(common.pdo));
        }
        match pdu_len.checked_sub(offset + if has_digest { DIGEST_SIZE } else { 0 }) {
            None | Some(0) => Err(bad_length),
            Some(len) => Ok(Extent { offset, len, has_digest }),
        }
    }

    /// Reads the type-specific part of a header that is whole and verified.
    #[inline(always)]
    fn parse_header(
        &self,
        pdu_type: PduType,
        flags: Flags,
        bytes: &[u8],
        data_len: usize,
    ) -> Result<Header, PduError> {
        let (last, success) = (flags.contains(Flags::LAST), flags.contains(Flags::SUCCESS));
        Ok(match pdu_type {
            PduType::COMMAND => Header::Command(*specific(bytes)?),
            PduType::RESPONSE => Header::Response(*specific(bytes)?),
            PduType::H2C_DATA => {
                let R2t { command_id, tag, offset, length } = data_transfer(bytes, data_len)?;
                if length > self.max_h2c_data() {
                    return Err(PduError::H2cDataTooLong(length));
                }
                Header::H2cData(H2cData { command_id, tag, offset, length, last })
            }
            PduType::C2H_DATA => {
                let R2t { command_id, offset, length, .. } = data_transfer(bytes, data_len)?;
                if success && !last {
                    return Err(PduError::SuccessWithoutLast);
                }
                Header::C2hData(C2hData { command_id, offset, length, last, success })
            }
            PduType::R2T => match transfer(bytes)? {
                R2t { length: 0, .. } => return Err(PduError::EmptyR2t),
                r2t => Header::R2t(r2t),
            },
            PduType::IC_REQUEST => Header::IcRequest(IcRequest::parse(specific(bytes)?)?),
            PduType::IC_RESPONSE => Header::IcResponse(IcResponse::parse(specific(bytes)?)?),
            PduType::H2C_TERMINATION | PduType::C2H_TERMINATION => {
                let layout: &Terminate = specific(bytes)?;
                let status = FatalErrorStatus(layout.fes.get());
                Header::Termination(Termination { status, information: layout.fei.get() })
            }
            _ => return Err(PduError::UnknownType(pdu_type)),
        })
    }
}

/// The part of a header after the common one.
#[inline]
fn specific<T>(bytes: &[u8]) -> Result<&T, PduError>
where
    Pdu<T>: FromBytes + KnownLayout + Immutable,
{
    match Pdu::<T>::ref_from_prefix(bytes) {
        Ok((pdu, _)) => Ok(&pdu.specific),
        Err(_) => Err(PduError::HeaderLength(bytes.len() as u8)),
    }
}

/// The fields that R2T and the data PDUs share. Their range is known to end within 32 bits.
#[inline]
fn transfer(bytes: &[u8]) -> Result<R2t, PduError> {
    let layout: &Transfer = specific(bytes)?;
    let (offset, length) = (layout.offset.get(), layout.length.get());
    offset.checked_add(length).ok_or(PduError::OutOfRange)?;
    let (command_id, tag) = (CommandId(layout.cccid.get()), TransferTag(layout.ttag.get()));
    Ok(R2t { command_id, tag, offset, length })
}

#[inline]
fn data_transfer(bytes: &[u8], data_len: usize) -> Result<R2t, PduError> {
    let fields = transfer(bytes)?;
    if usize::try_from(fields.length) != Ok(data_len) {
        return Err(PduError::DataLength(fields.length));
    }
    Ok(fields)
}
