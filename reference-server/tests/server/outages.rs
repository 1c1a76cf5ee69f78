//! A disk that is missing, busy, replaced or pulled is down by itself, and comes back by itself.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use nvme_proto::Lba;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{HOST, OPEN_SUBSYSTEM, PORT, Scratch, until};
use crate::metrics::{free_address, scrape};
use crate::mounts::LoopDevice;

const GUARDED: &str = "[[subsystem]]\nnqn = 'guarded'\nhosts = ['revoked']\n";

impl Scratch {
    /// Writes `a.toml`, in which the subsystem `disks` has these backends and no ids.
    pub(crate) fn export(&self, top: &str, backends: &[&str]) {
        let tables =
            backends.iter().map(|it| format!("[[subsystem.namespace]]\nbackend = '{it}'\n"));
        let tables = String::from_iter(tables);
        self.write(
            "a.toml",
            format!("state_dir = 'state'\n{top}{PORT}{OPEN_SUBSYSTEM}{tables}{GUARDED}"),
        );
    }

    /// The status of the namespace whose backend ends in `name`.
    pub(crate) fn namespace(&self, name: &str) -> Value {
        let status = self.admin_json("status --interval 0");
        let subsystems = status["subsystems"].as_array().into_iter().flatten();
        let mut all = subsystems.filter_map(|it| it["namespaces"].as_array()).flatten();
        let found = all.find(|it| it["backend"].as_str().is_some_and(|it| it.ends_with(name)));
        found.cloned().unwrap_or_default()
    }

    pub(crate) fn wait_for(&self, name: &str, state: &str) {
        until(&format!("{name} is {state}"), || self.namespace(name)["state"] == state);
    }

    /// Puts a new disk file in place in one step.
    fn plug(&self, name: &str) {
        self.disk("new.img", 1 << 20);
        fs::rename(self.path("new.img"), self.path(name)).expect("the directory is writable");
    }
}

#[tokio::test]
async fn missing_and_busy_disks_are_named_everywhere_and_come_up_by_themselves() {
    let (scratch, metrics) = (Scratch::new(), free_address("127.0.94.6"));
    scratch.plug("busy.img");
    scratch.plug("good.img");
    let holder = File::open(scratch.path("busy.img")).unwrap();
    holder.lock().unwrap();
    scratch.export(&format!("metrics = '{metrics}'\n"), &["late.img", "busy.img", "good.img"]);
    assert!(scratch.fail("check a.toml").contains("late.img: No such file"));
    let mut server = scratch.serve("--config a.toml");
    let (_host, good) = server.open(3).await;
    good.write(Lba(0), &[7; 512]).await.unwrap();

    let log = server.log_until("it is in use");
    let (table, page) = (scratch.admin("status --interval 0"), scrape(metrics));
    for (nsid, name, cause) in [(1, "late.img", "missing"), (2, "busy.img", "in_use")] {
        let path = scratch.path(name).display().to_string();
        assert_eq!(scratch.namespace(name)["state"], cause);
        assert!(log.contains(&format!("namespace {nsid} of disks ({path}) is down")), "{log}");
        assert!(table.contains(&format!("Namespace {nsid} ({path}) is down, {cause}")), "{table}");
        let labels = format!(r#"subsystem="disks",nsid="{nsid}",backend="{path}",cause="{cause}""#);
        assert!(page.contains(&format!("nvmeof_namespace_down{{{labels}}} 1")), "{page}");
    }

    let mut file = File::options().append(true).open(scratch.path("a.toml")).unwrap();
    file.write_all(b"[[subsystem]]\nnqn = 'by-hand'\n").unwrap();
    scratch.plug("late.img");
    drop(holder);
    for (nsid, name) in [(1, "late.img"), (2, "busy.img")] {
        scratch.wait_for(name, "up");
        server.open(nsid).await.1.write(Lba(0), &[7; 512]).await.unwrap();
    }
    assert!(!scratch.admin("subsystem list").contains("by-hand"));
    server.signal(Signal::TERM);
    let log = server.log_until("stopping");
    assert!(!log.contains("is down") && !log.contains("configuration"), "{log}");
}

#[test]
fn a_missing_path_is_a_warning_in_a_reload_and_a_wrong_one_is_an_error() {
    let scratch = Scratch::new();
    scratch.export("", &["."]);
    assert!(scratch.refusal("--config a.toml").contains("line 8: cannot open"));
    scratch.export("", &[]);
    let _server = scratch.serve("--config a.toml");
    scratch.export("", &["."]);
    assert!(scratch.admin_fails("reload").contains("it is a directory"));
    scratch.export("", &["late.img"]);
    let warnings = scratch.admin_json("reload")["warnings"].to_string();
    assert!(warnings.contains("late.img: No such file"), "{warnings}");
}

#[tokio::test]
async fn a_disk_that_was_down_under_a_new_name_gets_its_old_id_back() {
    let scratch = Scratch::new();
    scratch.plug("a.img");
    scratch.export("", &["a.img"]);
    let server = scratch.serve("--config a.toml");
    let _absent = server.open(1).await;
    drop(server);

    scratch.export("", &["renamed.img"]);
    let _server = scratch.serve("--config a.toml");
    assert_eq!(scratch.namespace("renamed.img")["nsid"], 2);
    scratch.admin("subsystem add other");
    assert!(!scratch.read("a.toml").contains("nsid"));
    fs::rename(scratch.path("a.img"), scratch.path("renamed.img")).unwrap();
    scratch.wait_for("renamed.img", "up");
    assert_eq!(scratch.namespace("renamed.img")["nsid"], 1);
}

#[test]
fn lost_disks_block_no_change_and_can_be_removed() {
    let scratch = Scratch::new();
    let names = ["a.img", "b.img"];
    names.iter().for_each(|name| scratch.plug(name));
    scratch.export("", &["a.img", "b.img", "never.img"]);
    let server = scratch.serve("--config a.toml");
    names.iter().for_each(|name| fs::remove_file(scratch.path(name)).unwrap());
    scratch.admin("reload");
    assert!(scratch.admin("host remove revoked").contains("hosts loses \"revoked\""));
    assert_eq!(scratch.namespace("a.img")["state"], "failed");
    for nsid in [3, 1, 2] {
        assert!(
            scratch
                .admin(&format!("namespace remove disks {nsid}"))
                .starts_with("removed namespace")
        );
    }
    assert_eq!(server.terminate().code(), Some(0));
}

#[test]
fn a_late_disk_that_is_refused_stays_down_alone() {
    let scratch = Scratch::new();
    scratch.plug("a.img");
    scratch.export("", &["a.img", "alias.img", "late.img"]);
    let _server = scratch.serve("--config a.toml");
    symlink("a.img", scratch.path("alias.img")).unwrap();
    scratch.plug("late.img");
    scratch.wait_for("late.img", "up");
    scratch.wait_for("alias.img", "failed");
    assert_eq!(scratch.namespace("/a.img")["state"], "up");
    assert!(scratch.admin("host remove revoked").contains("hosts loses \"revoked\""));
}

#[tokio::test]
async fn a_path_that_leads_elsewhere_is_followed_only_by_a_reload_without_hosts() {
    let scratch = Scratch::new();
    scratch.plug("a.img");
    scratch.export("", &["a.img"]);
    let server = scratch.serve("--config a.toml");
    let (host, disk) = server.open(1).await;
    disk.write(Lba(0), &[7; 512]).await.unwrap();
    let uuid = scratch.namespace("a.img")["uuid"].take();
    fs::rename(scratch.path("a.img"), scratch.path("moved.img")).unwrap();
    scratch.admin("reload");
    scratch.plug("a.img");
    let warnings = scratch.admin_json("reload")["warnings"].to_string();
    assert!(warnings.contains("a.img now leads to other storage"), "{warnings}");
    assert_eq!(disk.read(Lba(0), 1).await.unwrap()[..], [7; 512]);

    scratch.admin(&format!("host disconnect {HOST}"));
    drop((host, disk));
    until("it has left", || !scratch.admin("status --interval 0").contains("CNTLID"));
    scratch.admin("host remove revoked");
    assert_eq!(scratch.namespace("a.img")["uuid"], uuid);
    scratch.admin("reload");
    assert_ne!(scratch.namespace("a.img")["uuid"], uuid);
}

#[tokio::test]
async fn a_truncated_file_is_not_opened_again_when_another_disk_comes_up() {
    let scratch = Scratch::new();
    scratch.plug("a.img");
    scratch.export("", &["a.img", "late.img"]);
    let server = scratch.serve("--config a.toml");
    let (_host, disk) = server.open(1).await;
    scratch.disk("a.img", 1 << 16);
    disk.read(Lba(1024), 1).await.unwrap_err();
    scratch.disk("a.img", 1 << 20);
    scratch.plug("late.img");
    scratch.wait_for("late.img", "up");
    scratch.admin("reload");
    assert_eq!(scratch.namespace("a.img")["state"], "failed");
    disk.read(Lba(1024), 1).await.unwrap_err();
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_idle_device_that_is_pulled_is_let_go_and_comes_back() {
    let scratch = Scratch::new();
    scratch.plug("a.img");
    let Some(device) = LoopDevice::on(&scratch.path("a.img")) else { return };
    scratch.export("", &[&device.path]);
    let server = scratch.serve("--config a.toml");
    let (_host, disk) = server.open(1).await;
    scratch.disk("a.img", 0);
    device.measure();
    scratch.wait_for(&device.path, "missing");
    until("the device is closed", || !server.has_open(&device.path));

    scratch.disk("a.img", 1 << 20);
    device.measure();
    scratch.wait_for(&device.path, "up");
    disk.write(Lba(0), &[7; 512]).await.unwrap();
}
