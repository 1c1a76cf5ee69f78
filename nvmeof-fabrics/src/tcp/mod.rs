//! NVMe/TCP PDUs, without a socket.
//!
//! A PDU is a header, perhaps a header digest, and, if it has data, padding, the data and perhaps
//! a data digest. A [`Codec`] reads and writes all that comes before the data. The data stays with
//! the caller, who can move it straight between the socket and its own buffers.
//!
//! The codec checks each PDU by itself. Rules that span PDUs, such as whether a transfer tag is in
//! use, are the transport's to check; [`PduError`] has variants for those too.
//!
//! ```
//! use nvme_proto::{Opcode, SubmissionEntry};
//! use nvmeof_fabrics::tcp::{Codec, Digests, Header, IcRequest, Side};
//!
//! let mut host = Codec::new(Side::Host, crc32c::crc32c);
//! let mut controller = Codec::new(Side::Controller, crc32c::crc32c);
//!
//! // Both sides settle on a format. The ICReq and ICResp would cross the wire first.
//! let request = IcRequest::new(Digests::HEADER | Digests::DATA);
//! let response = request.respond(128 * 1024);
//! host.establish(&request, &response)?;
//! controller.establish(&request, &response)?;
//!
//! // The host sends a command with data in its capsule.
//! let (command, data) = (SubmissionEntry::new(Opcode::WRITE), [7; 512]);
//! let mut wire = Vec::new();
//! host.encode_command(&mut wire, &command, 512);
//! wire.extend(data);
//! wire.extend(host.data_digest(&data).into_iter().flatten());
//!
//! let frame = controller.decode(&wire)?.expect("the header is whole");
//! assert_eq!(frame.header, Header::Command(command));
//! let (received, digest) = wire[frame.data_offset..].split_at(frame.data_len);
//! assert_eq!(controller.data_digest(received).unwrap(), digest);
//! # Ok::<(), nvmeof_fabrics::tcp::PduError>(())
//! ```

mod codec;
mod decode;
mod encode;
mod error;
mod header;
mod layout;
mod negotiation;

pub use codec::{Codec, Side};
pub use decode::Frame;
pub use error::{FatalErrorStatus, PduError};
pub use header::{C2hData, H2cData, Header, PduType, R2t, Termination, TransferTag};
pub use negotiation::{Alignment, Digests, IcRequest, IcResponse};

/// The size of the part of the header that all PDUs share.
pub const COMMON_HEADER_SIZE: usize = 8;
/// The size of a header or data digest.
pub const DIGEST_SIZE: usize = 4;
/// The most bytes that [`Codec::decode`] needs before it gives a frame or an error.
pub const MAX_DATA_OFFSET: usize = u8::MAX as usize;
