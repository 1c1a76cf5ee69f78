//! Setting a host up, rotating its keys, and sending it away. Linux itself runs the script in
//! `interop/scenarios/boot.sh`.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use nvmeof_host::{ConnectOptions, Error};
use nvmeof_tcp::Tcp;

use crate::admin::start;
use crate::harness::{HOST, KEY, OPEN_SUBSYSTEM, PORT, Scratch, Server};

const TLS_KEY: &str = "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:";

fn with_key(key: &str) -> ConnectOptions {
    let mut options = ConnectOptions::new(HOST.parse().expect("an NQN"));
    options.dhchap_key = Some(key.parse().expect("a key"));
    options
}

fn with_key_file(more: &str) -> (Scratch, Server) {
    let scratch = Scratch::new();
    scratch.write("host.key", KEY);
    let host = format!("[[host]]\nnqn = '{HOST}'\ndhchap_key_file = 'host.key'\n{more}");
    scratch.write("a.toml", format!("state_dir = 'state'\n{PORT}{OPEN_SUBSYSTEM}{host}"));
    let server = scratch.serve("--config a.toml");
    (scratch, server)
}

fn mode(scratch: &Scratch, name: &str) -> u32 {
    fs::metadata(scratch.path(name)).expect("it is there").permissions().mode() & 0o777
}

#[test]
fn the_script_has_only_keys_that_are_in_force_and_goes_to_no_open_file() {
    let (scratch, server) = with_key_file("");
    let config = format!("host config {HOST} --config a.toml");
    let output = File::create(scratch.path("setup.sh")).unwrap();
    output.set_permissions(fs::Permissions::from_mode(0o644)).unwrap();
    assert!(scratch.command(&config).stdout(output).output().unwrap().status.success());
    assert_eq!(mode(&scratch, "setup.sh"), 0o600);
    let (script, port) = (scratch.read("setup.sh"), server.address.socket().port());
    assert!(
        script.contains(&format!("\nsubsystem disks\npath tcp 127.0.0.1 {port}\n")),
        "{script}"
    );
    assert!(script.contains(&format!("\ndhchap_secret={KEY}\n")));
    assert!(!scratch.admin("host config another").contains("DHHC"));

    scratch.admin(&format!("host rotate {HOST}"));
    scratch.write("host.key.2", KEY);
    assert!(scratch.fail(&config).contains("not those in force"));
}

#[test]
fn names_stay_text_in_the_script() {
    let name = r#"it's @HOST@ "$(touch owned)" `touch owned`"#;
    let (scratch, _server) = start(&format!("[[subsystem]]\nnqn = '''{name}'''\nhosts = ['h']\n"));
    let script = scratch.admin("host config h");
    let line = script.lines().rfind(|line| line.starts_with("subsystem '")).unwrap();
    let echo = format!("subsystem() {{ printf %s \"$1\"; }}\n{line}");
    let printed = Command::new("sh").args(["-c", &echo]).current_dir(scratch.path("")).output();
    assert_eq!(String::from_utf8(printed.unwrap().stdout).unwrap(), name);

    assert!(scratch.admin_fails("host config h --option a;b").contains("is not an option"));
    assert!(scratch.admin_fails("host config h --name ../x").contains("cannot name a service"));
    scratch.admin("subsystem add a,tls --allow-host h");
    assert!(scratch.admin_fails("host config h").contains("has a comma"));
}

#[tokio::test]
async fn a_rotation_ends_only_when_the_host_has_shown_its_new_key() {
    let (scratch, server) = with_key_file(&format!("tls_key = '{TLS_KEY}'\n"));
    let (rotate, finish) = (format!("host rotate {HOST}"), format!("host rotate {HOST} --finish"));
    scratch.admin(&format!("{rotate} --dry-run"));
    assert_eq!(scratch.files(), ["a.toml", "host.key", "state"]);
    scratch.admin(&rotate);
    assert!(scratch.admin_fails(&rotate).contains("still has old keys"));
    assert!(scratch.admin_fails(&finish).contains("is not connected"));
    let (new, file) = (scratch.read("host.key.2"), scratch.read("a.toml"));
    assert!(new.trim() != KEY && !file.contains("DHHC") && mode(&scratch, "host.key.2") & 7 == 0);
    assert!(file.contains(&format!("old_tls_key = \"{TLS_KEY}\"")), "{file}");

    let old = server.connect_with(with_key(KEY)).await.unwrap();
    let _new = server.connect_with(with_key(&new)).await.unwrap();
    let status = scratch.admin("status --interval 0");
    assert!(status.contains(&format!("Hosts that still use an old key: {HOST}\n")), "{status}");
    assert!(scratch.admin_fails(&finish).contains("old key on 1 of 2 paths"));
    old.shutdown().await.unwrap();
    while scratch.admin("status --interval 0").contains("old key") {
        tokio::task::yield_now().await;
    }
    scratch.admin(&finish);
    assert!(server.connect_with(with_key(KEY)).await.is_err());
    assert!(!scratch.read("a.toml").contains("old_") && !scratch.read("a.toml").contains(TLS_KEY));

    scratch.admin(&rotate);
    assert!(scratch.path("host.key.3").exists());
    let warnings = scratch.admin_json(&format!("{finish} --force"))["warnings"].to_string();
    assert!(warnings.contains("a key that has been replaced"), "{warnings}");
}

#[tokio::test]
async fn only_a_subsystem_that_was_removed_on_request_sends_its_hosts_away_for_good() {
    async fn is_for_good(server: &mut Server) -> bool {
        server.nqn = "disks".parse().unwrap();
        match server.connect_as(HOST).await {
            Err(Error::Refused(refusal)) => refusal.status().do_not_retry(),
            other => panic!("{other:?}"),
        }
    }
    let (scratch, mut server) = start("[[subsystem]]\nnqn = 'other'\n");
    let whole = scratch.read("a.toml");
    let leave_out = || {
        scratch.write("a.toml", whole.replace("'disks'", "'renamed'"));
        scratch.admin("reload");
    };
    scratch.admin("subsystem remove disks --force");
    assert!(is_for_good(&mut server).await);
    drop(server);
    server = scratch.serve("--config a.toml");
    assert!(is_for_good(&mut server).await);

    scratch.write("a.toml", &whole);
    scratch.admin("reload");
    server.connect_as(HOST).await.unwrap();
    leave_out();
    assert!(!is_for_good(&mut server).await);
    drop(server);
    assert!(!is_for_good(&mut scratch.serve("--config a.toml")).await);
}

#[tokio::test]
async fn hosts_are_told_the_advertised_address() {
    let (scratch, server) = start("");
    let add = |url: &str| format!("port add tcp://127.0.0.1:0 --advertise {url}");
    assert!(scratch.admin_fails(&add("rdma://192.0.2.9")).contains("another transport"));
    assert!(scratch.admin_fails(&add("tcp://0.0.0.0")).contains("no host can connect"));
    scratch.admin("port add tcp://127.0.0.2:0");
    scratch.admin(&add("tcp://192.0.2.9:30420"));
    let options = ConnectOptions::new(HOST.parse().unwrap());
    let log = nvmeof_host::discover(Arc::new(Tcp::default()), server.address, &options).await;
    let told = Vec::from_iter(log.unwrap().entries.iter().filter_map(|it| it.socket_address()));
    assert_eq!(told, ["192.0.2.9:30420".parse().unwrap(); 2]);
    assert!(
        scratch.admin("host config h").contains("\nsubsystem disks\npath tcp 192.0.2.9 30420\n\n")
    );
}

#[test]
fn a_link_local_port_waits_for_its_interface_by_name() {
    let (scratch, _server) = start("");
    let url = "tcp://[fe80::1%later0]:4420";
    assert!(scratch.admin_fails("port add tcp://[fe80::1]").contains("name its interface"));
    scratch.admin(&format!("port add {url}"));
    assert!(scratch.read("a.toml").contains(url));
    let port = &scratch.admin_json("status --interval 0")["ports"][1];
    assert!(port["address"] == url && port["down"].is_string(), "{port}");
    scratch.admin(&format!("port remove {url}"));
    assert!(!scratch.read("a.toml").contains("fe80"));
}
