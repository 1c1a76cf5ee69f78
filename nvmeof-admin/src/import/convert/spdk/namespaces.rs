//! Namespaces, with the ids and the identifiers that SPDK gives them.

use std::collections::{BTreeMap, BTreeSet};

use nvmeof_target::{AnaGroup, Nqn, Nsid};

use super::bdevs::{Bdev, Bdevs};
use super::{Calls, Subsystem};
use crate::Error;
use crate::import::convert::disks::{Disk, Disks, identifier};
use crate::import::convert::node::Node;
use crate::import::convert::report::{Report, plain};

const NAMES: [&str; 3] = ["storage", "uuid", "nguid"];

pub(super) struct Namespaces<'a> {
    /// By subsystem and id, each with the hosts that have been added to it.
    all: BTreeMap<Nqn, BTreeMap<u32, (Node, BTreeSet<Nqn>)>>,
    bdevs: Bdevs<'a>,
    disks: Disks,
    /// Whether SPDK wrote the file, which then has every identifier that hosts saw.
    was_saved: bool,
}

impl<'a> Namespaces<'a> {
    pub(super) fn read(
        calls: &mut Calls,
        subsystems: &BTreeMap<Nqn, Subsystem>,
        bdevs: Bdevs<'a>,
        was_saved: bool,
    ) -> Result<Self, Error> {
        let (mut all, mut lowest) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeMap::new());
        for (nqn, mut node) in calls.take_for("nvmf_subsystem_add_ns", subsystems)? {
            let (own, lowest) =
                (all.entry(nqn.clone()).or_default(), lowest.entry(nqn.clone()).or_insert(1));
            while own.contains_key(lowest) {
                *lowest += 1;
            }
            let nsid =
                node.parsed("namespace_nsid", "a number")?.filter(|&it| it > 0).unwrap_or(*lowest);
            node.place = format!("namespace {nsid} of {}", plain(nqn.as_str()));
            if let Some((twin, _)) = own.insert(nsid, (node, BTreeSet::new())) {
                return Err(twin.fault("it is listed twice"));
            }
        }
        for (nqn, mut node) in calls.take_for("nvmf_ns_add_host", subsystems)? {
            let (nsid, host) =
                (node.required("nsid", "a number")?, node.required("host", "an NQN")?);
            let found = all.get_mut(&nqn).and_then(|it| it.get_mut(&nsid));
            found
                .ok_or_else(|| node.fault(format!("there is no namespace {nsid}")))?
                .1
                .insert(host);
        }
        Ok(Self { all, bdevs, disks: Disks::default(), was_saved })
    }

    /// The tables of those in `subsystem`.
    pub(super) fn convert(
        &mut self,
        subsystem: &Nqn,
        has_ana: bool,
        report: &mut Report,
    ) -> Result<String, Error> {
        let mut all = Vec::new();
        for (nsid, (mut node, hosts)) in self.all.remove(subsystem).unwrap_or_default() {
            let name: String = node.required("namespace_bdev_name", "a name")?;
            let bdev = self.bdevs.take(&name, &node.place, report)?;
            all.push((Nsid(nsid), node, hosts, bdev));
        }
        // Each Ceph image needs a group to itself. Hosts follow a namespace to another group.
        let is_image = |bdev: &Bdev| bdev.backend.starts_with("rbd:");
        let (has_images, mut last_group) = (all.iter().any(|it| is_image(&it.3)), 1);
        let mut text = String::new();
        for (nsid, mut node, hosts, bdev) in all {
            let saved = node.parsed("namespace_anagrpid", "a number")?.filter(|&it| it > 0);
            let saved = saved.unwrap_or(nsid.0);
            let group = if is_image(&bdev) {
                last_group += 1;
                last_group
            } else {
                Some(saved)
                    .filter(|&it| has_ana && !has_images && AnaGroup::new(it).is_some())
                    .unwrap_or(1)
            };
            if has_ana && group != saved {
                report.note(&node.place, "it is put into another ANA group");
            }
            let disk = self.disk(&mut node, &bdev, report)?;
            let mut table = disk.table(nsid, group);
            table.set_if_some("read_only", bdev.read_only.then_some(true));
            if node.switch("namespace_no_auto_visible")? | node.switch("no_auto_visible")? {
                table.set_list("hosts", hosts);
            }
            self.disks.paths.insert(bdev.path);
            let reader = bdev.read_only.then_some(subsystem);
            let claim = || self.disks.claim(&node.place, (nsid, group), &disk, NAMES, reader).err();
            if let Some(reason) = bdev.obstacle.or_else(claim) {
                report.warn(&node.place, format!("it is written as a comment: {reason}"));
                text += &table.into_comment(&reason);
                continue;
            }
            if node.text("namespace_ptpl_file").is_some() {
                let lost =
                    "the reservations in its ptpl_file are not carried; hosts must register again";
                report.warn(&node.place, lost);
            }
            text += &table.into_text();
            self.disks.serve(&node.place, disk, report);
            node.ignore(&["namespace_hide_metadata"]);
            node.finish(&[], report);
        }
        Ok(text)
    }

    /// SPDK takes what a namespace leaves out from the UUID of its bdev, and makes that up at each
    /// start if it has to. Older versions had no NGUID unless one was set.
    fn disk(&self, node: &mut Node, bdev: &Bdev, report: &mut Report) -> Result<Disk, Error> {
        let uuid = identifier(node, "namespace_uuid")?.or(bdev.uuid);
        let nguid = identifier(node, "namespace_nguid")?.or(bdev.uuid.filter(|_| !self.was_saved));
        if uuid.is_none() || nguid.is_none() && !self.was_saved {
            let changes = "the file lacks an identifier that SPDK gives it, so hosts that are connected \
                           will drop the disk; `rpc.py save_config` writes all of them";
            report.warn(&node.place, changes);
        }
        let eui64 =
            node.text("namespace_eui64").map(|it| it.replace(['-', ':'], "").to_ascii_lowercase());
        if eui64
            .as_ref()
            .is_some_and(|it| it.len() != 16 || !it.bytes().all(|it| it.is_ascii_hexdigit()))
        {
            return Err(node.fault("its eui64 is not 16 hexadecimal digits"));
        }
        let eui64 = eui64.filter(|it| it.bytes().any(|it| it != b'0'));
        Ok(Disk { backend: bdev.backend.clone(), uuid, nguid, eui64, block_size: bdev.block_size })
    }

    pub(super) fn finish(self) -> Result<Disks, Error> {
        self.bdevs.finish().map(|()| self.disks)
    }
}
