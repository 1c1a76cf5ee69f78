//! The admin commands and their flags.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use nvmeof_target::{Address, Nqn, Uuid};

use super::connection::Which;
use crate::settings::{BackendName, BlockSize, EngineName, Group, NguidName, PathState, TlsMode};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show the ports, the disks, who is connected, and live rates.
    Status {
        /// Measure rates for this long; with 0 there are none
        #[arg(long, value_name = "SECONDS", default_value_t = 1.0)]
        interval: f64,
        /// Go on until interrupted
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Apply the configuration file again, and wait for the result.
    Reload(Common),
    /// Add, remove and list subsystems.
    Subsystem(Noun<SubsystemVerb>),
    /// Add, remove and list the disks of subsystems.
    Namespace(Noun<NamespaceVerb>),
    /// Give hosts access and keys, take them away, and disconnect hosts.
    Host(Noun<HostVerb>),
    /// Add, remove and list ports, and set their ANA states.
    Port(Noun<PortVerb>),
}

#[derive(Args)]
pub(crate) struct Common {
    /// Print the server's answer as JSON
    #[arg(long, global = true, display_order = 100)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) which: Which,
}

#[derive(Args)]
pub(crate) struct Noun<Verb: Subcommand> {
    #[command(subcommand)]
    pub(super) verb: Verb,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Subcommand)]
pub(crate) enum SubsystemVerb {
    /// List the subsystems.
    List,
    /// Add a subsystem, or change the given settings of one.
    Add(SubsystemFlags),
    /// Remove a subsystem, and disconnect its hosts.
    Remove {
        /// Its name
        nqn: Nqn,
        /// Remove its namespaces too. Files and devices keep their data, and memory loses it
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub(crate) struct SubsystemFlags {
    /// Its name, like nqn.2026-12.example:datasets
    pub(super) nqn: Nqn,
    /// Admit this host too, and no longer any host; may be repeated
    #[arg(long, value_name = "NQN")]
    pub(super) allow_host: Vec<Nqn>,
    /// Admit every host that can reach a port
    #[arg(long, conflicts_with = "allow_host")]
    pub(super) allow_any_host: bool,
    /// Its first and last controller id
    #[arg(long, num_args = 2, value_names = ["FIRST", "LAST"])]
    pub(super) cntlid: Option<Vec<u16>>,
    /// Up to 20 ASCII characters
    #[arg(long)]
    pub(super) serial: Option<String>,
    /// Up to 40 ASCII characters
    #[arg(long)]
    pub(super) model: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum NamespaceVerb {
    /// List the namespaces of one subsystem, or of all.
    List {
        /// The subsystem's NQN
        subsystem: Option<Nqn>,
    },
    /// Add a disk to a subsystem, or change the given settings of one that it has.
    Add(NamespaceFlags),
    /// Stop serving a disk. A file or device is flushed, and keeps its data.
    Remove {
        /// The subsystem's NQN
        subsystem: Nqn,
        /// The namespace's id
        nsid: u32,
        /// Remove a memory disk, whose data is then lost
        #[arg(long)]
        force: bool,
    },
    /// Say that this is the disk that its hosts mean, after it has changed or lost writes.
    Accept {
        /// The subsystem's NQN
        subsystem: Nqn,
        /// The namespace's id
        nsid: u32,
    },
}

#[derive(Args)]
pub(crate) struct NamespaceFlags {
    /// The subsystem's NQN
    pub(super) subsystem: Nqn,
    /// A file, a block device, memory:SIZE, null:SIZE or rbd:POOL/IMAGE
    pub(super) backend: BackendName,
    /// Its id [default: the one that this disk has or had, or else one that no host can hold]
    #[arg(long, value_name = "N")]
    pub(super) nsid: Option<u32>,
    /// 512, 1024, 2048 or 4096
    #[arg(long, value_name = "N")]
    pub(super) block_size: Option<BlockSize>,
    /// What hosts know the disk by
    #[arg(long)]
    pub(super) uuid: Option<Uuid>,
    /// 32 hexadecimal digits, or none
    #[arg(long)]
    pub(super) nguid: Option<NguidName>,
    /// From 1 to 128
    #[arg(long, value_name = "N")]
    pub(super) ana_group: Option<Group>,
    /// Refuse writes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(super) read_only: Option<bool>,
    /// With =false, make every write durable before it completes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(super) write_cache: Option<bool>,
    /// Show it only to these of the subsystem's hosts; may be repeated
    #[arg(long, value_name = "NQN")]
    pub(super) host: Option<Vec<Nqn>>,
    /// Demand O_DIRECT, or with =false use the page cache
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(super) direct: Option<bool>,
    /// io_uring, threads or auto
    #[arg(long)]
    pub(super) engine: Option<EngineName>,
}

#[derive(Subcommand)]
pub(crate) enum HostVerb {
    /// List the hosts, what they may connect to, and which keys they have.
    List,
    /// Admit a host to subsystems and set its keys, in one step.
    Add(Box<HostFlags>),
    /// Take away a host's access to all subsystems, and its keys. A name that had keys is then
    /// locked out.
    Remove {
        /// Its name
        nqn: Nqn,
        /// Only its access to this subsystem
        #[arg(long, value_name = "NQN")]
        subsystem: Option<Nqn>,
        /// Only its keys; this needs --allow-without-key
        #[arg(long, conflicts_with = "subsystem")]
        keys: bool,
        /// Let in anyone who claims its name
        #[arg(long, requires = "keys", conflicts_with = "subsystem")]
        allow_without_key: bool,
    },
    /// Close a host's connections. It may connect again for as long as it is allowed.
    Disconnect {
        /// Its name
        nqn: Nqn,
        /// Only those to this subsystem
        #[arg(long, value_name = "NQN")]
        subsystem: Option<Nqn>,
    },
}

#[derive(Args)]
#[command(
    after_help = "Other users can see a KEY on the command line. Give - in its place to read \
                        it from standard input, one line for each in the order above."
)]
pub(crate) struct HostFlags {
    /// Its name (see its /etc/nvme/hostnqn)
    pub(super) nqn: Nqn,
    /// Admit it to this subsystem too; may be repeated
    #[arg(long, value_name = "NQN")]
    pub(super) subsystem: Vec<Nqn>,
    /// The key with which the host proves who it is
    #[arg(long, value_name = "KEY")]
    pub(super) dhchap_key: Option<String>,
    /// The key with which this server proves who it is
    #[arg(long, value_name = "KEY")]
    pub(super) dhchap_ctrl_key: Option<String>,
    /// Its key for TLS
    #[arg(long, value_name = "KEY")]
    pub(super) tls_key: Option<String>,
    /// A file that the server reads that key from
    #[arg(long, value_name = "FILE", conflicts_with = "dhchap_key")]
    pub(super) dhchap_key_file: Option<PathBuf>,
    /// A file that the server reads that key from
    #[arg(long, value_name = "FILE", conflicts_with = "dhchap_ctrl_key")]
    pub(super) dhchap_ctrl_key_file: Option<PathBuf>,
    /// A file that the server reads that key from
    #[arg(long, value_name = "FILE", conflicts_with = "tls_key")]
    pub(super) tls_key_file: Option<PathBuf>,
    /// sha256, sha384 or sha512
    #[arg(long, value_name = "HASH")]
    pub(super) dhchap_hash: Option<String>,
    /// null, or ffdhe2048 to ffdhe8192
    #[arg(long, value_name = "GROUP")]
    pub(super) dhchap_group: Option<String>,
    /// Let in anyone who claims its name, although it has had a key
    #[arg(long)]
    pub(super) allow_without_key: bool,
}

#[derive(Subcommand)]
pub(crate) enum PortVerb {
    /// List the ports.
    List,
    /// Add a port, or change the given settings of one.
    Add(PortFlags),
    /// Close a port, and the connections through it.
    Remove {
        /// Its URL, as it is listed
        url: Address,
    },
    /// Set the state of an ANA group through a port.
    Ana {
        /// The port's URL, as it is listed
        url: Address,
        /// optimized, non-optimized, inaccessible, persistent-loss or change
        state: PathState,
        /// The group; may be repeated
        #[arg(long, value_name = "N", default_value = "1")]
        group: Vec<Group>,
    },
}

#[derive(Args)]
pub(crate) struct PortFlags {
    /// Where to listen, like tcp://192.0.2.1:4420 or rdma://192.0.2.1:4420
    pub(super) url: Address,
    /// Serve only the subsystems that are named so; may be repeated [default: all]
    #[arg(long, value_name = "NQN", group = "served")]
    pub(super) subsystem: Vec<Nqn>,
    /// Serve all subsystems again
    #[arg(long, group = "served")]
    pub(super) all_subsystems: bool,
    /// Serve no subsystem
    #[arg(long, group = "served")]
    pub(super) discovery_only: bool,
    /// off, optional or required
    #[arg(long, value_name = "MODE")]
    pub(super) tls: Option<TlsMode>,
    /// The DSCP and ECN bits of its packets
    #[arg(long, value_name = "N")]
    pub(super) tos: Option<u8>,
    /// End this path for good, so that hosts stop trying it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(super) retired: Option<bool>,
}
