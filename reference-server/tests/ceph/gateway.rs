//! A server that exports images, and hosts that use it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nvme_proto::admin::GetLogPage;
use nvme_proto::log::{AnaLog, AnaState, LogId};
use nvme_proto::nvm::{BlockCommand, BlockCount, NvmCommand, WriteZeroes};
use nvme_proto::{Lba, Status};
use nvmeof_host::{Buffer, ConnectOptions, Controller, Namespace};
use nvmeof_target::{Address, Nqn, Nsid};
use nvmeof_tcp::Tcp;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::lab;

pub(crate) struct Gateway {
    directory: TempDir,
    child: Option<Child>,
    /// The process that has taken over from the child.
    successor: Option<Pid>,
    /// The port is chosen at the first start, and then kept.
    pub(crate) address: Address,
    /// The file, but for its port.
    pub(crate) settings: String,
    pub(crate) subsystem: Nqn,
    pub(crate) program: PathBuf,
}

/// The options of a host that outwaits a cluster on a busy machine.
pub(crate) fn host(number: u32) -> ConnectOptions {
    let mut options = ConnectOptions::new(format!("host-{number}").parse().unwrap());
    (options.keep_alive, options.command_timeout) = (Duration::ZERO, Duration::from_secs(200));
    options
}

/// Two gateways with the same namespaces.
pub(crate) async fn pair(backends: &[&str]) -> [Gateway; 2] {
    let mut gateways = [0, 1].map(|number| Gateway::new(number, backends));
    for gateway in &mut gateways {
        gateway.start().await;
    }
    gateways
}

/// Waits until one gateway owns the image, and says which.
pub(crate) async fn owner(gateways: &[Gateway; 2]) -> usize {
    let states = async || [gateways[0].states().await[0], gateways[1].states().await[0]];
    let mut found = None;
    lab::until(async || {
        found = match states().await {
            [AnaState::OPTIMIZED, AnaState::NON_OPTIMIZED] => Some(0),
            [AnaState::NON_OPTIMIZED, AnaState::OPTIMIZED] => Some(1),
            _ => None,
        };
        found.is_some()
    })
    .await;
    found.unwrap()
}

/// The owner and the standby.
pub(crate) async fn by_role(gateways: &[Gateway; 2]) -> [&Gateway; 2] {
    // The one that started last may be about to take its share. A command makes it do so now.
    gateways[1].disk(99).await.flush().await.unwrap();
    let owner = owner(gateways).await;
    [&gateways[owner], &gateways[1 - owner]]
}

impl Gateway {
    pub(crate) fn new(number: u16, backends: &[&str]) -> Self {
        // Ceph remembers which image each namespace is, so each test has a subsystem of its own.
        let image = backends.iter().find_map(|it| it.rsplit_once('/')).unwrap().1;
        let (nqn, first) = (format!("nqn.2026-12.example:{image}"), 1 + number * 1000);
        let mut settings = format!(
            "[ceph]\ngateway = 'gateway-{number}'\nuser = 'gateway'\n\
             [[subsystem]]\nnqn = '{nqn}'\nallow_any_host = true\ncntlid = [{first}, {}]\n",
            first + 999
        );
        for backend in backends {
            settings += &format!("[[subsystem.namespace]]\nbackend = '{backend}'\n");
        }
        let directory = tempfile::tempdir_in(lab::directory()).unwrap();
        Self {
            directory,
            child: None,
            successor: None,
            address: "tcp://127.0.0.1:0".parse().unwrap(),
            settings,
            subsystem: nqn.parse().unwrap(),
            program: env!("CARGO_BIN_EXE_reference-server").into(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) async fn start(&mut self) {
        self.try_start(|_| ()).await.unwrap();
    }

    /// The error is the last line of its log.
    pub(crate) async fn try_start(&mut self, adjust: impl Fn(&mut Command)) -> Result<(), String> {
        let head = format!("state_dir = 'state'\n[[port]]\nlisten = '{}'\n", self.address);
        fs::write(self.path("server.toml"), head + &self.settings).unwrap();
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut command = Command::new(&self.program);
        adjust(command.arg("serve").arg("--config").arg(self.path("server.toml")));
        let child = self.child.insert(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap());
        let printed = BufReader::new(child.stdout.take().unwrap());
        let ready = tokio::task::spawn_blocking(|| printed.lines().next()).await.unwrap();
        let Some(ready) = ready else {
            assert_eq!(child.wait().unwrap().code(), Some(1), "{}", self.log());
            return Err(self.log().lines().last().unwrap().to_owned());
        };
        let address = ready.unwrap().split([' ', ',']).find_map(|word| word.parse().ok());
        self.address = address.expect("the ready line names the port");
        Ok(())
    }

    /// Runs an admin command, and returns what it prints or its error.
    pub(crate) async fn admin(&self, arguments: &str) -> Result<String, String> {
        let file = self.path("server.toml");
        let line = format!("{} {arguments} --config {}", self.program.display(), file.display());
        let output = lab::run(&line).await;
        let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        if output.status.success() { Ok(out) } else { Err(error) }
    }

    /// Changes the file of a gateway that runs.
    pub(crate) fn edit(&self, from: &str, to: &str) {
        let file = self.path("server.toml");
        fs::write(&file, fs::read_to_string(&file).unwrap().replace(from, to)).unwrap();
    }

    pub(crate) async fn upgrade(&mut self) {
        let outcome = self.admin("upgrade --json").await.unwrap();
        let outcome: serde_json::Value = serde_json::from_str(&outcome).unwrap();
        self.successor = Pid::from_raw(outcome["pid"].as_i64().unwrap().try_into().unwrap());
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// Waits until `text` is in the log.
    pub(crate) async fn logs(&self, text: &str) {
        lab::until(async || self.log().contains(text)).await;
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Ends it with `signal`, and returns its exit code.
    pub(crate) async fn stop(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        let mut child = self.child.take().unwrap();
        tokio::task::spawn_blocking(move || child.wait()).await.unwrap().unwrap().code()
    }

    pub(crate) async fn connect(&self, number: u32) -> Controller {
        let tcp = Arc::new(Tcp::default());
        Controller::connect(tcp, self.address, &self.subsystem, &host(number)).await.unwrap()
    }

    /// The first namespace, as the host of this number sees it.
    pub(crate) async fn disk(&self, number: u32) -> Namespace {
        open(&self.connect(number).await, 1).await
    }

    /// Zeroes the first block without a look at the namespace, as a host that reconnects might.
    pub(crate) async fn zero_a_block(&self, nsid: u32) -> Status {
        let block = BlockCommand::new(Nsid(nsid), Lba(0), BlockCount::new(1).unwrap());
        let entry = NvmCommand::WriteZeroes(WriteZeroes::new(block)).emit();
        let queue = self.connect(98).await.open_queue(32).await.unwrap();
        queue.execute(entry, Buffer::default()).await.unwrap().completion.status()
    }

    /// The state of each ANA group.
    pub(crate) async fn states(&self) -> Vec<AnaState> {
        let request = GetLogPage::new(LogId::ANA, Nsid::BROADCAST, 4096);
        let log = self.connect(99).await.read_log(request).await.unwrap();
        AnaLog::parse(&log).unwrap().groups().map(|group| group.state()).collect()
    }
}

pub(crate) async fn open(controller: &Controller, nsid: u32) -> Namespace {
    controller.open_queue(32).await.unwrap().namespace(Nsid(nsid)).await.unwrap()
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            _ = child.kill();
            _ = child.wait();
        }
        if let Some(successor) = self.successor {
            _ = kill_process(successor, Signal::KILL);
        }
        if std::thread::panicking() {
            println!("The log of {}:\n{}", self.address, self.log());
        }
    }
}
