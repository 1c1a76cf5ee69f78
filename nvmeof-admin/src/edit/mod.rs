//! Making a change to the text of a configuration file. Nothing here reads or writes a file.
//!
//! Values are checked no further than it takes to write them down: the new text is then read
//! like any other.

mod comments;
mod document;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod patch;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use nvmeof_target::NamespaceConfig;
use toml_edit::{Array, Item};

use self::document::{Document, Way, include, retain, set};
use crate::api::{Change, Code, Refusal};
use crate::file::Source;
use crate::schema::{Host, Namespace, Patch, Port, Settings, Subsystem, Table, Value, hint};
use crate::{Address, Nqn, Nsid, check};

pub(crate) struct Edited {
    /// The text as it was, if there was nothing to do.
    pub(crate) text: String,
    /// The index of the subsystem of the namespace that was set, and its own.
    pub(crate) place: Option<(usize, usize)>,
    /// If not, any id that it has only holds the place of the one that the target will choose.
    pub(crate) is_numbered: bool,
}

/// Gives each namespace in `source` the id that it has in `settings`, which were read from it.
pub(crate) fn write_nsids(source: &Source, settings: &Settings) -> Result<String, Refusal> {
    let mut editor = Editor::new(source, settings)?;
    editor.write_out_nsids().map(|()| editor.document.text())
}

/// Makes `change` to `source`, which `settings` were read from. A namespace that has been given no id
/// there cannot be named by one.
pub(crate) fn apply(
    source: &Source,
    settings: &Settings,
    change: &Change,
) -> Result<Edited, Refusal> {
    let mut editor = Editor::new(source, settings)?;
    editor.write_out_nsids()?;
    if let Change::SetPort(address, _) | Change::RemovePort(address) = change {
        editor.write_out_narrowed_ports(*address)?;
    }
    let before = editor.document.text();
    editor.make(change)?;
    let after = editor.document.text();
    let text = if after == before { source.text.clone() } else { after };
    Ok(Edited { text, place: editor.place, is_numbered: editor.is_numbered })
}

struct Editor<'a> {
    document: Document,
    source: &'a Source,
    /// What the document held at first.
    settings: &'a Settings,
    place: Option<(usize, usize)>,
    is_numbered: bool,
}

impl<'a> Editor<'a> {
    fn new(source: &'a Source, settings: &'a Settings) -> Result<Self, Refusal> {
        let document = Document::parse(&source.text)?;
        Ok(Self { document, source, settings, place: None, is_numbered: false })
    }

    /// So that no disk is renumbered, by this change or by a later one made by hand.
    fn write_out_nsids(&mut self) -> Result<(), Refusal> {
        for (index, subsystem) in self.settings.subsystems.iter().enumerate() {
            for (at, namespace) in subsystem.namespaces.iter().enumerate() {
                let Some(nsid) = namespace.nsid else { continue };
                let table = self.document.table(&[("subsystem", index), ("namespace", at)])?;
                set(table, "nsid", i64::from(nsid.0).into());
            }
        }
        Ok(())
    }

    /// So that no disk opens to local users because the port at `changing` stops requiring TLS.
    fn write_out_narrowed_ports(&mut self, changing: Address) -> Result<(), Refusal> {
        for (index, port) in self.settings.ports.iter().enumerate() {
            if let Some(served) = self.settings.narrowed(port).filter(|_| port.listen != changing) {
                let list: Array = served.iter().map(Nqn::as_str).collect();
                set(self.document.table(&[("port", index)])?, "subsystems", list.into());
            }
        }
        Ok(())
    }

    fn make(&mut self, change: &Change) -> Result<(), Refusal> {
        match change {
            Change::SetPort(address, patch) => self.set_port(*address, patch),
            Change::SetAnaStates(address, states) => {
                let missing = || Code::NotFound.because(format!("there is no port {address}"));
                let way = [("port", self.port(*address).ok_or_else(missing)?)];
                Patch::<Port>::default().with("ana", states.write()).write(
                    &mut self.document,
                    &way,
                    &[],
                )
            }
            Change::RemovePort(address)
                if self.settings.ports.len() == 1 && self.port(*address).is_some() =>
            {
                Err(Code::Conflict.because(format!(
                    "{address} is the only port; add another first, with --replace (`replace` in \
                     the API) if the two cannot listen side by side"
                )))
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
            Change::SetAccess { subsystem, host, allowed: true } => {
                self.allow(self.subsystem(subsystem)?.0, host)
            }
            Change::SetAccess { subsystem, host, allowed: false } => {
                let (index, _) = self.subsystem(subsystem)?;
                self.check_has_host_list(index)?;
                self.strike(&[("subsystem", index)], "hosts", host)
            }
        }
    }

    fn set_port(&mut self, address: Address, patch: &Patch<Port>) -> Result<(), Refusal> {
        let (ports, (more, patch)) = (&self.settings.ports, patch.split_allow()?);
        let (may_replace, patch) = patch.split_switch("replace")?;
        let index = match self.port(address) {
            Some(index) => index,
            None => self.add("port", ports.len(), "listen", address)?,
        };
        let way = [("port", index)];
        patch.write(&mut self.document, &way, &["listen"])?;
        // One that serves all subsystems has none to gain.
        let served = ports.get(index).map_or(Some(Vec::new()), |it| self.settings.served_by(it));
        let table = self.document.table(&way)?;
        if let Some(served) =
            served.filter(|_| !more.is_empty() && !patch.settings.contains_key("subsystems"))
        {
            set(table, "subsystems", Array::from_iter(served.iter().map(Nqn::as_str)).into());
        }
        if table.contains_key("subsystems") {
            more.iter().try_for_each(|nqn| self.include(&way, "subsystems", nqn))?;
        }
        if index < ports.len() {
            return Ok(());
        }
        for (index, other) in ports.iter().enumerate().rev() {
            if !check::ports_collide(address, other.listen) {
                continue;
            }
            // The new one then does all that the old one did.
            let is_covered = address.socket().ip().is_unspecified()
                && other.subsystems.as_ref().is_some_and(Vec::is_empty);
            if !is_covered && !may_replace {
                return Err(Code::Conflict.because(format!(
                    "{address} cannot listen beside the port {}; choose another number, or have it \
                     take that port's place with --replace (`replace` in the API)",
                    other.listen
                )));
            }
            self.document.remove(&[], "port", index)?;
        }
        Ok(())
    }

    fn set_subsystem(&mut self, nqn: &Nqn, patch: &Patch<Subsystem>) -> Result<(), Refusal> {
        let index = match self.settings.subsystem(nqn) {
            Ok((index, _)) => index,
            Err(_) => self.add("subsystem", self.settings.subsystems.len(), "nqn", nqn)?,
        };
        let (hosts, patch) = patch.split_allow()?;
        let fixed = ["nqn", "namespace", "controller"];
        patch.write(&mut self.document, &[("subsystem", index)], &fixed)?;
        hosts.iter().try_for_each(|host| self.allow(index, host))
    }

    fn remove_subsystem(&mut self, nqn: &Nqn, force: bool) -> Result<(), Refusal> {
        let Ok((index, subsystem)) = self.settings.subsystem(nqn) else { return Ok(()) };
        if !subsystem.namespaces.is_empty() && !force {
            return Err(Code::NeedsForce.because(format!("{nqn} still has namespaces")));
        }
        for port in 0..self.settings.ports.len() {
            self.strike(&[("port", port)], "subsystems", nqn)?;
        }
        self.document.remove(&[], "subsystem", index)
    }

    fn set_namespace(
        &mut self,
        nqn: &Nqn,
        id: Option<Nsid>,
        patch: &Patch<Namespace>,
    ) -> Result<(), Refusal> {
        let (index, subsystem) = self.subsystem(nqn)?;
        let (hosts, patch) = &patch.split_allow()?;
        // With a slip in its name, the disk would be hidden from the host that was meant.
        if let Some(host) =
            hosts.iter().find(|it| !subsystem.allow_any_host && !subsystem.hosts.contains(it))
        {
            let hint = hint(host.as_str(), subsystem.hosts.iter().map(Nqn::as_str));
            let advice = if hint.is_empty() { "; admit it first with `host add`" } else { &hint };
            return Err(Code::Invalid.because(format!("{nqn} does not admit {host}{advice}")));
        }
        let backend = patch.backend_in(&self.source.directory())?;
        let is_meant = |it: &Namespace| match id {
            Some(id) => Some(id) == it.nsid,
            None => backend.as_ref() == Some(&it.backend),
        };
        let found = subsystem.numbered().enumerate().find(|(_, (_, it))| is_meant(it));
        let (at, patch) = match found {
            Some((_, (nsid, it))) if backend.as_ref().is_some_and(|new| *new != it.backend) => {
                let old = &it.backend;
                let cause = format!("namespace {nsid} of {nqn} is {old}; remove it first");
                return Err(Code::Conflict.because(cause));
            }
            Some((_, (nsid, it))) if is_other_memory(it, patch) => {
                let cause = format!("namespace {nsid} of {nqn} is memory, and has another uuid");
                return Err(Code::Conflict.because(cause));
            }
            Some((at, _)) => (at, patch.without("backend")),
            None if backend.is_none() => {
                return Err(Code::BadRequest.because("a new namespace needs a `backend`"));
            }
            None => {
                let (at, nsid) = (subsystem.namespaces.len(), id.unwrap_or(free_nsid(subsystem)));
                self.document.push(&[("subsystem", index)], "namespace")?;
                let table = self.document.table(&[("subsystem", index), ("namespace", at)])?;
                set(table, "nsid", i64::from(nsid.0).into());
                (at, patch.clone())
            }
        };
        let is_numbered =
            id.is_some() || subsystem.namespaces.get(at).is_some_and(|it| it.nsid.is_some());
        (self.place, self.is_numbered) = (Some((index, at)), is_numbered);
        let way = [("subsystem", index), ("namespace", at)];
        patch.write(&mut self.document, &way, &["nsid"])?;
        hosts.iter().try_for_each(|host| self.include(&way, "hosts", host))
    }

    fn remove_namespace(&mut self, nqn: &Nqn, nsid: Nsid, force: bool) -> Result<(), Refusal> {
        let (index, subsystem) = self.subsystem(nqn)?;
        match subsystem.namespaces.iter().enumerate().find(|(_, it)| it.nsid == Some(nsid)) {
            Some((_, it)) if it.backend.is_memory() && !force => {
                let cause =
                    format!("namespace {nsid} of {nqn} is memory, so its data would be lost");
                Err(Code::NeedsForce.because(cause))
            }
            Some((at, _)) => self.document.remove(&[("subsystem", index)], "namespace", at),
            None => Ok(()),
        }
    }

    fn set_host(&mut self, host: &Nqn, patch: &Patch<Host>) -> Result<(), Refusal> {
        let (subsystems, patch) = patch.split_allow()?;
        for subsystem in &subsystems {
            self.allow(self.subsystem(subsystem)?.0, host)?;
        }
        let known = self.host(host);
        if known.is_none() && !patch.sets_anything() {
            return patch.check(&["nqn"]);
        }
        let index = match known {
            Some(index) => index,
            None => self.add("host", self.settings.hosts.len(), "nqn", host)?,
        };
        patch.displacing_other_forms().write(&mut self.document, &[("host", index)], &["nqn"])?;
        let table = self.document.table(&[("host", index)])?;
        let has = |key| table.contains_key(key) || table.contains_key(&format!("{key}_file"));
        if Host::key_settings().any(has) {
            if !patch.settings.contains_key("allow_without_key") {
                self.document.unset(&[("host", index)], "allow_without_key")?;
            }
        } else if known.is_some_and(|index| self.settings.hosts[index].key_names().count() > 0) {
            if table.get("allow_without_key").and_then(Item::as_bool) != Some(true) {
                return Err(Code::Conflict.because(format!(
                    "{host} would have no key left; remove the host, or let in anyone who claims \
                     its name with --allow-without-key (`allow_without_key` in the API)"
                )));
            }
            // A later key must not inherit an exemption that no listing shows.
            if !patch.settings.contains_key("dhchap_discovery") {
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
        self.include(&[("subsystem", subsystem)], "hosts", host)
    }

    /// Puts a name on a list, which is made if there is none.
    fn include(&mut self, way: Way, list: &str, nqn: &Nqn) -> Result<(), Refusal> {
        let table = self.document.table(way)?;
        if !table.contains_key(list) {
            set(table, list, Array::new().into());
        }
        let no_list = || Code::BadRequest.because(format!("`{list}` must be a list"));
        include(
            table.get_mut(list).and_then(Item::as_array_mut).ok_or_else(no_list)?,
            nqn.as_str(),
        );
        Ok(())
    }

    fn check_has_host_list(&mut self, subsystem: usize) -> Result<(), Refusal> {
        let table = self.document.table(&[("subsystem", subsystem)])?;
        let nqn = table.get("nqn").and_then(Item::as_str).unwrap_or_default();
        match table.get("allow_any_host").and_then(Item::as_bool) {
            Some(true) => Err(Code::Conflict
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
        self.settings.ports.iter().position(|port| port.listen == address)
    }

    fn host(&self, nqn: &Nqn) -> Option<usize> {
        self.settings.hosts.iter().position(|host| host.nqn == *nqn)
    }

    fn subsystem(&self, nqn: &Nqn) -> Result<(usize, &'a Subsystem), Refusal> {
        self.settings.subsystem(nqn).map_err(|cause| Code::NotFound.because(cause))
    }
}

/// A memory disk is known by its `uuid`, so with another it would be replaced by an empty one.
fn is_other_memory(namespace: &Namespace, patch: &Patch<Namespace>) -> bool {
    let Some((old, new)) = namespace.uuid.zip(patch.settings.get("uuid")) else { return false };
    namespace.backend.is_memory()
        && new.as_str().and_then(|text| text.trim().parse().ok()) != Some(old)
}

/// The id after the highest. A gap is the last resort.
fn free_nsid(subsystem: &Subsystem) -> Nsid {
    let used: BTreeSet<_> = subsystem.numbered().map(|(nsid, _)| nsid.0).collect();
    let (next, max) =
        (used.last().map_or(1, |it| it.saturating_add(1)), NamespaceConfig::MAX_COUNT);
    Nsid((next..=max).chain(1..=max).find(|id| !used.contains(id)).unwrap_or(next))
}
