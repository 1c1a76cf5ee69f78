//! The settings of discovery, and two servers of which one is a central controller.

use std::sync::Arc;
use std::time::Duration;

use nvmeof_discovery::{EntryFlags, SubsystemType};
use nvmeof_host::{ConnectOptions, Controller};
use nvmeof_target::Nqn;
use nvmeof_tcp::Tcp;
use tokio::time::timeout;

use crate::harness::{HOST, OPEN_SUBSYSTEM, PORT, Scratch};

const KEYS: &str = "dhchap_key = 'DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:'
tls_key = 'NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:'\n";

/// The subsystems in the log, with `!` after those whose server has gone.
async fn listed(host: &Controller) -> String {
    let entries = host.discovery_log().await.expect("a log").entries;
    let disks = entries.iter().filter(|it| it.subsystem_type == SubsystemType::NVM);
    let mark = |flags: EntryFlags| if flags.is_empty() { "" } else { "!" };
    disks.map(|it| format!("{}{}", it.nqn, mark(it.flags))).collect::<Vec<_>>().join(" ")
}

async fn becomes(host: &Controller, expected: &str) {
    loop {
        let found = listed(host).await;
        if found == expected {
            return;
        }
        let notice = timeout(Duration::from_secs(60), host.next_event()).await;
        assert!(matches!(notice, Ok(Ok(_))), "the log stays {found:?}, and not {expected:?}");
    }
}

#[tokio::test]
async fn a_server_registers_with_its_keys_and_reloads_on_either_side_lose_nothing() {
    let scratch = Scratch::new();
    let write_central = |subsystems: &str| {
        let settings = format!(
            "state_dir = 'central'\n{PORT}tls = 'optional'\n[[host]]\nnqn = 'storage'\n{KEYS}\
             [[central.target]]\nnqn = 'storage'\nauthenticated = true\n\
             [[central.zone]]\nhosts = ['{HOST}']\nsubsystems = [{subsystems}]\n{OPEN_SUBSYSTEM}"
        );
        scratch.write("central.toml", settings.replace("'disks'", "'own'"));
    };
    write_central("'a'");
    let mut central = scratch.serve("--config central.toml");
    let options = ConnectOptions::new(HOST.parse().expect("an NQN"));
    let (tcp, name) = (Arc::new(Tcp::default()), Nqn::discovery());
    let host = Controller::connect(tcp, central.address, &name, &options).await.expect("discovery");

    let link = format!("[[discovery.register]]\naddress = '{}'\n{KEYS}", central.address);
    let write_storage = |link: &str, names: [&str; 2]| {
        let subsystems = names.map(|name| OPEN_SUBSYSTEM.replace("disks", name)).concat();
        let start = "state_dir = 'storage'\n[discovery]\nnqn = 'storage'\n";
        scratch.write("storage.toml", [start, link, PORT, &subsystems].concat());
    };
    write_storage(&link, ["a", "b"]);
    let mut storage = scratch.serve("--config storage.toml");
    becomes(&host, "own a").await;

    write_central("'*'");
    assert!(central.reload().contains("configuration applied"));
    assert_eq!(listed(&host).await, "own a b");
    for (link, expected) in [(&*link, "own a c"), ("", "own"), (&*link, "own a c")] {
        write_storage(link, ["a", "c"]);
        assert!(storage.reload().contains("configuration applied"));
        becomes(&host, expected).await;
    }
    assert!(storage.terminate().success());
    becomes(&host, "own a! c!").await;
}

#[test]
fn bad_settings_are_refused_with_their_line() {
    let scratch = Scratch::new();
    for (settings, line, cause) in [
        ("[[referral]]\naddress = 'tcp://name'", 4, "needs an IP address"),
        ("[[referral]]\naddress = 'tcp://127.0.0.1'\nports = ['tcp://[::1]']", 5, "no port"),
        ("[discovery]\nmdns = ['eth 0']", 4, "network interface"),
        ("[discovery]\nregister = ['127.0.0.1']", 4, "not a tcp or rdma address"),
        ("[central]\npull = ['tcp://127.0.0.1', 'tcp://127.0.0.1:8009']", 4, "listed twice"),
        ("[[central.pull]]\naddress = 'tcp://127.0.0.1'\ntls_key = 'x'", 5, "tls_key"),
        ("[[central.pull]]\naddress = 'tcp://127.0.0.1'\nsubsystem = []", 5, "subsystems"),
        ("[[central.target]]\nauthenticated = true", 3, "needs its `nqn`"),
        ("[[central.target]]\nfrom = ['127.0.0.0/33']", 4, "not an IP address or a network"),
        ("[[central.zone]]\nsubsystems = ['a*b']", 4, "not at its end"),
        ("[[central.zone]]\nsubsystems = []\nhosts = ['a']\nallow_any_host = true", 6, "both"),
    ] {
        scratch.write("bad.toml", [PORT, settings].concat());
        let message = scratch.refusal("--config bad.toml");
        let has_line =
            [format!(":{line}"), format!("line {line}")].iter().any(|it| message.contains(it));
        assert!(has_line && message.contains(cause), "{settings}: {message}");
    }
}

#[test]
fn check_tells_of_a_target_that_has_only_its_name() {
    let scratch = Scratch::new();
    let keys = format!("[[host]]\nnqn = 'storage-1'\n{KEYS}");
    for (more, is_told) in [("", true), ("from = ['192.0.2.0/28']", false), (&keys, false)] {
        scratch.write("a.toml", format!("{PORT}[[central.target]]\nnqn = 'storage-*'\n{more}"));
        let output = scratch.command("check a.toml").output().expect("the server was built");
        let warnings = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{warnings}");
        assert_eq!(warnings.contains("cannot register on its name alone"), is_told, "{warnings}");
    }
}
