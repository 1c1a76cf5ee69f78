//! Finding one item in the lists.

use serde_json::{Value, json};

use crate::api::route::Item;
use crate::api::status::{Pool, Volume};
use crate::api::{Code, HostEntry, Listing, Refusal};
use crate::schema::{Port, Subsystem, VolumePath, hint};
use crate::{Address, Nqn};

pub(super) fn find(listing: &Listing, item: &Item) -> Result<Value, Refusal> {
    Ok(match item {
        Item::Ports => json!(listing.ports),
        Item::Port(address) => json!(port(listing, *address)?),
        Item::AnaStates(address) => json!(port(listing, *address)?)["ana"].take(),
        Item::Subsystems => json!(listing.subsystems),
        Item::Subsystem(nqn) => json!(subsystem(listing, nqn)?),
        Item::Namespaces(nqn) => json!(subsystem(listing, nqn)?.namespaces),
        Item::Namespace(nqn, nsid) => {
            let found = subsystem(listing, nqn)?.numbered().find(|it| it.0 == *nsid);
            let missing = || Code::NotFound.because(format!("{nqn} has no namespace {nsid}"));
            json!(found.ok_or_else(missing)?.1)
        }
        Item::Hosts => json!(listing.hosts),
        Item::Host(nqn) => json!(host(listing, nqn)?),
        Item::Access { subsystem: of, host: nqn } => {
            let named = subsystem(listing, of)?.hosts.iter();
            one(&format!("{of} names no host"), nqn, named, |it| *it)?;
            json!(host(listing, nqn)?)
        }
    })
}

pub(super) fn volume<'a>(pool: &'a Pool, path: &VolumePath) -> Result<&'a Volume, Refusal> {
    one("there is no volume", path, pool.volumes.iter(), |it| &it.name)
}

fn port(listing: &Listing, address: Address) -> Result<&Port, Refusal> {
    one("there is no port", &address, listing.ports.iter(), |it| &it.listen)
}

fn subsystem<'a>(listing: &'a Listing, nqn: &Nqn) -> Result<&'a Subsystem, Refusal> {
    one("there is no subsystem", nqn, listing.subsystems.iter(), |it| &it.nqn)
}

fn host<'a>(listing: &'a Listing, nqn: &Nqn) -> Result<&'a HostEntry, Refusal> {
    one("there is no host", nqn, listing.hosts.iter(), |it| &it.nqn)
}

/// The one of `all` that has the name `wanted`.
pub(super) fn one<'a, T, N: PartialEq + ToString + 'a>(
    complaint: &str,
    wanted: &N,
    all: impl Iterator<Item = T> + Clone,
    name: impl Fn(&T) -> &'a N,
) -> Result<T, Refusal> {
    all.clone().find(|it| name(it) == wanted).ok_or_else(|| {
        let (wanted, others) =
            (wanted.to_string(), Vec::from_iter(all.map(|it| name(&it).to_string())));
        let hint = hint(&wanted, others.iter().map(String::as_str));
        Code::NotFound.because(format!("{complaint} {wanted}{hint}"))
    })
}
