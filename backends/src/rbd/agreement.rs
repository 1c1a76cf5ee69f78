//! Holds a gateway's terms against those that are established.
//!
//! There are two registers. That of the image keeps it from being exported in two ways, and that of
//! the namespace keeps two images from being exported as one.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use uuid::Uuid;

use super::RbdName;
use super::connect::Place;
use super::ffi::Pool;
use super::lease::Lease;
use super::presence::found;
use super::record::{MAX_SIZE, Notification, Stance};
use super::register::{Register, Settings, differences};
use crate::Terms;

/// How often a gateway that agrees looks again, in case a register has been removed.
const REVIEW: Duration = Duration::from_secs(10);

pub(super) struct Negotiator {
    pool: Arc<Pool>,
    lease: Lease,
    place: Place,
    gateway: String,
    /// The `rados` command for the image's pool.
    rados: String,
    /// The terms that were last agreed to, and when.
    agreed: Option<(Arc<Terms>, Instant)>,
}

/// Another gateway that runs and serves the image.
struct Server<'a> {
    name: &'a str,
    settings: Settings,
    /// Release 0.1.0 keeps no register and never stands back, so others do both for it.
    is_unchecked: bool,
}

impl Negotiator {
    pub(super) fn new(
        (pool, place): (&Arc<Pool>, &Place),
        name: &RbdName,
        gateway: &str,
        lease: &Lease,
    ) -> Self {
        let rados = match &*name.namespace {
            "" => format!("rados -p {}", name.pool),
            namespace => format!("rados -p {} -N {namespace}", name.pool),
        };
        let (pool, lease, place) = (Arc::clone(pool), lease.clone(), place.clone());
        Self { pool, lease, place, gateway: gateway.to_owned(), rados, agreed: None }
    }

    /// Whether agreed terms should be looked at again.
    pub(super) fn is_due(&self) -> bool {
        let Some((terms, when)) = &self.agreed else { return true };
        let (own, notifications) = (settings(terms, &self.place), self.lease.notifications());
        let differs = |it: Server<'_>| differences(&it.settings, &own).is_some();
        when.elapsed() >= REVIEW || servers(&notifications, &own).any(differs)
    }

    /// Tells the lease whether it may serve on the terms that it has proposed, if any.
    pub(super) fn settle(&mut self) -> io::Result<()> {
        let Some(terms) = self.lease.terms() else { return Ok(()) };
        let own = settings(&terms, &self.place);
        let namespace = format!("{} {}", terms.subsystem, terms.nsid);
        let namespace = Uuid::new_v5(&Uuid::NAMESPACE_OID, namespace.as_bytes());
        let mut objection = None;
        // A snapshot never changes, so it can be any number of namespaces.
        if self.place.snapshot.is_none() {
            objection = self.enroll(&format!("nvmeof.{}.terms", self.place.image), &terms, &own)?;
        }
        if objection.is_none() {
            objection = self.enroll(&format!("nvmeof.{namespace}.terms"), &terms, &own)?;
        }
        if objection.is_none() {
            self.agreed = Some((Arc::clone(&terms), Instant::now()));
        }
        self.lease.settle(&terms, objection.map_or(Ok(own), Err));
        Ok(())
    }

    /// Returns why this gateway may not serve, and the fix, if the register in `object` says so.
    fn enroll(&self, object: &str, terms: &Terms, own: &Settings) -> io::Result<Option<String>> {
        let removal = format!("run `{} rm {object}`", self.rados);
        let notifications = self.lease.notifications();
        let objection = |gateway: &str, settings: &Settings| {
            let differences = differences(settings, own)?;
            Some(format!("the gateway {gateway:?} has {differences}; give all gateways the same"))
        };
        loop {
            let (bytes, version) = found(self.pool.read(object, MAX_SIZE + 1))?.unzip();
            let stored = match bytes.as_deref().map(Register::parse).transpose() {
                Ok(stored) => stored.unwrap_or_default(),
                Err(error) => return Ok(Some(format!("cannot read {object}: {error}; {removal}"))),
            };
            let mut next = stored.clone();
            for server in servers(&notifications, own).filter(|it| it.is_unchecked) {
                next.enroll(server.name, &server.settings);
            }
            // Two gateways of one name would otherwise replace each other's settings for ever.
            let has_served = self.agreed.as_ref().is_some_and(|(agreed, _)| **agreed == *terms);
            if !has_served || differences(&next.settings, own).is_none() {
                next.enroll(&self.gateway, own);
            }
            let opposes = |it: &Server<'_>| differences(&it.settings, &next.settings).is_some();
            if servers(&notifications, own).any(|it| !it.is_unchecked && opposes(&it)) {
                next = stored.clone();
            }
            match (next != stored).then(|| self.pool.replace(object, version, &next.emit()?)) {
                Some(Ok(false)) => continue,
                // A user who may only read can still serve snapshots.
                Some(Err(error)) if error.kind() == ErrorKind::PermissionDenied => next = stored,
                Some(Err(error)) => return Err(error),
                Some(Ok(true)) | None => {}
            }
            let running =
                servers(&notifications, own).find_map(|it| objection(it.name, &it.settings));
            return Ok(running.or_else(|| {
                let objection = objection(next.gateways.first()?, &next.settings)?;
                Some(format!("{objection}, or if that one has left for good, {removal}"))
            }));
        }
    }
}

fn settings(terms: &Terms, place: &Place) -> Settings {
    let mut settings = terms.settings.clone();
    settings.insert("subsystem".to_owned(), terms.subsystem.clone());
    settings.insert("nsid".to_owned(), terms.nsid.to_string());
    settings.insert("image".to_owned(), place.identity());
    settings
}

fn servers<'a>(
    notifications: &'a [Notification],
    own: &Settings,
) -> impl Iterator<Item = Server<'a>> {
    notifications.iter().filter_map(move |Notification { client, introduction, stance }| {
        let settings = match stance {
            Stance::Agreed(settings) => settings.clone(),
            Stance::Unchecked => introduced(introduction, own)?,
            Stance::Idle | Stance::Pending | Stance::Refused => return None,
        };
        Some(Server { name: &client.gateway, settings, is_unchecked: *stance == Stance::Unchecked })
    })
}

/// The settings in an introduction of release 0.1.0, which is JSON with the same names.
fn introduced(introduction: &str, own: &Settings) -> Option<Settings> {
    let members: Value = serde_json::from_str(introduction).ok()?;
    let setting = |name: &String| match members.get(name)? {
        Value::String(text) => Some((name.clone(), text.clone())),
        value => Some((name.clone(), value.to_string())),
    };
    Some(own.keys().filter_map(setting).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_of_the_first_release_are_read_from_its_greeting() {
        let sent = r#"{"client":{"gateway":"old","address":"192.0.2.1:0/77"},
            "introduction":"{\"subsystem\":\"nqn.a\",\"nsid\":1,\"block_size\":512}"}"#;
        let notifications = [serde_json::from_str(sent).unwrap()];
        let own =
            [("subsystem", "nqn.a"), ("nsid", "1"), ("block_size", "4096"), ("nguid", "none")];
        let own = own.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let server = servers(&notifications, &own).next().unwrap();
        assert!(server.is_unchecked);
        assert_eq!(differences(&server.settings, &own).unwrap(), "block_size 512 instead of 4096");
    }
}
