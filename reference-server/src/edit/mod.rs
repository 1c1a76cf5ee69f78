//! Making a change to the text of a configuration file. Nothing here reads or writes a file.
//!
//! Values are checked no further than it takes to write them down: the new text is then read
//! like any other.

mod comments;
mod document;
mod patch;
#[cfg(test)]
mod tests;

use std::fmt;

use nvmeof_target::{Address, NamespaceConfig, Nqn, Nsid};
use toml_edit::{Array, Item};

use self::document::{Document, Way, include, retain, set};
pub(crate) use self::patch::Patch;
use crate::listing::KEYS;
use crate::refusal::{Kind, Refusal};
use crate::settings::{self, Settings, names};

/// Each says how things are to be, so making it twice is the same as making it once.
#[derive(Debug)]
pub(crate) enum Change {
    SetPort(Address, Patch),
    /// As `SetPort`, for a port that must be there.
    AdjustPort(Address, Patch),
    RemovePort(Address),
    SetSubsystem(Nqn, Patch),
    RemoveSubsystem {
        nqn: Nqn,
        force: bool,
    },
    /// Without an id, it is the namespace that has the patch's backend, or a new one.
    SetNamespace {
        subsystem: Nqn,
        nsid: Option<Nsid>,
        patch: Patch,
    },
    RemoveNamespace {
        subsystem: Nqn,
        nsid: Nsid,
        force: bool,
    },
    SetHost(Nqn, Patch),
    /// Its access goes with its keys.
    RemoveHost(Nqn),
    Allow {
        subsystem: Nqn,
        host: Nqn,
    },
    Revoke {
        subsystem: Nqn,
        host: Nqn,
    },
}

impl fmt::Display for Change {
    /// For the log. It names the settings, and never shows their values.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetPort(port, patch) | Self::AdjustPort(port, patch) => {
                write!(f, "set port {port} {patch:?}")
            }
            Self::RemovePort(port) => write!(f, "remove port {port}"),
            Self::SetSubsystem(nqn, patch) => write!(f, "set subsystem {nqn} {patch:?}"),
            Self::RemoveSubsystem { nqn, .. } => write!(f, "remove subsystem {nqn}"),
            Self::SetNamespace { subsystem, patch, .. } => {
                write!(f, "set a namespace of {subsystem} {patch:?}")
            }
            Self::RemoveNamespace { subsystem, nsid, .. } => {
                write!(f, "remove namespace {nsid} of {subsystem}")
            }
            Self::SetHost(host, patch) => write!(f, "set host {host} {patch:?}"),
            Self::RemoveHost(host) => write!(f, "remove host {host}"),
            Self::Allow { subsystem, host } => write!(f, "admit {host} to {subsystem}"),
            Self::Revoke { subsystem, host } => write!(f, "shut {host} out of {subsystem}"),
        }
    }
}

pub(crate) struct Edited {
    /// The text as it was, if there was nothing to do.
    pub(crate) text: String,
    /// The namespace that was set.
    pub(crate) nsid: Option<Nsid>,
    /// Its subsystem's index and its own, if that id only holds the place of the one
    /// that the target will choose.
    pub(crate) unnumbered: Option<(usize, usize)>,
}

/// Gives each namespace in `text` the id that it has in `settings`, which were read from it.
pub(crate) fn write_nsids(text: &str, settings: &Settings) -> Result<String, Refusal> {
    let mut editor = Editor::new(text, settings)?;
    editor.write_out_nsids().map(|()| editor.document.text())
}

/// Makes `change` to `text`, which `settings` were read from. A namespace that has been given no id
/// there cannot be named by one.
pub(crate) fn apply(text: &str, settings: &Settings, change: &Change) -> Result<Edited, Refusal> {
    let mut editor = Editor::new(text, settings)?;
    editor.write_out_nsids()?;
    if let Change::SetPort(address, _) | Change::RemovePort(address) = change {
        editor.write_out_narrowed_ports(*address)?;
    }
    let before = editor.document.text();
    editor.make(change)?;
    let after = editor.document.text();
    let text = if after == before { text.to_owned() } else { after };
    Ok(Edited { text, nsid: editor.nsid, unnumbered: editor.unnumbered })
}

struct Editor<'a> {
    document: Document,
    /// What the document held at first.
    settings: &'a Settings,
    nsid: Option<Nsid>,
    unnumbered: Option<(usize, usize)>,
}

impl<'a> Editor<'a> {
    fn new(text: &str, settings: &'a Settings) -> Result<Self, Refusal> {
        Ok(Self { document: Document::parse(text)?, settings, nsid: None, unnumbered: None })
    }

    /// So that no disk is renumbered, by this change or by a later one made by hand.
    fn write_out_nsids(&mut self) -> Result<(), Refusal> {
        for (index, subsystem) in self.settings.subsystems.iter().enumerate() {
            for (at, namespace) in subsystem.namespaces.iter().enumerate() {
                let Some(nsid) = namespace.nsid else { continue };
                let table = self.document.table(&[("subsystem", index), ("namespace", at)])?;
                set(table, "nsid", i64::from(nsid).into());
            }
        }
        Ok(())
    }

    /// So that no disk opens to local users because the port at `changing` stops requiring TLS.
    fn write_out_narrowed_ports(&mut self, changing: Address) -> Result<(), Refusal> {
        for (index, port) in self.settings.ports.iter().enumerate() {
            if port.is_narrowed && port.listen.0 != changing {
                let list: Array =
                    port.subsystems.iter().flatten().map(|it| it.0.as_str()).collect();
                set(self.document.table(&[("port", index)])?, "subsystems", list.into());
            }
        }
        Ok(())
    }

    fn make(&mut self, change: &Change) -> Result<(), Refusal> {
        match change {
            Change::AdjustPort(address, _) if self.port(*address).is_none() => {
                Err(Kind::NotFound.because(format!("there is no port {address}")))
            }
            Change::SetPort(address, patch) | Change::AdjustPort(address, patch) => {
                let index = match self.port(*address) {
                    Some(index) => index,
                    None => self.add("port", self.settings.ports.len(), "listen", address)?,
                };
                let names = names::<settings::Port>();
                patch.write(&mut self.document, &[("port", index)], names, &["listen"])
            }
            Change::RemovePort(address) => {
                self.port(*address).map_or(Ok(()), |index| self.document.remove(&[], "port", index))
            }
            Change::SetSubsystem(nqn, patch) => self.set_subsystem(nqn, patch),
            Change::RemoveSubsystem { nqn, force } => self.remove_subsystem(nqn, *force),
            Change::SetNamespace { subsystem, nsid, patch } => {
                self.set_namespace(subsystem, *nsid, patch)
            }
            Change::RemoveNamespace { subsystem, nsid, force } => {
                self.remove_namespace(subsystem, *nsid, *force)
            }
            Change::SetHost(host, patch) => self.set_host(host, patch),
            Change::RemoveHost(host) => {
                for index in 0..self.settings.subsystems.len() {
                    self.strike(&[("subsystem", index)], "hosts", host)?;
                    for at in 0..self.settings.subsystems[index].namespaces.len() {
                        self.strike(&[("subsystem", index), ("namespace", at)], "hosts", host)?;
                    }
                }
                self.host(host).map_or(Ok(()), |index| self.document.remove(&[], "host", index))
            }
            Change::Allow { subsystem, host } => self.allow(self.subsystem(subsystem)?.0, host),
            Change::Revoke { subsystem, host } => {
                let (index, _) = self.subsystem(subsystem)?;
                self.check_has_host_list(index)?;
                self.strike(&[("subsystem", index)], "hosts", host)
            }
        }
    }

    fn set_subsystem(&mut self, nqn: &Nqn, patch: &Patch) -> Result<(), Refusal> {
        let index = match self.settings.subsystem(nqn) {
            Some((index, _)) => index,
            None => self.add("subsystem", self.settings.subsystems.len(), "nqn", nqn)?,
        };
        let (hosts, patch) = patch.split_allow()?;
        let (names, fixed) = (names::<settings::Subsystem>(), ["nqn", "namespace", "controller"]);
        patch.write(&mut self.document, &[("subsystem", index)], names, &fixed)?;
        hosts.iter().try_for_each(|host| self.allow(index, host))
    }

    fn remove_subsystem(&mut self, nqn: &Nqn, force: bool) -> Result<(), Refusal> {
        let Some((index, subsystem)) = self.settings.subsystem(nqn) else { return Ok(()) };
        if !subsystem.namespaces.is_empty() && !force {
            return Err(Kind::NeedsForce.because(format!("{nqn} still has namespaces")));
        }
        for port in 0..self.settings.ports.len() {
            self.strike(&[("port", port)], "subsystems", nqn)?;
        }
        self.document.remove(&[], "subsystem", index)
    }

    fn set_namespace(&mut self, nqn: &Nqn, id: Option<Nsid>, patch: &Patch) -> Result<(), Refusal> {
        let (index, subsystem) = self.subsystem(nqn)?;
        let backend = patch.backend(&self.settings.directory)?;
        let is_meant = |it: &settings::Namespace| match id {
            Some(id) => Some(id.0) == it.nsid,
            None => backend.as_ref() == Some(&it.backend.0),
        };
        let found = subsystem.numbered().enumerate().find(|(_, (_, it))| is_meant(it));
        let (at, nsid, patch) = match found {
            Some((_, (nsid, it))) if backend.as_ref().is_some_and(|new| *new != it.backend.0) => {
                let old = &it.backend.0;
                let cause = format!("namespace {nsid} of {nqn} is {old}; remove it first");
                return Err(Kind::Conflict.because(cause));
            }
            Some((_, (nsid, it))) if is_other_memory(it, patch) => {
                let cause = format!("namespace {nsid} of {nqn} is memory, and has another uuid");
                return Err(Kind::Conflict.because(cause));
            }
            Some((at, (nsid, _))) => (at, nsid, patch.without("backend")),
            None if backend.is_none() => {
                return Err(Kind::BadRequest.because("a new namespace needs a `backend`"));
            }
            None => {
                let (at, nsid) = (subsystem.namespaces.len(), id.unwrap_or(free_nsid(subsystem)));
                self.document.push(&[("subsystem", index)], "namespace")?;
                let table = self.document.table(&[("subsystem", index), ("namespace", at)])?;
                set(table, "nsid", i64::from(nsid.0).into());
                (at, nsid, patch.clone())
            }
        };
        let is_numbered =
            id.is_some() || subsystem.namespaces.get(at).is_some_and(|it| it.nsid.is_some());
        (self.nsid, self.unnumbered) = (Some(nsid), (!is_numbered).then_some((index, at)));
        let way = [("subsystem", index), ("namespace", at)];
        patch.write(&mut self.document, &way, names::<settings::Namespace>(), &["nsid"])
    }

    fn remove_namespace(&mut self, nqn: &Nqn, nsid: Nsid, force: bool) -> Result<(), Refusal> {
        let (index, subsystem) = self.subsystem(nqn)?;
        match subsystem.namespaces.iter().enumerate().find(|(_, it)| it.nsid == Some(nsid.0)) {
            Some((_, it)) if it.backend.0.is_memory() && !force => {
                let cause =
                    format!("namespace {nsid} of {nqn} is memory, so its data would be lost");
                Err(Kind::NeedsForce.because(cause))
            }
            Some((at, _)) => self.document.remove(&[("subsystem", index)], "namespace", at),
            None => Ok(()),
        }
    }

    fn set_host(&mut self, host: &Nqn, patch: &Patch) -> Result<(), Refusal> {
        let (subsystems, patch) = patch.split_allow()?;
        for subsystem in &subsystems {
            self.allow(self.subsystem(subsystem)?.0, host)?;
        }
        let (known, names) = (self.host(host), names::<settings::Host>());
        if known.is_none() && !patch.sets_anything() {
            return patch.check(names, &["nqn"]);
        }
        let index = match known {
            Some(index) => index,
            None => self.add("host", self.settings.hosts.len(), "nqn", host)?,
        };
        patch.displacing_other_forms().write(
            &mut self.document,
            &[("host", index)],
            names,
            &["nqn"],
        )?;
        let table = self.document.table(&[("host", index)])?;
        let has = |key| table.contains_key(key) || table.contains_key(&format!("{key}_file"));
        if KEYS.into_iter().any(has) {
            if !patch.0.contains_key("allow_without_key") {
                self.document.unset(&[("host", index)], "allow_without_key")?;
            }
        } else if known.is_some_and(|index| self.settings.hosts[index].has_key()) {
            if table.get("allow_without_key").and_then(Item::as_bool) != Some(true) {
                return Err(Kind::Conflict.because(format!(
                    "{host} would have no key left; remove the host, or let in anyone who claims \
                     its name with --allow-without-key (`allow_without_key` in the API)"
                )));
            }
            // A later key must not inherit an exemption that no listing shows.
            if !patch.0.contains_key("dhchap_discovery") {
                self.document.unset(&[("host", index)], "dhchap_discovery")?;
            }
        }
        match self.document.table(&[("host", index)])?.len() {
            1 => self.document.remove(&[], "host", index),
            _ => Ok(()),
        }
    }

    fn allow(&mut self, subsystem: usize, host: &Nqn) -> Result<(), Refusal> {
        self.check_has_host_list(subsystem)?;
        let table = self.document.table(&[("subsystem", subsystem)])?;
        if !table.contains_key("hosts") {
            set(table, "hosts", Array::new().into());
        }
        let list = table.get_mut("hosts").and_then(Item::as_array_mut);
        include(
            list.ok_or_else(|| Kind::BadRequest.because("`hosts` must be a list"))?,
            host.as_str(),
        );
        Ok(())
    }

    fn check_has_host_list(&mut self, subsystem: usize) -> Result<(), Refusal> {
        let table = self.document.table(&[("subsystem", subsystem)])?;
        let nqn = table.get("nqn").and_then(Item::as_str).unwrap_or_default();
        match table.get("allow_any_host").and_then(Item::as_bool) {
            Some(true) => Err(Kind::Conflict
                .because(format!("{nqn} admits any host; give it a list of hosts instead, first"))),
            _ => Ok(()),
        }
    }

    /// Takes a name off a list, if there is one.
    fn strike(&mut self, way: Way, list: &str, nqn: &Nqn) -> Result<(), Refusal> {
        if let Some(list) = self.document.table(way)?.get_mut(list).and_then(Item::as_array_mut) {
            retain(list, |name| name != nqn.as_str());
        }
        Ok(())
    }

    /// Adds a table to a top-level list that has `count`, and returns its index.
    fn add(
        &mut self,
        list: &str,
        count: usize,
        key: &str,
        name: impl ToString,
    ) -> Result<usize, Refusal> {
        self.document.push(&[], list)?;
        set(self.document.table(&[(list, count)])?, key, name.to_string().into());
        Ok(count)
    }

    fn port(&self, address: Address) -> Option<usize> {
        self.settings.ports.iter().position(|port| port.listen.0 == address)
    }

    fn host(&self, nqn: &Nqn) -> Option<usize> {
        self.settings.hosts.iter().position(|host| host.nqn.0 == *nqn)
    }

    fn subsystem(&self, nqn: &Nqn) -> Result<(usize, &'a settings::Subsystem), Refusal> {
        let missing = || Kind::NotFound.because(self.settings.no_subsystem(nqn));
        self.settings.subsystem(nqn).ok_or_else(missing)
    }
}

/// A memory disk is known by its `uuid`, so with another it would be replaced by an empty one.
fn is_other_memory(namespace: &settings::Namespace, patch: &Patch) -> bool {
    let Some((old, new)) = namespace.uuid.as_ref().zip(patch.0.get("uuid")) else { return false };
    namespace.backend.0.is_memory()
        && new.as_str().and_then(|text| text.trim().parse().ok()) != Some(old.0)
}

/// The id after the highest. A gap is the last resort.
fn free_nsid(subsystem: &settings::Subsystem) -> Nsid {
    let used: Vec<_> = subsystem.numbered().map(|(nsid, _)| nsid.0).collect();
    let (next, max) =
        (used.iter().max().map_or(1, |it| it.saturating_add(1)), NamespaceConfig::MAX_NSID);
    Nsid((next..=max.0).chain(1..=max.0).find(|id| !used.contains(id)).unwrap_or(next))
}
