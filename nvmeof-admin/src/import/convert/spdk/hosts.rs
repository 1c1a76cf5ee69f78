//! Who is admitted, and with which keys. SPDK has keys for each host and subsystem, and the server
//! for each host.

use std::collections::{BTreeMap, BTreeSet};

use nvmeof_target::Nqn;

use super::{Calls, Subsystem, place};
use crate::Error;
use crate::import::convert::machine::Machine;
use crate::import::convert::node::Node;
use crate::import::convert::report::{Report, plain};
use crate::import::convert::text::Table;

/// SPDK's name of each key, and ours.
const KEYS: [(&str, &str); 3] =
    [("dhchap_key", "dhchap_key"), ("dhchap_ctrlr_key", "dhchap_ctrl_key"), ("psk", "tls_key")];
/// SPDK's lists of what it allows, our setting, and our default.
const CHOICES: [(&str, &str, &str); 2] =
    [("dhchap_digests", "dhchap_hash", "sha256"), ("dhchap_dhgroups", "dhchap_group", "ffdhe2048")];

/// In the order of [`KEYS`].
type Keys = [Option<String>; 3];

#[derive(Default)]
pub(super) struct Hosts {
    /// A table for each host that has a key.
    pub(super) text: String,
    /// By subsystem.
    pub(super) admitted: BTreeMap<Nqn, BTreeSet<Nqn>>,
}

impl Hosts {
    /// `without_tls` are the subsystems that some plain port serves.
    pub(super) fn read(
        calls: &mut Calls,
        subsystems: &BTreeMap<Nqn, Subsystem>,
        without_tls: &BTreeSet<Nqn>,
        machine: &dyn Machine,
        report: &mut Report,
    ) -> Result<Self, Error> {
        let (files, choices) = (key_files(calls)?, choices(calls, report)?);
        let mut hosts = BTreeMap::<Nqn, Vec<(Nqn, Keys)>>::new();
        for (subsystem, mut node) in calls.take_for("nvmf_subsystem_add_host", subsystems)? {
            let host: Nqn = node.required("host", "an NQN")?;
            node.place = format!("host {} of {}", plain(host.as_str()), place(&subsystem));
            let [key, controller_key, psk] =
                KEYS.map(|(name, _)| key(&mut node, name, &files, machine));
            hosts.entry(host).or_default().push((subsystem, [key?, controller_key?, psk?]));
            node.finish(&[], report);
        }
        let (mut this, open) = (Self::default(), subsystems.iter().find(|(_, it)| it.is_open));
        for (host, uses) in hosts {
            let name = format!("host {}", plain(host.as_str()));
            // One set as a whole, so that no subsystem is opened by a key that was not meant for it.
            let count = |keys: &&Keys| keys.iter().flatten().count();
            let Some(keys) = uses.iter().rev().map(|it| &it.1).max_by_key(count) else { continue };
            for (subsystem, own) in &uses {
                let place = place(subsystem);
                if own.iter().zip(keys).any(|(own, kept)| own.is_some() && own != kept) {
                    if subsystems[subsystem].is_open {
                        return Err(format!("{name} has other keys for {place} than elsewhere, and can have only one set here").into());
                    }
                    report.warn(&name, format!("it is left out of {place}, where it had other keys than elsewhere; it has one set here"));
                    continue;
                }
                if own != keys {
                    report.warn(
                        &name,
                        format!("{place} will ask for the keys that it has elsewhere"),
                    );
                } else if matches!(keys, [None, _, Some(_)]) && without_tls.contains(subsystem) {
                    report.warn(
                        &name,
                        format!(
                            "its only key is for TLS, so it can no longer reach {place} without TLS"
                        ),
                    );
                }
                this.admitted.entry(subsystem.clone()).or_default().insert(host.clone());
            }
            if count(&keys) == 0 {
                continue;
            }
            if let Some((open, _)) = open.filter(|(open, _)| uses.iter().all(|it| it.0 != **open)) {
                report.warn(
                    &name,
                    format!(
                        "it will need its keys where any host is allowed, as in {}",
                        place(open)
                    ),
                );
            }
            let mut table = Table::new("[[host]]");
            table.set("nqn", host.as_str());
            KEYS.iter()
                .zip(keys)
                .for_each(|((_, name), key)| table.set_if_some(name, key.as_ref()));
            choices.iter().filter(|_| keys[0].is_some()).for_each(|(name, it)| table.set(name, it));
            // SPDK asks for no key there.
            table.set("dhchap_discovery", false);
            this.text += &table.into_text();
        }
        Ok(this)
    }
}

/// The paths of keys, by their names.
fn key_files(calls: &mut Calls) -> Result<BTreeMap<String, String>, Error> {
    let file = |mut it: Node| Ok((it.required("name", "a name")?, it.required("path", "a path")?));
    calls.take("keyring_file_add_key")?.into_iter().map(file).collect()
}

/// A key that cannot be had is an error, or its host would get in without it.
fn key(
    host: &mut Node,
    setting: &str,
    files: &BTreeMap<String, String>,
    machine: &dyn Machine,
) -> Result<Option<String>, Error> {
    let Some(name) = host.text(setting) else { return Ok(None) };
    // Before it had a keyring, SPDK saved the path itself.
    let path =
        files.get(&name).or(Some(&name).filter(|it| it.starts_with('/'))).ok_or_else(|| {
            host.fault(format!(
            "its {setting} is in no file; save it in one, and add a call of keyring_file_add_key"
        ))
        })?;
    let unreadable =
        |cause| host.fault(format!("cannot take its {setting} from {}: {cause}", plain(path)));
    machine.key(path).map(Some).map_err(unreadable)
}

/// The settings for DH-HMAC-CHAP where SPDK did not allow our default.
fn choices(calls: &mut Calls, report: &mut Report) -> Result<Vec<(&'static str, String)>, Error> {
    let mut choices = Vec::new();
    for mut node in calls.take("nvmf_set_config")?.into_iter().rev().take(1) {
        for (list, setting, usual) in CHOICES {
            let allowed = node.names::<String>(list)?;
            let weakest_last = allowed.iter().min_by_key(|it| *it == "null");
            choices.extend(
                weakest_last.filter(|_| !allowed.contains(usual)).map(|it| (setting, it.clone())),
            );
        }
        if node.switch("admin_cmd_passthru_identify_ctrlr")? {
            let differs = "hosts were shown the serial number and model of a drive, and will see \
                           those of its subsystem";
            report.warn("nvmf_set_config", differs);
        }
    }
    Ok(choices)
}
