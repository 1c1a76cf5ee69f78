//! The cluster that `interop/ceph/lab` has started.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub(crate) fn directory() -> PathBuf {
    let file = env::var_os("CEPH_CONF").expect("run these tests with interop/ceph/run");
    let directory = Path::new(&file).parent().unwrap().to_owned();
    // These tests kill OSDs, so they must never find a cluster that somebody needs.
    assert!(directory.join("setup.log").exists(), "CEPH_CONF is not that of a lab");
    directory
}

fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(directory());
    command
}

/// A tool that runs until this is dropped.
pub(crate) struct Running(Child);

pub(crate) fn start(line: &str) -> Running {
    Running(command(line).stdout(Stdio::null()).spawn().unwrap())
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Runs one of Ceph's tools off the runtime's thread, so that hosts keep their connections alive.
pub(crate) async fn run(line: &str) -> Output {
    let mut command = command(line);
    tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap()
}

/// The output of a tool that has to succeed.
pub(crate) async fn tool(line: &str) -> Vec<u8> {
    let output = run(line).await;
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

pub(crate) async fn json(line: &str) -> Value {
    serde_json::from_slice(&tool(&format!("{line} --format json")).await).unwrap()
}

/// Makes an image with Ceph's default features and erasure-coded data, and returns its backend.
pub(crate) async fn image(name: &str, mebibytes: u32) -> String {
    tool(&format!("rbd create rbd/{name} --size {mebibytes} --data-pool data")).await;
    format!("rbd:rbd/{name}")
}

/// The OSDs of as many racks as the erasure code can lose, or of `most` racks if that is fewer.
pub(crate) async fn expendable_osds(most: usize) -> Vec<i64> {
    let profile = json("ceph osd erasure-code-profile get ec").await;
    let spare: usize = profile["m"].as_str().unwrap().parse().unwrap();
    let tree = json("ceph osd tree").await;
    let racks = tree["nodes"].as_array().unwrap().iter().filter(|node| node["type"] == "rack");
    let osds = racks.take(spare.min(most)).flat_map(|rack| rack["children"].as_array().unwrap());
    osds.map(|osd| osd.as_i64().unwrap()).collect()
}

pub(crate) fn kill(osds: &[i64]) {
    println!("killing the OSDs {osds:?}");
    for osd in osds {
        let pid = fs::read_to_string(directory().join(format!("osd.{osd}.pid"))).unwrap();
        kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    }
}

pub(crate) async fn wait_until_down(count: usize) {
    until(async || {
        let osds = json("ceph osd stat").await;
        osds["num_osds"].as_u64().unwrap() - osds["num_up_osds"].as_u64().unwrap() == count as u64
    })
    .await;
}

/// Starts OSDs again, and waits until Ceph has rebuilt what they missed.
pub(crate) async fn revive(osds: &[i64]) {
    let list: Vec<_> = osds.iter().map(i64::to_string).collect();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../interop/ceph/lab");
    tool(&format!("{script} start . {}", list.join(" "))).await;
    wait_until_down(0).await;
    // Without a manager, each group has to be asked.
    for group in (0..8).flat_map(|number| [1, 2].map(|pool| format!("{pool}.{number}"))) {
        let state = async || json(&format!("ceph pg {group} query")).await["state"].clone();
        until(async || state().await.as_str().unwrap().starts_with("active+clean")).await;
    }
}

/// Waits until `holds` does. The limit only keeps a broken test from hanging.
pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(300), waiting).await.expect("it never came to hold");
}
