//! The admin commands and their flags.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use nvmeof_admin::schema::{BackendName, Host, Namespace, Port, Size, Subsystem, VolumePath, Word};
use nvmeof_admin::{Address, AnaState, Nqn};

use super::host::{ConfigArguments, RotateArguments};
use super::settings::Flags;
use super::which::Which;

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
    Reload(Changing),
    /// Replace the running program, and apply the whole file, while hosts stay connected.
    Upgrade {
        /// The new program [default: the one that is now at the path of the running one]
        #[arg(long, value_name = "PATH")]
        program: Option<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
    /// Add, remove and list subsystems.
    Subsystem(Noun<SubsystemVerb>),
    /// Add, remove and list the disks of subsystems.
    Namespace(Noun<NamespaceVerb>),
    /// Give hosts access and keys, take them away, and disconnect hosts.
    Host(Noun<HostVerb>),
    /// Add, remove and list ports, and set their ANA states.
    Port(Noun<PortVerb>),
    /// Create, resize, snapshot, clone, delete and list volumes.
    Volume(Noun<VolumeVerb>),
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
pub(crate) struct Changing {
    /// Check the change and say what it would do, but change nothing
    #[arg(long, global = true, display_order = 99)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Args)]
pub(crate) struct Noun<Verb: Subcommand> {
    #[command(subcommand)]
    pub(super) verb: Verb,
    #[command(flatten)]
    pub(super) changing: Changing,
}

#[derive(Subcommand)]
pub(crate) enum SubsystemVerb {
    /// List the subsystems.
    List,
    /// Add a subsystem, or change the given settings of one.
    Add {
        /// Its name, like nqn.2026-12.example:datasets
        nqn: Nqn,
        /// Admit this host too, and no longer any host; may be repeated
        #[arg(long, value_name = "NQN")]
        allow_host: Vec<Nqn>,
        /// Admit no hosts but those that are given
        #[arg(long, requires = "allow_host")]
        only: bool,
        /// Admit every host that can reach a port
        #[arg(long, conflicts_with = "allow_host")]
        allow_any_host: bool,
        #[command(flatten)]
        settings: Flags<Subsystem>,
    },
    /// Remove a subsystem, and disconnect its hosts.
    Remove {
        /// Its name
        nqn: Nqn,
        /// Remove its namespaces too. Files and devices keep their data, and memory loses it
        #[arg(long)]
        force: bool,
        /// Succeed even if the server does not know the name
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(Subcommand)]
pub(crate) enum NamespaceVerb {
    /// List the namespaces of one subsystem, or of all.
    List {
        /// The subsystem's NQN
        subsystem: Option<Nqn>,
    },
    /// Add a disk to a subsystem, or change the given settings of one that it has.
    Add {
        /// The subsystem's NQN
        subsystem: Nqn,
        /// A file, a block device, volume:POOL/NAME, memory:SIZE, null:SIZE, nvme:DEVICE or rbd:POOL/IMAGE
        backend: BackendName,
        /// Its id [default: the one that this disk has or had, or else one that no host can hold]
        #[arg(long, value_name = "N")]
        nsid: Option<u32>,
        /// Show it to this host too, and no longer to all of the subsystem's; may be repeated
        #[arg(long, value_name = "NQN")]
        host: Vec<Nqn>,
        /// Show it to no hosts but those that are given
        #[arg(long, requires = "host")]
        only: bool,
        /// Show it to all of the subsystem's hosts again
        #[arg(long, conflicts_with = "host")]
        all_hosts: bool,
        #[command(flatten)]
        settings: Flags<Namespace>,
    },
    /// Stop serving a disk. A file or device is flushed, and keeps its data.
    Remove {
        /// The subsystem's NQN
        subsystem: Nqn,
        /// The namespace's id
        nsid: u32,
        /// Even if a connected host has written to it, or if it is memory, whose data is then lost
        #[arg(long)]
        force: bool,
        /// Succeed even if the server does not know the name
        #[arg(long)]
        if_exists: bool,
    },
    /// Say that this is the disk that its hosts mean, after it has changed or lost writes.
    Accept {
        /// The subsystem's NQN
        subsystem: Nqn,
        /// The namespace's id
        nsid: u32,
    },
}

#[derive(Subcommand)]
pub(crate) enum HostVerb {
    /// List the hosts, what they may connect to, and which keys they have.
    List,
    /// Admit a host to subsystems and set its keys, in one step.
    #[command(
        after_help = "Other users can see a KEY on the command line. Give - in its place to read \
                        it from standard input, one line for each in the order above."
    )]
    Add {
        /// Its name (see its /etc/nvme/hostnqn)
        nqn: Nqn,
        /// Admit it to this subsystem too; may be repeated
        #[arg(long, value_name = "NQN")]
        subsystem: Vec<Nqn>,
        #[command(flatten)]
        settings: Flags<Host>,
    },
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
        /// Succeed even if the server does not know the name
        #[arg(long)]
        if_exists: bool,
    },
    /// Print a script that connects a Linux host now and at each boot, with its keys and all its
    /// paths.
    #[command(
        after_help = "Run it on the host as root: reference-server host config NQN | ssh root@HOST sh"
    )]
    Config(ConfigArguments),
    /// Give a host new keys. Its old ones hold too, until --finish.
    Rotate(RotateArguments),
    /// Close a host's connections. It may connect again for as long as it is allowed.
    Disconnect {
        /// Its name
        nqn: Nqn,
        /// Only those to this subsystem
        #[arg(long, value_name = "NQN")]
        subsystem: Option<Nqn>,
        /// Succeed even if the server does not know the name
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(Subcommand)]
pub(crate) enum PortVerb {
    /// List the ports.
    List,
    /// Add a port, or change the given settings of one.
    Add {
        /// Where to listen, like tcp://192.0.2.1:4420 or rdma://192.0.2.1:4420
        url: Address,
        /// Serve all subsystems again
        #[arg(long, conflicts_with_all = ["subsystems", "discovery_only"])]
        all_subsystems: bool,
        /// Serve no subsystem
        #[arg(long, conflicts_with = "subsystems")]
        discovery_only: bool,
        /// Serve this subsystem too, where --subsystem replaces the list; may be repeated
        #[arg(long, value_name = "NQN", conflicts_with_all = ["subsystems", "all_subsystems", "discovery_only"])]
        add_subsystem: Vec<Nqn>,
        /// Remove the ports that cannot listen beside it, as 127.0.0.1:4420 cannot beside 0.0.0.0:4420
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        settings: Flags<Port>,
    },
    /// Close a port, and the connections through it.
    Remove {
        /// Its URL, as it is listed
        url: Address,
        /// Succeed even if the server does not know the name
        #[arg(long)]
        if_exists: bool,
    },
    /// Set the state of an ANA group through a port.
    Ana {
        /// The port's URL, as it is listed
        url: Address,
        /// optimized, non-optimized, inaccessible, persistent-loss or change
        #[arg(value_parser = AnaState::from_word)]
        state: AnaState,
        /// The group; may be repeated
        #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=128))]
        group: Vec<u32>,
    },
}

#[derive(Subcommand)]
pub(crate) enum VolumeVerb {
    /// List the pools, and their volumes and snapshots.
    List,
    /// Make a volume that reads as zeros.
    Create {
        /// Its name
        #[arg(value_name = "POOL/NAME")]
        volume: VolumePath,
        /// Its size, like 200GiB
        #[arg(long)]
        size: Size,
        /// Take all its space now, and not as it is written
        #[arg(long)]
        reserve: bool,
        #[command(flatten)]
        serve: ServeFlags,
    },
    /// Make a volume larger. Its hosts hear of that at once.
    Resize {
        /// Its name
        #[arg(value_name = "POOL/NAME")]
        volume: VolumePath,
        /// Its new size, like 400GiB
        #[arg(long)]
        size: Size,
        /// Let it shrink, and lose the data at its end. A namespace on it then fails
        #[arg(long)]
        force: bool,
    },
    /// Take a read-only snapshot of a volume, which may be in use.
    Snapshot {
        /// The volume, and the snapshot's name
        #[arg(value_name = "POOL/NAME@SNAPSHOT")]
        snapshot: VolumePath,
    },
    /// Make a volume that starts with the data of a snapshot.
    Clone {
        /// The snapshot
        #[arg(value_name = "POOL/NAME@SNAPSHOT")]
        source: VolumePath,
        /// The new volume, in the same pool
        #[arg(value_name = "POOL/NAME")]
        volume: VolumePath,
        #[command(flatten)]
        serve: ServeFlags,
    },
    /// Delete a snapshot, or a volume that has none. Its data is lost.
    Delete {
        /// Its name
        #[arg(value_name = "POOL/NAME[@SNAPSHOT]")]
        volume: VolumePath,
        /// Remove its namespace too, if it is served
        #[arg(long)]
        force: bool,
        /// Succeed even if the server does not know the name
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(Args)]
pub(crate) struct ServeFlags {
    /// Serve it in this subsystem
    #[arg(long, value_name = "NQN")]
    pub(super) subsystem: Option<Nqn>,
    /// Admit this host to the subsystem, which is added if it is new, and show the volume to no
    /// others; may be repeated
    #[arg(long, value_name = "NQN", requires = "subsystem")]
    pub(super) host: Vec<Nqn>,
}
