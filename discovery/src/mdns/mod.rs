//! Announcing discovery controllers with multicast DNS, and finding them.
//!
//! An [`Announcer`] or a [`Browser`] runs its own responder on threads of its own. It needs no
//! runtime and no Avahi, and shares port 5353 with an Avahi that is there.
//!
//! Anyone on a link can announce anything. Authenticate what you find before you trust it.
//!
//! ```no_run
//! use nvmeof_discovery::mdns::{Announcement, Announcer, Browser, Event, Protocol};
//! use nvmeof_fabrics::Nqn;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let mut announcer = Announcer::start(&["eth0".to_owned()])?;
//! announcer.set(&[Announcement::new(Protocol::Tcp, "0.0.0.0:8009".parse()?, Nqn::discovery())])?;
//!
//! let mut browser = Browser::start(&["eth0".to_owned()])?;
//! if let Event::Found(service) = browser.next().await? {
//!     println!("{} is at {:?}", service.nqn, service.addresses);
//! }
//! # Ok(())
//! # }
//! ```

mod announcer;
mod browser;
mod responder;

use alloc::string::{String, ToString};

pub use announcer::{Announcement, Announcer};
pub use browser::{Browser, Event, Refusal, Service};

pub use crate::Protocol;

/// What comes before the service type in the name of the subtype of central controllers.
const CENTRAL: &str = "_cdc._sub.";

/// Why announcing or browsing failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No interface was named.
    #[error("mDNS needs at least one network interface")]
    NoInterface,
    /// There is no interface of this name.
    #[error("there is no network interface {0:?} for mDNS")]
    UnknownInterface(String),
    /// The responder could not start, or has stopped.
    #[error("mDNS failed: {0}")]
    Responder(String),
}

impl Error {
    fn responder(cause: impl ToString) -> Self {
        Self::Responder(cause.to_string())
    }
}
