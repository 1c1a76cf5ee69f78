//! A gateway that cannot open an image says why.

use std::fs;
use std::net::TcpListener;

use crate::gateway::Gateway;
use crate::lab;

/// The log of a server with this backend, and this line in place of its Ceph user.
async fn outage(backend: &str, setting: &str) -> String {
    let mut gateway = Gateway::new(0, &[backend]);
    gateway.settings = gateway.settings.replace("user = 'gateway'", setting);
    gateway.start().await;
    gateway.logs("is down: cannot open").await;
    gateway.log()
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn what_is_missing_or_wrong_is_named() {
    let (good, cached) = (lab::image("good", 1).await, lab::image("cached", 1).await);
    lab::tool("rbd config image set rbd/cached rbd_cache true").await;
    lab::tool("rbd create rbd/lockless --size 1 --image-feature layering").await;
    let damaged = lab::image("damaged", 1).await;
    let id = lab::json("rbd info rbd/damaged").await["id"].clone();
    lab::tool(&format!("rados -p rbd put nvmeof.{} ceph.conf", id.as_str().unwrap())).await;
    lab::tool("ceph-authtool wrong.keyring --create-keyring --gen-key --name client.admin").await;
    // It accepts connections, and never says a word.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let monitors = format!("monitors = ['v2:{}']", silent.local_addr().unwrap());

    for (backend, setting, cause) in [
        ("rbd:none/good", "", "rbd:none/good: there is no such pool"),
        ("rbd:rbd/none", "", "there is no such image"),
        ("rbd:rbd/good@none", "", "there is no such snapshot"),
        (&cached, "", "it has rbd_cache = true"),
        ("rbd:rbd/lockless", "", "run `rbd feature enable rbd/lockless exclusive-lock`"),
        (&damaged, "", "cannot read the object nvmeof."),
        (&good, "keyring = '../wrong.keyring'", "Ceph refuses the user or its key"),
        (&good, "keyring = 'none'", "none: No such file"),
        (&good, "user = 'nobody'", "Ceph refuses the user"),
        (&good, "config = 'none.conf'", "none.conf: No such file"),
        (&good, &monitors, "no Ceph monitor answers at v2:127.0.0.1"),
    ] {
        let message = outage(backend, setting).await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_missing_library_is_named() {
    let libraries = tempfile::tempdir().unwrap();
    fs::write(libraries.path().join("librbd.so.1"), "").unwrap();
    let mut gateway = Gateway::new(0, &["rbd:rbd/any"]);
    let started = gateway.try_start(|command| _ = command.env("LD_LIBRARY_PATH", libraries.path()));
    started.await.unwrap();
    gateway.logs("cannot load librbd.so.1; install librbd1").await;
}
