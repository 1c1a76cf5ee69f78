//! Keys that are kept outside the configuration.

use std::fmt::Debug;
use std::io;

use async_trait::async_trait;

use super::HostConfig;
use crate::Nqn;

/// Finds the DH-HMAC-CHAP keys of the hosts that [`Config::hosts`](crate::Config::hosts) does not
/// list, such as in a database.
///
/// It is asked at each Connect of an admin queue, before the host has proved anything, and its
/// answer holds until the next. A controller that has proved an old key stays until it is
/// [disconnected](crate::Target::disconnect).
#[async_trait]
pub trait KeySource: Debug + Send + Sync + 'static {
    /// The keys of `host`. With `None` it needs none, so answer with a
    /// [locked](HostConfig::locked) one to refuse names that you do not know.
    ///
    /// After an error the host is refused, and may try again. So it is if the answer has a TLS key
    /// or a rate limit, which only the configuration can hold. The future is dropped if the
    /// connection ends.
    async fn host(&self, host: &Nqn) -> io::Result<Option<HostConfig>>;
}
