//! Discovery: the logs that hosts see, and the AENs that they get.
//!
//! A [`DiscoveryConfig`] adds a unique name and referrals to a target's own entries. With a
//! [`Directory`] the target is a central discovery controller.
//! [`Target::offer`](crate::Target::offer) gives its own entries, to be announced or registered
//! elsewhere.

#[doc(no_inline)]
pub use nvme_proto::Status;
#[doc(no_inline)]
pub use nvmeof_discovery::{Entry, HostEntry, Registration};

pub use crate::config::{
    Denial, Directory, DiscoveryConfig, Listing, Peer, Referral, Section, SessionId,
};
pub use crate::model::discovery::Offer;
