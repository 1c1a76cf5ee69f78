//! What a change says, logs and refuses, and its dry run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nvme_proto::{Lba, Nsid};
use serde_json::json;

use crate::admin::start;
use crate::harness::{HOST, KEY, Scratch};

const NULL: &str = "[[subsystem.namespace]]\nbackend = 'null:1M'\n";
const POOL: &str = "[[pool]]\nname = 'fast'\npath = '.'\n";
const OTHER: &str = "nqn.2026-12.example:other";

fn lines(scratch: &Scratch, command: &str, field: &str) -> Vec<String> {
    serde_json::from_value(scratch.admin_json(command)[field].take()).unwrap_or_default()
}

#[test]
fn a_dry_run_says_what_the_change_then_says_and_logs_and_itself_leaves_no_trace() {
    let (scratch, mut server) = start(POOL);
    scratch.disk("a.img", 1 << 20);
    let disk = format!("namespace 1 of disks ({})", scratch.path("a.img").display());
    let state = || (scratch.read("a.toml"), scratch.files(), scratch.admin_json("subsystem list"));
    for (command, present, past, what) in [
        (
            "namespace add disks a.img --write-cache=false",
            "add",
            "added",
            &*format!("{disk}: write_cache = false"),
        ),
        (
            "namespace add disks a.img --max-iops 50",
            "change",
            "changed",
            &format!("{disk}: max_iops = 50 (was unset)"),
        ),
        (
            "namespace remove disks 1",
            "remove",
            "removed",
            &format!("{disk}: max_iops = 50, write_cache = false"),
        ),
        (
            &format!("host add {HOST} --dhchap-key {KEY}"),
            "add",
            "added",
            &format!("host {HOST}: dhchap_key is set"),
        ),
        ("volume create fast/a --size 1M", "create", "created", "volume fast/a: 1MiB, thin"),
        ("volume resize fast/a --size 2M", "resize", "resized", "volume fast/a to 2MiB"),
        ("volume delete fast/a", "delete", "deleted", "fast/a and its data"),
    ] {
        let before = state();
        assert_eq!(
            scratch.admin(&format!("{command} --dry-run")),
            format!("would {present} {what}\n")
        );
        assert_eq!(state(), before, "{command}");
        let child =
            scratch.command(&format!("{command} --json --state-dir state")).spawn().unwrap();
        let (uid, pid) = (rustix::process::geteuid().as_raw(), child.id());
        let outcome: serde_json::Value =
            serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(outcome["changes"], json!([format!("{past} {what}")]));
        let log = server.log_until(&format!("{past} {what}"));
        assert!(log.contains(&format!("on request of uid {uid} (pid {pid}")), "{log}");
        assert!(!log.contains("would") && !log.contains(&KEY[10..30]), "{log}");
    }

    scratch.write("a.toml", scratch.read("a.toml") + "[[subsystem]]\nnqn = 'by-hand'\n");
    assert_eq!(scratch.admin("reload --dry-run"), "would add subsystem by-hand\n");
    assert_eq!(scratch.admin("reload"), "added subsystem by-hand\n");
    assert!(
        server.log_until("at a reload: added subsystem by-hand").contains("asks for /v1/reload")
    );
}

#[tokio::test]
async fn a_dry_run_fails_as_the_change_would() {
    let (scratch, server) = start(&format!("{NULL}{POOL}"));
    let (_host, other_disk) = (server.open(1).await, "namespace add disks null:1M --block-size 4K");
    assert!(
        scratch.admin_fails(&format!("{other_disk} --dry-run")).contains("become another disk")
    );
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("port add tcp://{}", taken.local_addr().unwrap());
    assert_eq!(scratch.admin_fails(&format!("{port} --dry-run")), scratch.admin_fails(&port));
    scratch.admin("volume create fast/a --size 2M");
    fs::set_permissions(scratch.path("a.toml"), Permissions::from_mode(0o444)).unwrap();
    for command in [
        "namespace add disks missing.img",
        "subsystem add disks --serial much-too-long-for-its-field",
        "subsystem remove disks",
        "subsystem add in-a-read-only-file",
        "volume resize fast/a --size 1M",
        "volume create fast/b --size 1M --subsystem disk",
    ] {
        assert_eq!(
            scratch.admin_fails(&format!("{command} --dry-run")),
            scratch.admin_fails(command)
        );
    }
}

#[test]
fn a_removal_can_be_repeated_but_fails_for_a_name_that_is_misspelt() {
    let (scratch, _server) = start(&format!("{NULL}{POOL}"));
    scratch.admin(&format!("subsystem add tenants --allow-host {HOST} --allow-host {OTHER}"));
    scratch.admin("port add tcp://127.0.0.2:0");
    scratch.admin("volume create fast/data --size 1M");
    scratch.admin("volume list");
    for (verb, right, wrong, cause) in [
        ("host disconnect", HOST, "nqn.2026-12.example:hots", HOST),
        ("host remove --subsystem tenants", OTHER, "nqn.2026-12.example:othre", OTHER),
        ("host remove", HOST, "nqn.2026-12.example:hots", HOST),
        ("subsystem remove", "tenants", "tenant", "did you mean `tenants`?"),
        ("namespace remove disks", "1", "2", "disks has no namespace 2"),
        ("port remove", "tcp://127.0.0.2:0", "tcp://127.0.0.3:0", "there is no port"),
        ("volume delete", "fast/data", "fast/dta", "did you mean `fast/data`?"),
    ] {
        let message = scratch.admin_fails(&format!("{verb} {wrong}"));
        assert!(message.contains(cause), "{message}");
        assert_eq!(scratch.admin_json(&format!("{verb} {wrong} --if-exists"))["changed"], false);
        scratch.admin(&format!("{verb} {right}"));
        assert_eq!(scratch.admin_json(&format!("{verb} {right}"))["changed"], false);
    }
}

#[tokio::test]
async fn a_host_that_has_written_to_a_disk_loses_it_only_if_that_is_meant() {
    let (scratch, server) = start(&[NULL, &NULL.replace("1M", "2M")].concat());
    let (controller, disk) = server.open(1).await;
    disk.write(Lba(0), &[0; 512]).await.unwrap();
    let writer = format!("{HOST} is connected and has written to namespace 1 of disks");
    let hide = format!("namespace add disks null:1M --host {OTHER}");
    for (command, flag) in [("namespace remove disks 1", "--force"), (&hide, "--only")] {
        let message = scratch.admin_fails(command);
        assert!(message.contains(&writer) && message.contains(flag), "{message}");
        let warnings = lines(&scratch, &format!("{command} {flag} --dry-run"), "warnings");
        assert_eq!(
            warnings,
            [format!("the connected host {HOST} would lose namespace 1 of disks")]
        );
    }
    let warnings =
        lines(&scratch, "port add tcp://127.0.0.1:0 --discovery-only --dry-run", "warnings");
    assert_eq!(
        warnings,
        [format!("the connected host {HOST} would lose namespaces 1, 2 of disks")]
    );
    assert_eq!(controller.namespaces().await.unwrap(), [Nsid(1), Nsid(2)]);

    let warnings = lines(&scratch, "namespace remove disks 2", "warnings");
    assert_eq!(warnings, [format!("the connected host {HOST} has lost namespace 2 of disks")]);
    scratch.admin(&format!("host disconnect {HOST}"));
    controller.closed().await;
    scratch.admin("namespace remove disks 1");
}

#[test]
fn lists_gain_names_unless_they_are_to_be_replaced() {
    let (scratch, _server) = start(NULL);
    scratch.admin(&format!("subsystem add disks --allow-host {HOST} --allow-host {OTHER}"));
    scratch.admin("subsystem add more");
    let (disk, port) = ("namespace add disks null:1M", "port add tcp://127.0.0.1:0");
    let message = scratch.admin_fails(&format!("{disk} --host nqn.2026-12.example:hots"));
    assert!(message.contains(&format!("did you mean `{HOST}`?")), "{message}");
    let hosts = "/0/namespaces/0/hosts";
    for (command, noun, place, list) in [
        (format!("{disk} --host {HOST}"), "subsystem", hosts, json!([HOST])),
        (format!("{disk} --host {OTHER}"), "subsystem", hosts, json!([HOST, OTHER])),
        (format!("{disk} --host {OTHER} --only"), "subsystem", hosts, json!([OTHER])),
        (format!("{disk} --all-hosts"), "subsystem", hosts, json!(null)),
        (
            format!("subsystem add disks --allow-host {HOST} --only"),
            "subsystem",
            "/0/hosts",
            json!([HOST]),
        ),
        (format!("{port} --add-subsystem more"), "port", "/0/subsystems", json!(null)),
        (format!("{port} --subsystem disks"), "port", "/0/subsystems", json!(["disks"])),
        (format!("{port} --add-subsystem more"), "port", "/0/subsystems", json!(["disks", "more"])),
    ] {
        scratch.admin(&command);
        assert_eq!(
            scratch.admin_json(&format!("{noun} list")).pointer(place),
            Some(&list),
            "{command}"
        );
    }
}

#[test]
fn a_likely_slip_gets_one_warning() {
    let (scratch, server) = start("serial = 'LAB1'\n");
    scratch.write("vm.img", [&b"QFI\xfb\0\0\0\x03"[..], &[0; 4088]].concat());
    let slips = [
        ("subsystem add lab --serial LAB1", "lab has the same serial number as disks"),
        ("host add gpu-1.lab --subsystem lab", "gpu-1.lab does not start with `nqn.`"),
        ("namespace add lab vm.img", "vm.img looks like a qcow2 image"),
    ];
    for (command, slip) in slips {
        for flags in ["--dry-run", ""] {
            let warnings = lines(&scratch, &format!("{command} {flags}"), "warnings");
            assert!(matches!(&warnings[..], [only] if only.contains(slip)), "{warnings:?}");
        }
    }
    drop(server);
    let log = scratch.serve("--config a.toml").log_until("qcow2");
    assert!(slips.iter().all(|it| log.contains(it.1)), "{log}");
    let checked = scratch.command("check --config a.toml").output().unwrap();
    let warnings = String::from_utf8_lossy(&checked.stderr);
    assert!(
        checked.status.success() && slips.iter().all(|it| warnings.contains(it.1)),
        "{warnings}"
    );
}
