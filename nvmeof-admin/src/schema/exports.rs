//! What is served, where, and to whom: the tables that the admin API changes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::{AnaGroup, BackendName, Engine, Eui64, Key, Management, Nguid, Patch, Size, Value};
use crate::{Address, AnaState, ControllerId, DhGroup, Hash, Nqn, Nsid, TlsPolicy, Uuid};

tables! {
    /// An address to listen on: `[[port]]`.
    pub struct Port {
        /// Where to listen.
        listen: Address,
        /// The address that hosts are told, if they reach it through a forwarder.
        advertise: Option<Address>,
        /// Serve only these subsystems, and not all.
        subsystems: Option<Vec<Nqn>>,
        /// The DSCP and ECN bits of its packets.
        tos: Option<u8>,
        /// The state of each ANA group that is not optimized.
        ana: BTreeMap<u32, AnaState>,
        /// End this path for good, so that hosts stop trying it.
        retired: bool,
        /// Let a host that comes from nvmet send a command of over 1 MiB again, in pieces.
        retry_oversized: bool,
        /// Whether its connections use TLS: off, optional or required.
        tls: TlsPolicy,
    }

    /// A set of namespaces under one name: `[[subsystem]]`.
    pub struct Subsystem {
        /// Its name.
        nqn: Nqn,
        /// The hosts that may connect.
        hosts: Vec<Nqn>,
        /// Admit every host that can reach a port, in place of a list.
        allow_any_host: bool,
        /// Its first and last controller id.
        cntlid: Option<RangeInclusive<ControllerId>>,
        /// Its serial number, of up to 20 ASCII characters.
        serial: Option<String>,
        /// Its model, of up to 40 ASCII characters.
        model: Option<String>,
        /// Lets its hosts create, format and delete namespaces.
        management: Option<Management>,
        /// Its static controllers.
        controllers as "controller": Vec<Controller>,
        /// Its disks.
        namespaces as "namespace": Vec<Namespace>,
    }

    /// A controller with a fixed id: `[[subsystem.controller]]`.
    pub struct Controller {
        /// Its id.
        cntlid: ControllerId,
        /// The host that it is for.
        host: Nqn,
        /// The port that it is on, by default any.
        port: Option<Address>,
    }

    /// A disk in a subsystem: `[[subsystem.namespace]]`.
    pub struct Namespace {
        /// Its storage.
        backend: BackendName,
        /// Its id, by default the one that this disk has or had, or else one that no host can hold.
        nsid: Option<Nsid>,
        /// The size of its blocks: 512, 1024, 2048 or 4096.
        block_size: Option<Size>,
        /// What hosts know the disk by.
        uuid: Option<Uuid>,
        /// Its other identifier: 32 hexadecimal digits, or none.
        nguid: Option<Nguid>,
        /// A third identifier, for a disk that had one on another target: 16 hexadecimal digits.
        eui64: Option<Eui64>,
        /// Its ANA group, from 1 to 128.
        ana_group: Option<AnaGroup>,
        /// Refuse writes.
        read_only: bool,
        /// With false, make every write durable before it completes.
        write_cache: Option<bool>,
        /// Show it only to these of the subsystem's hosts.
        hosts: Option<Vec<Nqn>>,
        /// Demand O_DIRECT, or with false use the page cache.
        direct: Option<bool>,
        /// What carries out its I/O: io_uring, threads or auto.
        engine: Option<Engine>,
        /// The admin commands that hosts may send to a drive that is passed through.
        admin_opcodes: Option<Vec<u8>>,
        /// The vendor's I/O commands that hosts may send to it.
        io_opcodes: Option<Vec<u8>>,
        /// The most I/O commands in a second, from all hosts together, or 0 for no limit.
        max_iops: Option<u32>,
        /// The most bytes in a second, from all hosts together, or 0 for no limit.
        max_bandwidth: Option<Size>,
    }

    /// The keys and rate limits of a host: `[[host]]`. They admit it to nothing.
    pub struct Host {
        /// Its name.
        nqn: Nqn,
        /// The key with which the host proves who it is.
        dhchap_key: Option<Key>,
        /// A file that the server reads that key from.
        dhchap_key_file: Option<PathBuf>,
        /// The key with which the server proves who it is.
        dhchap_ctrl_key: Option<Key>,
        /// A file that the server reads that key from.
        dhchap_ctrl_key_file: Option<PathBuf>,
        /// The hash for DH-HMAC-CHAP: sha256, sha384 or sha512.
        dhchap_hash: Option<Hash>,
        /// The group for DH-HMAC-CHAP: null, or ffdhe2048 to ffdhe8192.
        dhchap_group: Option<DhGroup>,
        /// With false, let it read the discovery log without a key.
        dhchap_discovery: Option<bool>,
        /// Its key for TLS.
        tls_key: Option<Key>,
        /// A file that the server reads that key from.
        tls_key_file: Option<PathBuf>,
        /// Its last dhchap_key, which it may still prove during a rotation.
        old_dhchap_key: Option<Key>,
        /// A file that the server reads that key from.
        old_dhchap_key_file: Option<PathBuf>,
        /// The key with which the server answers a host that proves the old one.
        old_dhchap_ctrl_key: Option<Key>,
        /// A file that the server reads that key from.
        old_dhchap_ctrl_key_file: Option<PathBuf>,
        /// Its last tls_key, which it may still use during a rotation.
        old_tls_key: Option<Key>,
        /// A file that the server reads that key from.
        old_tls_key_file: Option<PathBuf>,
        /// Let in anyone who claims its name, although it has had a key.
        allow_without_key: bool,
        /// The most I/O commands in a second, on all its connections together, or 0 for no limit.
        max_iops: Option<u32>,
        /// The most bytes in a second, on all its connections together, or 0 for no limit.
        max_bandwidth: Option<Size>,
    }
}

impl Patch<Subsystem> {
    /// Admits these hosts, beside those that it admits already.
    #[must_use]
    pub fn allow(self, hosts: &[Nqn]) -> Self {
        self.with("allow", hosts.to_vec().write())
    }
}

impl Patch<Host> {
    /// Admits it to these subsystems too, in the same step that sets its keys.
    #[must_use]
    pub fn allow(self, subsystems: &[Nqn]) -> Self {
        self.with("allow", subsystems.to_vec().write())
    }
}

impl Host {
    /// Each key's name, and the values of that setting and of the one that ends in `_file`.
    pub(crate) fn keys(&self) -> [(&'static str, Option<&Key>, Option<&Path>); 6] {
        [
            ("dhchap_key", &self.dhchap_key, &self.dhchap_key_file),
            ("dhchap_ctrl_key", &self.dhchap_ctrl_key, &self.dhchap_ctrl_key_file),
            ("tls_key", &self.tls_key, &self.tls_key_file),
            ("old_dhchap_key", &self.old_dhchap_key, &self.old_dhchap_key_file),
            ("old_dhchap_ctrl_key", &self.old_dhchap_ctrl_key, &self.old_dhchap_ctrl_key_file),
            ("old_tls_key", &self.old_tls_key, &self.old_tls_key_file),
        ]
        .map(|(name, key, file)| (name, key.as_ref(), file.as_deref()))
    }

    /// The names of the keys that it has.
    pub(crate) fn key_names(&self) -> impl Iterator<Item = &'static str> {
        self.keys().into_iter().filter(|it| it.1.is_some() || it.2.is_some()).map(|it| it.0)
    }
}

impl Subsystem {
    /// The namespaces with their ids, or with their positions until they have been given ids.
    pub fn numbered(&self) -> impl Iterator<Item = (Nsid, &Namespace)> {
        (1..).zip(&self.namespaces).map(|(position, it)| (it.nsid.unwrap_or(Nsid(position)), it))
    }
}

impl Namespace {
    /// Its ANA group if it has this id. Each Ceph image needs one to itself, the same on all gateways.
    /// So does a volume in Ceph, which only a listing or the whole of the settings can tell.
    pub fn ana_group_as(&self, nsid: Nsid) -> AnaGroup {
        self.ana_group_if(matches!(self.backend, BackendName::Rbd(_)), nsid)
    }

    pub(crate) fn ana_group_if(&self, is_image: bool, nsid: Nsid) -> AnaGroup {
        self.ana_group.unwrap_or(AnaGroup(if is_image { nsid.0.saturating_add(1) } else { 1 }))
    }
}
