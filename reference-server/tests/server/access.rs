//! No slip lets a host in without its key, or shows the key to others.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use nvmeof_host::ConnectOptions;
use rustix::process::Signal;
use serde_json::json;

use crate::admin::start;
use crate::harness::{HOST, KEY, OPEN_SUBSYSTEM, PORT, Scratch, Server};

fn keyed_host() -> String {
    format!("[[host]]\nnqn = '{HOST}'\ndhchap_key = '{KEY}'\ndhchap_group = 'null'\n")
}

fn with_key() -> ConnectOptions {
    let mut options = ConnectOptions::new(HOST.parse().expect("an NQN"));
    options.dhchap_key = Some(KEY.parse().expect("a key"));
    options
}

async fn name_gets_in(server: &Server) -> bool {
    server.connect_as(HOST).await.is_ok()
}

#[tokio::test]
async fn a_file_that_is_cut_short_opens_no_name_at_a_reload_or_a_restart() {
    let (scratch, mut server) = start(&keyed_host());
    let whole = scratch.read("a.toml");
    for cut in ["dhchap_key", "[[host]]"] {
        scratch.write("a.toml", &whole[..whole.find(cut).unwrap()]);
        assert!(scratch.admin_json("reload")["warnings"].to_string().contains("is locked out"));
        assert!(!name_gets_in(&server).await, "cut at {cut}");
        server.connect_as("another").await.unwrap();

        scratch.write("a.toml", &whole);
        scratch.admin("reload");
        server.connect_with(with_key()).await.unwrap();

        drop(server);
        scratch.write("a.toml", &whole[..whole.find(cut).unwrap()]);
        server = scratch.serve("--config a.toml");
        assert!(!name_gets_in(&server).await, "cut at {cut}, and restarted");
        scratch.write("a.toml", &whole);
        scratch.admin("reload");
    }
}

#[tokio::test]
async fn a_host_that_is_removed_stays_out_until_its_name_is_opened() {
    let (scratch, server) = start(&keyed_host());
    let controller = server.connect_with(with_key()).await.unwrap();
    scratch.admin(&format!("host remove {HOST}"));
    controller.closed().await;
    assert!(!name_gets_in(&server).await && server.connect_with(with_key()).await.is_err());
    let listed = json!([{ "nqn": HOST, "subsystems": [], "keys": [], "locked": true }]);
    assert_eq!(scratch.admin_json("host list"), listed);

    let outcome = scratch.admin_json(&format!("subsystem add disks --allow-host {HOST}"));
    assert!(outcome["warnings"].to_string().contains("--allow-without-key"));
    assert!(!name_gets_in(&server).await);
    scratch.admin(&format!("host add {HOST} --allow-without-key"));
    assert!(name_gets_in(&server).await);
}

#[tokio::test]
async fn keys_go_only_on_purpose_and_leave_nothing_for_the_next_key_to_inherit() {
    let (scratch, server) = start(&format!("{}dhchap_discovery = false\n", keyed_host()));
    let controller = server.connect_with(with_key()).await.unwrap();
    let remove = format!("host remove {HOST} --keys");
    assert!(scratch.admin_fails(&remove).contains("--allow-without-key"));
    assert!(!name_gets_in(&server).await);
    scratch.admin(&format!("{remove} --allow-without-key"));
    assert!(name_gets_in(&server).await);
    controller.namespaces().await.unwrap();

    scratch.admin(&format!("host add {HOST} --dhchap-key {KEY}"));
    let file = scratch.read("a.toml");
    assert!(!file.contains("dhchap_discovery") && !file.contains("allow_without_key"), "{file}");
}

#[tokio::test]
async fn flags_serve_as_they_say_and_make_the_server_forget_no_key() {
    let (scratch, server) = start(&keyed_host());
    drop(server);
    assert!(name_gets_in(&scratch.serve("--listen tcp://127.0.0.1:0 --state-dir state")).await);
    scratch.write("a.toml", format!("state_dir = 'state'\n{PORT}{OPEN_SUBSYSTEM}"));
    assert!(!name_gets_in(&scratch.serve("--config a.toml")).await);
}

#[tokio::test]
async fn a_loopback_port_is_no_way_around_tls_unless_it_lists_the_subsystem() {
    let (scratch, server) = start("[[subsystem]]\nnqn = 'public'\n");
    assert!(name_gets_in(&server).await);
    scratch.admin("port add tcp://127.0.0.2:0 --tls required --subsystem disks");
    assert!(!name_gets_in(&server).await);
    assert_eq!(scratch.admin_json("port list")[0]["subsystems"], json!(["public"]));
    scratch.admin("port add tcp://127.0.0.1:0 --subsystem disks");
    assert!(name_gets_in(&server).await);
}

#[test]
fn a_server_that_may_have_keys_dumps_no_core() {
    let scratch = Scratch::new();
    scratch.write("a.toml", format!("state_dir = 'state'\n{PORT}{OPEN_SUBSYSTEM}"));
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -c "$(ulimit -Hc)" && exec "$0" serve --config a.toml"#]);
    command.arg(env!("CARGO_BIN_EXE_reference-server")).current_dir(scratch.path(""));
    let server = Server::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    server.signal(Signal::ABORT);
    let status = server.wait();
    assert_eq!((status.signal(), status.core_dumped()), (Some(Signal::ABORT.as_raw()), false));
}

#[test]
fn a_start_clears_away_the_copies_that_a_killed_edit_left() {
    let (scratch, server) = start(&keyed_host());
    drop(server);
    fs::copy(scratch.path("a.toml"), scratch.path(".edit-x7GhQ2")).unwrap();
    let _server = scratch.serve("--config a.toml");
    assert_eq!(scratch.files(), ["a.toml", "state"]);
}
