//! The flags of `serve`, which are a short form of a file with one subsystem.

use std::path::PathBuf;

use clap::Args;
use nvmeof_admin::file::FileKind;
use nvmeof_admin::schema::{
    BackendName, Cores, Fault, Namespace, Patch, Port, Settings, Size, Subsystem,
};
use nvmeof_admin::{Address, Error, Nqn};

const DEFAULT_ADDRESS: &str = "tcp://127.0.0.1:4420";
const DEFAULT_BACKEND: BackendName = BackendName::Memory(1 << 30);

#[derive(Args)]
pub(crate) struct ServeFlags {
    /// Take everything from this TOML file, and apply it again on SIGHUP
    #[arg(long, value_name = "FILE", exclusive = true)]
    pub(crate) config: Option<PathBuf>,

    /// Where to listen, like tcp://192.0.2.1:4420 or rdma://192.0.2.1:4420; may be repeated
    #[arg(long, value_name = "URL", default_value = DEFAULT_ADDRESS)]
    listen: Vec<Address>,

    /// The subsystem's name [default: one that is unique to the state directory]
    #[arg(long)]
    nqn: Option<Nqn>,

    /// Admit the host with this NQN (see its /etc/nvme/hostnqn); may be repeated
    #[arg(long, value_name = "NQN")]
    allow_host: Vec<Nqn>,

    /// Admit every host that can reach a port
    #[arg(long, conflicts_with = "allow_host")]
    allow_any_host: bool,

    /// 512, 1024, 2048 or 4096 [default: 512, unless a device has larger blocks]
    #[arg(long, value_name = "N")]
    block_size: Option<Size>,

    /// Run a worker on each of these CPUs, like 0,2-3 [default: one for each CPU, up to 8]
    #[arg(long, value_name = "LIST")]
    cores: Option<Cores>,

    /// Where to keep this server's state and its admin socket
    #[arg(long, value_name = "DIR")]
    pub(crate) state_dir: Option<PathBuf>,

    /// A file, a block device, memory:SIZE, null:SIZE, nvme:DEVICE or rbd:POOL/IMAGE; each becomes a namespace
    /// [default: memory:1GiB]
    #[arg(value_name = "BACKEND")]
    backends: Vec<BackendName>,
}

impl ServeFlags {
    /// Refuses flags that would open a disk to a network without saying so, or serve a
    /// configuration file as a disk.
    pub(crate) fn check(&self) -> Result<(), Error> {
        for backend in &self.backends {
            // By its name too, since a host could write such text to a small disk.
            if let BackendName::Path(path) = backend
                && path.extension().is_some_and(|it| it == "toml" || it == "json")
                && let Some(kind) = FileKind::at(path)
            {
                return Err(format!("{}: {}", path.display(), kind.instead_of("a disk")).into());
            }
        }
        let is_remote = |address: &&Address| !address.socket().ip().is_loopback();
        match self.listen.iter().find(is_remote) {
            Some(address) if self.allow_host.is_empty() && !self.allow_any_host => Err(format!(
                "other machines can reach {address}; say who may connect with --allow-host NQN, \
                 or --allow-any-host"
            )
            .into()),
            _ => Ok(()),
        }
    }

    /// The settings that the flags stand for, once they have passed [`Self::check`].
    pub(crate) fn settings(&self, default_nqn: Nqn) -> Result<Settings, Fault> {
        let backends =
            if self.backends.is_empty() { &[DEFAULT_BACKEND][..] } else { &self.backends };
        let namespaces = backends.iter().map(|backend| {
            Patch::<Namespace>::default()
                .backend(backend.clone())
                .block_size(self.block_size)
                .build()
        });
        let subsystem = Patch::<Subsystem>::default()
            .nqn(self.nqn.clone().unwrap_or(default_nqn))
            .hosts(self.allow_host.clone())
            .allow_any_host(self.allow_host.is_empty())
            .namespaces(namespaces.collect::<Result<_, _>>()?);
        let ports = self.listen.iter().map(|&url| Patch::<Port>::default().listen(url).build());
        Patch::<Settings>::default()
            .cores(self.cores.clone())
            .ports(ports.collect::<Result<_, _>>()?)
            .subsystems(vec![subsystem.build()?])
            .build()
    }
}
