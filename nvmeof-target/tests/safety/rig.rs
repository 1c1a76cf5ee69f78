//! A target with two ports and one subsystem, and the runtimes that tests run on.

use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Once, PoisonError, RwLock};
use std::time::Duration;

use nvme_proto::Status;
use nvmeof_backends::{Backend, Engine, File, FileOptions, Memory};
use nvmeof_host::{ConnectOptions, Controller, Error, Namespace, RawQueue};
use nvmeof_target::{
    Address, Config, Hosts, NamespaceConfig, Nqn, Nsid, Options, PortConfig, StateDir,
    SubsystemConfig, Target, Workers,
};
use nvmeof_transport::host::Connector;
use nvmeof_transport::memory::MemoryFabric;
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

pub(crate) const NSID: Nsid = Nsid(1);
pub(crate) const DISK_SIZE: u64 = 4 << 20;
/// Enough that the two queues of each of two hosts are on different ones.
pub(crate) const WORKERS: usize = 4;

/// Held for writing by a test that counts the threads and files of the process.
static PROCESS: RwLock<()> = RwLock::new(());
/// A target outlives a panic in one of its tasks, so tests have to look for those.
static WORKER_PANICS: AtomicUsize = AtomicUsize::new(0);
thread_local! {
    static OWN_PANICS: Cell<usize> = const { Cell::new(0) };
    static IS_SIMULATED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `test` on a paused clock, with all workers on this thread.
pub(crate) fn simulate<T>(test: impl Future<Output = T>) -> T {
    let _shared = PROCESS.read().unwrap_or_else(PoisonError::into_inner);
    block_on(true, test)
}

/// Runs `test` on the real clock, with a thread for each worker.
pub(crate) fn on_threads<T>(test: impl Future<Output = T>) -> T {
    let _shared = PROCESS.read().unwrap_or_else(PoisonError::into_inner);
    block_on(false, test)
}

/// Like [`on_threads`], while no other test runs.
pub(crate) fn alone<T>(test: impl Future<Output = T>) -> T {
    let _exclusive = PROCESS.write().unwrap_or_else(PoisonError::into_inner);
    block_on(false, test)
}

fn block_on<T>(is_simulated: bool, test: impl Future<Output = T>) -> T {
    count_panics();
    IS_SIMULATED.set(is_simulated);
    let panics = || OWN_PANICS.get() + WORKER_PANICS.load(SeqCst);
    let before = panics();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    if !is_simulated {
        builder.enable_io();
    }
    let runtime = builder.enable_time().start_paused(is_simulated).build().unwrap();
    let limit = Duration::from_secs(if is_simulated { 3600 } else { 120 });
    let result = LocalSet::new().block_on(&runtime, async { timeout(limit, test).await });
    assert_eq!(panics(), before, "a task panicked");
    result.expect("the test hangs")
}

fn count_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            if std::thread::current().name().is_some_and(|name| name.starts_with("nvmeof-")) {
                WORKER_PANICS.fetch_add(1, SeqCst);
            }
            OWN_PANICS.set(OWN_PANICS.get() + 1);
            report(info);
        }));
    });
}

/// On a paused clock, waits until all that can happen has happened.
pub(crate) async fn settle() {
    assert!(IS_SIMULATED.get());
    sleep(Duration::from_millis(50)).await;
}

pub(crate) async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(2)).await;
    }
}

pub(crate) fn subsystem_nqn() -> Nqn {
    "nqn.2026-12.example:disks".parse().unwrap()
}

pub(crate) fn host_nqn(host: usize) -> Nqn {
    format!("nqn.2026-12.example:host-{host}").parse().unwrap()
}

pub(crate) fn host_options(host: usize) -> ConnectOptions {
    let mut options = ConnectOptions::new(host_nqn(host));
    if !IS_SIMULATED.get() {
        // A busy machine must not look like a dead host.
        options.keep_alive = Duration::from_secs(60);
    }
    options
}

pub(crate) fn address(port: usize) -> Address {
    format!("loop://127.0.0.1:{}", 4420 + port).parse().unwrap()
}

pub(crate) fn memory() -> Arc<dyn Backend> {
    Arc::new(Memory::new(DISK_SIZE).unwrap())
}

/// Opens a file as a backend, and first makes it if it is not there.
pub(crate) fn file(path: &Path, engine: Engine) -> Arc<dyn Backend> {
    if !path.exists() {
        std::fs::File::create(path).unwrap().set_len(DISK_SIZE).unwrap();
    }
    let mut options = FileOptions::default();
    options.engine = engine;
    Arc::new(File::open(path, &options).unwrap())
}

/// The ways of doing file I/O that this machine has.
pub(crate) fn engines(directory: &Path) -> Vec<Engine> {
    let path = directory.join("probe");
    std::fs::write(&path, [0; 4096]).unwrap();
    if File::open(&path, &FileOptions::default()).unwrap().engine() == Engine::IoUring {
        vec![Engine::Threads, Engine::IoUring]
    } else {
        test_support::skip("io_uring is not available");
        vec![Engine::Threads]
    }
}

/// The status that a command failed with.
#[track_caller]
pub(crate) fn refusal<T>(outcome: Result<T, Error>) -> Status {
    let error = outcome.map(drop).expect_err("the command should have failed");
    error.status().unwrap_or_else(|| panic!("the command got no status: {error}"))
}

pub(crate) struct Rig {
    pub(crate) fabric: MemoryFabric,
    pub(crate) target: Target,
    pub(crate) config: Config,
}

impl Rig {
    pub(crate) async fn new(backend: Arc<dyn Backend>) -> Self {
        Self::start(MemoryFabric::new(), [NamespaceConfig::new(backend)], None).await.unwrap()
    }

    pub(crate) async fn start(
        fabric: MemoryFabric,
        namespaces: impl IntoIterator<Item = NamespaceConfig>,
        state: Option<&Path>,
    ) -> Result<Self, nvmeof_target::Error> {
        let mut options = Options::default();
        options.workers =
            if IS_SIMULATED.get() { Workers::Local(WORKERS) } else { Workers::Threads(WORKERS) };
        options.limits.worker_memory = 8 << 20;
        // One write of a mebibyte then takes all the buffers that its namespace may have.
        options.limits.connection_memory = 4 << 20;
        options.state_dir = state.map(StateDir::open).transpose()?;
        let mut subsystem = SubsystemConfig::new(subsystem_nqn(), Hosts::Any);
        subsystem.namespaces.extend(namespaces);
        let port = |number| PortConfig::new(Arc::new(fabric.clone()), address(number));
        let config =
            Config::default().with_port(port(0)).with_port(port(1)).with_subsystem(subsystem);
        Ok(Self { target: Target::start(options, config.clone()).await?, fabric, config })
    }

    /// Shuts the target down, and lets go of its backends.
    pub(crate) async fn stop(self) {
        self.target.shutdown().await.unwrap();
    }

    pub(crate) async fn change(&mut self, edit: impl FnOnce(&mut Config)) {
        edit(&mut self.config);
        self.target.apply(self.config.clone()).await.unwrap();
    }

    pub(crate) async fn change_namespaces(&mut self, edit: impl FnOnce(&mut Vec<NamespaceConfig>)) {
        self.change(|config| edit(&mut config.subsystems[0].namespaces)).await;
    }

    /// Adds a TCP port on loopback, and returns its number among the ports.
    pub(crate) async fn add_tcp_port(&mut self) -> usize {
        let tcp = Arc::new(nvmeof_tcp::Tcp::default());
        let port = PortConfig::new(tcp, "tcp://127.0.0.1:0".parse().unwrap());
        self.change(|config| config.ports.push(port)).await;
        self.config.ports.len() - 1
    }

    pub(crate) async fn connect(&self, host: usize, port: usize) -> Result<Controller, Error> {
        let (connector, address): (Arc<dyn Connector>, _) = match port {
            0 | 1 => (Arc::new(self.fabric.clone()), address(port)),
            _ => (Arc::new(nvmeof_tcp::Tcp::default()), self.target.ports()[port].address),
        };
        Controller::connect(connector, address, &subsystem_nqn(), &host_options(host)).await
    }

    pub(crate) async fn host(&self, host: usize, port: usize) -> Host {
        let controller = self.connect(host, port).await.unwrap();
        let raw = controller.open_raw_queue(32, None).await.unwrap();
        let disk = controller.open_queue(32).await.unwrap().namespace(NSID).await.unwrap();
        Host { controller, raw, disk }
    }
}

/// A connected host.
pub(crate) struct Host {
    pub(crate) controller: Controller,
    pub(crate) raw: RawQueue,
    pub(crate) disk: Namespace,
}
