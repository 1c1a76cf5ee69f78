//! Starting each server with the same disk, limits and key.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use nvmeof_benchmarks::{
    HOST_NQN, NQN, Result, SERVER_CORE, Server, on_core, require_tls, sibling,
};
use serde_json::{Value, json};

use super::cell::Set;

const DISK_MEBIBYTES: u64 = 1024;
/// Room for the most connections that a cell has.
const IO_QUEUES: u32 = 1024;
/// SPDK's default of 128 entries holds only 127 commands. This is our default.
const QUEUE_DEPTH: u32 = 256;

/// The files of one set's servers.
pub(super) struct Stage {
    pub(super) set: Set,
    directory: tempfile::TempDir,
}

impl Stage {
    pub(super) fn new(set: Set) -> Result<Self> {
        // Beside the programs, since the system's temporary directory may be in memory.
        let stage = Self { set, directory: tempfile::tempdir_in(sibling("")?)? };
        if set == Set::Tls {
            require_tls(&stage.key_file())?;
        }
        Ok(stage)
    }

    pub(super) fn key_file(&self) -> PathBuf {
        self.path("tls.key")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn new_disk(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(&format!("{name}.img"));
        let file = fs::File::create(&path)?;
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, DISK_MEBIBYTES << 20)?;
        Ok(path)
    }

    /// Starts a build of our server. `name` keeps its files apart from another build's.
    pub(super) fn start_ours(&self, program: &Path, name: &str) -> Result<Server> {
        let backend = match self.set {
            Set::File => self.new_disk(name)?,
            _ => format!("memory:{DISK_MEBIBYTES}MiB").into(),
        };
        let tls = match self.set {
            Set::Tls => require_tls(&self.key_file())?,
            _ => String::new(),
        };
        let (state, config) = (self.path(name), self.path(&format!("{name}.toml")));
        let settings = format!(
            "state_dir = {state:?}\n[limits]\nio_queues = {IO_QUEUES}
            [[port]]\nlisten = 'tcp://127.0.0.1:0'\n{tls}
            [[subsystem]]\nnqn = '{NQN}'\nhosts = ['{HOST_NQN}']
            [[subsystem.namespace]]\nbackend = {backend:?}"
        );
        fs::write(&config, settings)?;
        Server::start(on_core(SERVER_CORE, program).args(["serve", "--config"]).arg(config))
    }

    /// Starts SPDK's target on loopback, with no access to PCI devices.
    pub(super) fn start_spdk(&self, program: &Path, is_tuned: bool) -> Result<Server> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let config = self.path("spdk.json");
        fs::write(&config, self.spdk_settings(address, is_tuned)?.to_string())?;
        let mebibytes = if self.set == Set::Connections { 4096 } else { 2048 };
        let mut command = Command::new(program);
        command.args(["--cpumask", &format!("[{SERVER_CORE}]"), "--disable-cpumask-locks"]);
        command.args(["--no-huge", "--mem-size", &mebibytes.to_string()]);
        command.args(["--no-pci", "--no-rpc-server", "--json"]).arg(config);
        Server::start_silent(&mut command, address, &self.path("spdk.log"))
    }

    fn spdk_settings(&self, address: SocketAddr, is_tuned: bool) -> Result<Value> {
        let call = |method, params| json!({ "method": method, "params": params });
        let disk = match self.set {
            Set::File => call(
                if is_tuned { "bdev_uring_create" } else { "bdev_aio_create" },
                json!({ "name": "disk", "filename": self.new_disk("spdk")?, "block_size": 512 }),
            ),
            _ => call(
                "bdev_malloc_create",
                json!({ "name": "disk", "num_blocks": (DISK_MEBIBYTES << 20) / 512, "block_size": 512 }),
            ),
        };
        let transport = json!({
            "trtype": "TCP", "max_queue_depth": QUEUE_DEPTH, "max_io_qpairs_per_ctrlr": IO_QUEUES,
            "zcopy": is_tuned,
        });
        let port = json!({
            "trtype": "TCP", "adrfam": "IPv4",
            "traddr": address.ip().to_string(), "trsvcid": address.port().to_string(),
        });
        let mut listener = json!({ "nqn": NQN, "listen_address": port });
        let (mut host, mut keys) = (json!({ "nqn": NQN, "host": HOST_NQN }), Vec::new());
        if self.set == Set::Tls {
            keys.push(call(
                "keyring_file_add_key",
                json!({ "name": "tls", "path": self.key_file() }),
            ));
            (host["psk"], listener["secure_channel"]) = ("tls".into(), true.into());
        }
        let target = [
            call("nvmf_create_transport", transport),
            call("nvmf_create_subsystem", json!({ "nqn": NQN })),
            call("nvmf_subsystem_add_host", host),
            call(
                "nvmf_subsystem_add_ns",
                json!({ "nqn": NQN, "namespace": { "bdev_name": "disk" } }),
            ),
            call("nvmf_subsystem_add_listener", listener),
        ];
        Ok(json!({ "subsystems": [
            { "subsystem": "keyring", "config": keys },
            { "subsystem": "bdev", "config": [disk] },
            { "subsystem": "nvmf", "config": target },
        ]}))
    }
}
