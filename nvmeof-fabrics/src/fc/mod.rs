//! The wire formats of NVMe over Fibre Channel, as Linux uses them.
//!
//! | What | Types |
//! |---|---|
//! | The address in a discovery entry | [`FcAddress`] |
//! | A command and its completion | `CommandIu`, `ExtendedResponse` |
//! | Link services, which make and end associations and connections | `Request`, `Response` |
//!
//! All but the address need the feature `fc`, which is on by default.
//!
//! There is no transport to go with them, since Linux gives user space no access to an adapter's
//! data path. Fields are big-endian, apart from the NVMe entries inside.
//!
//! Their standard is FC-NVMe, from INCITS. The formats were not checked against its text, so the
//! types cite no place in it.

mod address;
#[cfg(feature = "fc")]
mod units;

pub use address::{FcAddress, FcAddressError, WorldWideName};
#[cfg(feature = "fc")]
pub use units::*;
