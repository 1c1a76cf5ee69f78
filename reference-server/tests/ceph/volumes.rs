//! A pool of volumes that two gateways share.

use nvme_proto::admin::{
    AttachmentAction, FormatNvm, ManagementAction, NamespaceAttachment, NamespaceManagement,
    NewNamespace,
};
use nvme_proto::identify::{Cns, ControllerList, IdentifyNamespace};
use nvme_proto::nvm::DatasetRange;
use nvme_proto::{Lba, Nsid};
use nvmeof_host::Buffer;
use serde_json::{Value, json};
use zerocopy::IntoBytes;

use crate::gateway::{Gateway, open};
use crate::lab;
use crate::load::{Load, MEBIBYTES};

const POOL: &str = "[[pool]]\nname = 'shared'\nceph = 'rbd'\ndata_pool = 'data'\n";

/// One that serves nothing yet, in the subsystem `name`.
fn unstarted(number: u16, name: &str) -> Gateway {
    let mut gateway = Gateway::new(number, &[&format!("volume:shared/{name}")]);
    let (head, _) = gateway.settings.split_once("[[subsystem.namespace]]").unwrap();
    gateway.settings = format!("{head}{POOL}");
    gateway
}

async fn gateway(number: u16, name: &str) -> Gateway {
    let mut gateway = unstarted(number, name);
    gateway.start().await;
    gateway
}

async fn volumes(gateway: &Gateway) -> Value {
    let pools = gateway.admin("volume list --json").await.unwrap();
    serde_json::from_str::<Value>(&pools).unwrap()[0]["volumes"].clone()
}

/// The objects of the pool `data`.
async fn data_objects() -> Vec<String> {
    let listed = String::from_utf8(lab::tool("rados -p data ls").await).unwrap();
    listed.lines().map(str::to_owned).collect()
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_busy_volume_is_snapshotted_grown_cloned_and_trimmed_through_two_gateways() {
    const MARK: Lba = Lba(MEBIBYTES as u64 * 2048);
    let gateways = [gateway(0, "busy").await, gateway(1, "busy").await];
    let ([one, other], nqn) = (&gateways, &gateways[0].subsystem);
    let create = format!("volume create shared/busy --size {}M --subsystem {nqn}", MEBIBYTES + 4);
    for gateway in &gateways {
        assert_eq!(gateway.admin(&create).await.unwrap(), "done: namespace 1\n");
    }
    let (load, disk) = (Load::start(&gateways).await, one.disk(0).await);
    disk.write(MARK, &[7; 4096]).await.unwrap();
    other.admin("volume snapshot shared/busy@monday").await.unwrap();
    disk.write(MARK, &[8; 4096]).await.unwrap();
    load.goes_on("the snapshot").await;

    one.admin("volume resize shared/busy --size 64M").await.unwrap();
    for gateway in &gateways {
        let controller = gateway.connect(1).await;
        lab::until(async || controller.namespace_info(Nsid(1)).await.unwrap().blocks == 64 << 11)
            .await;
    }
    let clone =
        format!("volume clone shared/busy@monday shared/trial --subsystem {nqn} --host host-1");
    for gateway in &gateways {
        assert_eq!(gateway.admin(&clone).await.unwrap(), "done: namespace 2\n");
    }
    let trial = open(&other.connect(1).await, 2).await;
    assert_ne!(trial.info().identifiers.uuid, disk.info().identifiers.uuid);
    assert_eq!(one.connect(0).await.namespaces().await.unwrap(), [Nsid(1)]);
    let model = load.stop().await;
    assert!(*disk.read(Lba(0), 2048).await.unwrap() == model[..1 << 20]);

    let id = lab::json("rbd info rbd/volume.busy").await["id"].as_str().unwrap().to_owned();
    assert_eq!(volumes(other).await[0]["allocated"], (MEBIBYTES + 4) << 20);
    let controller = other.connect(0).await;
    let used = async || {
        controller.identify::<IdentifyNamespace>(Cns::NAMESPACE, Nsid(1)).await.unwrap().nuse.get()
    };
    lab::until(async || used().await == MARK.0 + (4 << 11)).await;
    disk.deallocate(&[DatasetRange::new(Lba(0), 64 << 11)]).await.unwrap();
    assert_eq!(volumes(other).await[0]["allocated"], 0);
    lab::until(async || used().await == 0).await;

    one.admin("volume delete shared/busy@monday").await.unwrap();
    let refusal = one.admin("volume delete shared/busy --force").await.unwrap_err();
    assert!(refusal.contains("another Ceph client has it open"), "{refusal}");
    // A gateway waits only so long for Ceph to close an image.
    lab::until(async || other.admin("volume delete shared/busy --force").await.is_ok()).await;
    assert_eq!(*trial.read(MARK, 8).await.unwrap(), [7; 4096]);
    let left = volumes(one).await;
    assert_eq!(
        json!([left[0]["name"], left[0]["origin"], left[1]]),
        json!(["shared/trial", "shared/busy@monday", null])
    );

    one.admin(&format!("namespace remove {nqn} 2 --force")).await.unwrap();
    lab::until(async || other.admin("volume delete shared/trial --force").await.is_ok()).await;
    assert_eq!(lab::json("rbd trash ls rbd --all").await.to_string().matches("volume.").count(), 0);
    lab::until(async || !data_objects().await.iter().any(|it| it.contains(&id))).await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn what_a_killed_gateway_had_begun_does_not_exist_and_is_cleared_away() {
    let owner = |gateway| json!({ "gateway": gateway, "token": "dead" });
    let pending =
        json!({ "format": 1, "volumes": { "own": owner("gateway-0"), "other": owner("gone") } });
    std::fs::write(lab::directory().join("pending"), pending.to_string()).unwrap();
    lab::tool("rados -p rbd put nvmeof.volumes.pending pending").await;
    for name in ["volume.own", "volume.other"] {
        lab::image(name, 1).await;
    }
    let gateway = gateway(0, "killed").await;
    assert_eq!(volumes(&gateway).await, json!([]));
    let images = async || lab::json("rbd ls rbd").await.to_string();
    assert_eq!(images().await.matches("volume.").count(), 1);
    for (command, cause) in [
        ("volume create shared/other --size 1M", "still being made or deleted"),
        ("volume create shared/own --size 1M --reserve", "cannot reserve"),
    ] {
        assert!(gateway.admin(command).await.unwrap_err().contains(cause), "{command}");
    }
    gateway.admin("volume delete shared/other").await.unwrap();
    assert!(!images().await.contains("volume."));
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_host_creates_formats_and_deletes_a_namespace() {
    let mut gateway = unstarted(0, "managed");
    let management = "management = { pool = 'shared', capacity = '1GiB' }\n[[pool]]";
    gateway.settings = gateway.settings.replace("[[pool]]", management);
    gateway.start().await;
    let (host, nsid, mut new) = (gateway.connect(0).await, Nsid(1), NewNamespace::default());
    let send = async |entry, data: &[u8]| {
        let status = host.execute(entry, Buffer::copy_of(data)).await.unwrap().completion.status();
        assert!(status.is_success(), "{status}");
    };
    let is_up = async || {
        let Ok(disk) = gateway.connect(0).await.open_queue(32).await.unwrap().namespace(nsid).await
        else {
            return false;
        };
        disk.read(Lba(0), 1).await.is_ok()
    };
    (new.nsze, new.ncap) = (2048.into(), 2048.into());
    send(NamespaceManagement::new(ManagementAction::Create, Nsid::NONE).emit(), new.as_bytes())
        .await;
    let list = ControllerList::from_iter([host.id()]);
    send(NamespaceAttachment::new(AttachmentAction::Attach, nsid).emit(), list.as_bytes()).await;
    lab::until(is_up).await;
    gateway.disk(0).await.write(Lba(0), &[7; 4096]).await.unwrap();
    send(FormatNvm::new(nsid, 1).emit(), &[]).await;
    lab::until(is_up).await;
    assert_eq!(*gateway.disk(0).await.read(Lba(0), 1).await.unwrap(), [0; 4096]);
    send(NamespaceManagement::new(ManagementAction::Delete, nsid).emit(), &[]).await;
    assert_eq!(volumes(&gateway).await, json!([]));
}
