//! `nvmeof discover` against targets on loopback. `interop/mdns/run` tests `--mdns`.
#![allow(clippy::unwrap_used)]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nvmeof_target::discovery::Referral;
use nvmeof_target::{Config, Hosts, Options, PortConfig, SubsystemConfig, Target, Workers};
use nvmeof_tcp::Tcp;
use nvmeof_transport::Address;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

struct Server {
    address: Address,
    port: PortConfig,
    target: Target,
    runtime: Runtime,
}

impl Server {
    fn start() -> Self {
        let port = PortConfig::new(Arc::new(Tcp::default()), "tcp://127.0.0.1:0".parse().unwrap());
        let mut options = Options::default();
        options.workers = Workers::Threads(1);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let config = Config::default().with_port(port.clone());
        let target = runtime.block_on(Target::start(options, config)).unwrap();
        Self { address: target.ports()[0].address, port, target, runtime }
    }

    fn offer(&self, subsystems: &[&str], referrals: &[Address]) {
        let mut config = Config::default().with_port(self.port.clone());
        for nqn in subsystems {
            config = config.with_subsystem(SubsystemConfig::new(nqn.parse().unwrap(), Hosts::Any));
        }
        config.discovery.referrals = referrals.iter().copied().map(Referral::new).collect();
        self.runtime.block_on(self.target.apply(config)).unwrap();
    }

    fn text(&self, flags: &str) -> String {
        let output = discover(&format!("{} {flags}", self.address)).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, flags: &str) -> Value {
        serde_json::from_str(&self.text(&format!("--json {flags}"))).unwrap()
    }
}

fn discover(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nvmeof"));
    command.arg("discover").args(line.split_whitespace());
    command
}

fn subsystems(found: &Value) -> Vec<&str> {
    let entries = found["entries"].as_array().unwrap().iter().filter(|it| it["type"] == "nvm");
    entries.map(|entry| entry["nqn"].as_str().unwrap()).collect()
}

#[test]
fn referrals_are_followed_through_a_loop_and_past_a_dead_end() {
    let (first, second) = (Server::start(), Server::start());
    let closing = TcpListener::bind("127.0.0.1:0").unwrap();
    let dead: Address = format!("tcp://{}", closing.local_addr().unwrap()).parse().unwrap();
    std::thread::spawn(move || closing.incoming().for_each(drop));
    first.offer(&["one"], &[dead, second.address]);
    second.offer(&["two"], &[first.address]);

    let found = first.json("");
    assert_eq!(subsystems(&found), ["one", "two"]);
    let controllers = found["controllers"].as_array().unwrap().iter();
    let urls: Vec<_> = controllers.map(|it| it["url"].as_str().unwrap()).collect();
    assert_eq!(urls, [first.address, dead, second.address].map(|it| it.to_string()));
    assert_eq!(found["controllers"][2]["referred_by"], urls[0]);
    assert_eq!(found["problems"].as_array().unwrap().len(), 1);
    assert_eq!(found["problems"][0]["subject"], urls[1]);

    let text = first.text("");
    assert!(text.contains(&format!("Discovery log at {}", second.address)), "{text}");
    assert!(text.contains(&format!("problem with {dead}: ")), "{text}");
    assert_eq!(subsystems(&first.json("--no-follow")), ["one"]);
}

#[test]
fn what_a_controller_does_not_offer_is_said() {
    let server = Server::start();
    server.offer(&["one"], &[]);
    assert_eq!(server.json("--port-local")["problems"], json!([]));
    let text = server.text("--all --hosts");
    assert!(text.contains("does not offer --all") && text.contains("not list hosts"), "{text}");
}

/// Each is refused before anything is sent.
#[test]
fn a_url_and_mdns_exclude_each_other() {
    let server = Server::start();
    let url = server.address;
    for (line, cause) in [
        (String::new(), "<URL>"),
        (format!("--mdns --host-iface no-such-link {url}"), "cannot be used with"),
        (format!("--wait 1s {url}"), "cannot be used with"),
        ("--mdns --host-iface no-such-link".to_owned(), "no network interface \"no-such-link\""),
    ] {
        let output = discover(&line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{line}: {message}");
    }
}

struct Watch {
    child: Child,
    lines: mpsc::Receiver<String>,
}

impl Watch {
    fn start(line: &str) -> Self {
        let mut child = discover(line).arg("--watch").stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            BufReader::new(output).lines().try_for_each(|line| sender.send(line.unwrap()))
        });
        Self { child, lines }
    }

    /// The next line about an NVM subsystem. It gives up before polling could find the change.
    fn next(&self) -> String {
        let lines = std::iter::repeat_with(|| self.lines.recv_timeout(Duration::from_secs(25)));
        let is_wanted = |line: &String| line.contains(" nvm ") || line.contains("\"nvm\"");
        lines.map(Result::unwrap).find(is_wanted).unwrap()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
fn watch_prints_changes_behind_referrals_too() {
    let (first, second) = (Server::start(), Server::start());
    first.offer(&["one"], &[]);
    second.offer(&["two"], &[]);
    let text = Watch::start(&first.address.to_string());
    let json = Watch::start(&format!("--json {}", first.address));
    let expect = |event: &str, nqn: &str, shown: &str, at: &Server| {
        let sign = if event == "added" { '+' } else { '-' };
        assert_eq!(text.next(), format!("{sign} nvm {shown} at {}", at.address));
        let line = json.next();
        let parsed: Value = serde_json::from_str(&line).unwrap();
        assert!(
            line.is_ascii() && parsed["event"] == event && parsed["entry"]["nqn"] == nqn,
            "{line}"
        );
    };

    expect("added", "one", "one", &first);
    first.offer(&["one"], &[second.address]);
    expect("added", "two", "two", &second);
    second.offer(&["\u{202e}three"], &[]);
    expect("removed", "two", "two", &second);
    expect("added", "\u{202e}three", "\\u{202e}three", &second);
    first.offer(&["one"], &[]);
    expect("removed", "\u{202e}three", "\\u{202e}three", &second);
}

#[test]
fn an_odd_entry_is_named_and_the_others_are_listed() {
    let server = Server::start();
    server.offer(&["one", "spoilt", "two"], &[]);
    let (relay, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.address.socket());
    let url = format!("tcp://{}", relay.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut host, mut target) = (relay.accept()?.0, TcpStream::connect(target)?);
        let (mut from, mut to) = (host.try_clone()?, target.try_clone()?);
        std::thread::spawn(move || io::copy(&mut from, &mut to));
        let mut header = [0; 8];
        while target.read_exact(&mut header).is_ok() {
            let mut rest = vec![0; u32::from_le_bytes(*header.last_chunk().unwrap()) as usize - 8];
            target.read_exact(&mut rest)?;
            if let Some(at) = rest.windows(6).position(|it| it == b"spoilt") {
                rest[at + 2] = 0x1b;
            }
            host.write_all(&[&header, &rest[..]].concat())?;
        }
        io::Result::Ok(())
    });
    let output = discover(&format!("{url} --json")).output().unwrap();
    let found: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(subsystems(&found), ["one", "two"]);
    let message = found["problems"][0]["message"].as_str().unwrap();
    assert!(message.starts_with(r#"entry 2, for "sp?ilt" at "127.0.0.1", is left"#), "{message}");
}
