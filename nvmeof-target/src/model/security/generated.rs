//! The TLS keys that secure channel concatenation has generated.
//!
//! A host closes the connection that made a key before it uses it. So a key is kept for a short
//! while by itself, and after that for as long as a controller holds it.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_fabrics::psk::Psk;
use nvmeof_io::Parcel;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{DhchapKey, Identity};
use crate::Nqn;
use crate::model::saved;

/// How long a key waits for its controller.
const GRACE: Duration = Duration::from_secs(60);
/// How many of one host's keys can wait. It may connect to many subsystems at once.
const MAX_WAITING: usize = 256;

pub(crate) struct GeneratedKey {
    pub(crate) psk: Psk,
    /// The key that the host proved to get it.
    pub(crate) host_key: DhchapKey,
    made: Instant,
}

/// Each host's keys, oldest first. Only a host that has authenticated can add to them.
#[derive(Default)]
pub(crate) struct GeneratedKeys(Mutex<HashMap<Nqn, VecDeque<Arc<GeneratedKey>>>>);

fn is_held(key: &Arc<GeneratedKey>) -> bool {
    Arc::strong_count(key) > 1
}

fn is_live(key: &Arc<GeneratedKey>) -> bool {
    is_held(key) || key.made.elapsed() < GRACE
}

impl GeneratedKeys {
    pub(crate) fn add(&self, psk: Psk, host_key: DhchapKey) -> Arc<GeneratedKey> {
        let key = Arc::new(GeneratedKey { psk, host_key, made: Instant::now() });
        let mut hosts = self.0.lock();
        let keys = hosts.entry(key.psk.identity().host().clone()).or_default();
        let waiting = keys.iter().filter(|key| !is_held(key)).count();
        let mut excess = (waiting + 1).saturating_sub(MAX_WAITING);
        keys.retain(|key| {
            let is_excess = excess > 0 && !is_held(key);
            excess -= usize::from(is_excess);
            !is_excess && is_live(key)
        });
        keys.push_back(Arc::clone(&key));
        key
    }

    /// The key with this identity. It stays for as long as the caller holds it.
    pub(crate) fn find(&self, identity: &Identity) -> Option<Arc<GeneratedKey>> {
        let mut hosts = self.0.lock();
        let keys = hosts.get_mut(identity.host())?;
        keys.retain(is_live);
        keys.iter().find(|key| key.psk.identity() == identity).cloned()
    }

    /// For another process: the identity of each, with its secret and its host's key as parts.
    pub(crate) fn pack(&self) -> Vec<Parcel> {
        let pack = |it: &Arc<GeneratedKey>| {
            let secrets =
                [Parcel::new(it.psk.expose()), Parcel::new(it.host_key.to_text().expose())];
            Parcel::new(it.psk.identity().as_str()).with_parts(secrets)
        };
        self.0.lock().values().flatten().filter(|key| is_live(key)).map(pack).collect()
    }

    /// The key stays for as long as the caller holds it.
    pub(crate) fn unpack(&self, mut parcel: Parcel) -> io::Result<Arc<GeneratedKey>> {
        let [secret, host_key] = parcel.take_first()?;
        let host_key = str::from_utf8(host_key.bytes()).ok().and_then(|text| text.parse().ok());
        let host_key = host_key.ok_or_else(|| Parcel::malformed("a host's key is damaged"))?;
        Ok(self.add(Psk::from_parts(saved::identity(parcel.bytes())?, secret.bytes()), host_key))
    }

    /// Forgets the keys that no controller holds, unless their host key `is_current`.
    pub(crate) fn revoke(&self, is_current: impl Fn(&Nqn, &DhchapKey) -> bool) {
        self.0.lock().retain(|host, keys| {
            keys.retain(|key| is_held(key) || (is_live(key) && is_current(host, &key.host_key)));
            !keys.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use nvmeof_fabrics::auth::Secret;

    use super::*;

    fn add(keys: &GeneratedKeys, host: &str, number: usize) -> Arc<GeneratedKey> {
        let secret = format!("{number:032}");
        let psk = Psk::generated(secret.as_bytes(), &host.parse().unwrap(), &Nqn::discovery());
        keys.add(psk.unwrap(), DhchapKey::new(Secret::zeroed(32), None).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn a_host_can_push_out_only_its_own_waiting_keys() {
        let keys = GeneratedKeys::default();
        let held = add(&keys, "busy", 0);
        let other = add(&keys, "other", 0).psk.identity().clone();
        let made: Vec<_> =
            (1..=300).map(|n| add(&keys, "busy", n).psk.identity().clone()).collect();
        let kept: Vec<_> = made.iter().map(|identity| keys.find(identity).is_some()).collect();
        assert_eq!(kept, [vec![false; 44], vec![true; 256]].concat());
        assert!(keys.find(held.psk.identity()).is_some() && keys.find(&other).is_some());
    }
}
