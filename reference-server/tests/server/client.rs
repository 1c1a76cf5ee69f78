//! The typed client of `nvmeof-admin`, as a provisioning tool uses it.

use std::time::Duration;

use nvme_proto::Lba;
use nvmeof_admin::api::{Change, Code};
use nvmeof_admin::schema::{AnaGroup, BackendName, Host, Namespace, Patch, Port, Size, Subsystem};
use nvmeof_admin::{Address, AnaState, Client, ClientError, ControllerId, Nqn, Nsid};
use nvmeof_host::ConnectOptions;

use crate::admin::start;
use crate::harness::{HOST, KEY, Scratch};

async fn client(scratch: &Scratch) -> Client {
    Client::connect(scratch.path("state/admin.sock")).await.expect("it listens")
}

fn nqn(name: &str) -> Nqn {
    name.parse().expect("an NQN")
}

#[tokio::test]
async fn a_tool_provisions_a_disk_for_a_host_and_takes_it_all_away_again() {
    let (scratch, mut server) = start("");
    scratch.disk("a.img", 1 << 20);
    let (client, before) = (client(&scratch).await, scratch.read("a.toml"));
    let (lab, host) = (nqn("lab/1 %?#"), nqn(HOST));
    let (backend, nsid) = (BackendName::Path(scratch.path("a.img")), Nsid(7));
    let url: Address = "tcp://127.0.0.2:0".parse().unwrap();
    let ids = ControllerId(100)..=ControllerId(199);
    let patch = Patch::<Namespace>::default()
        .backend(backend.clone())
        .block_size(Some(Size(4096)))
        .ana_group(Some(AnaGroup(2)));
    let keys = Patch::<Host>::default().dhchap_key(Some(KEY.into()));
    for change in [
        Change::SetSubsystem(lab.clone(), Patch::<Subsystem>::default().cntlid(Some(ids.clone()))),
        Change::SetNamespace { subsystem: lab.clone(), nsid: Some(nsid), patch: patch.clone() },
        Change::SetHost(host.clone(), keys),
        Change::SetAccess { subsystem: lab.clone(), host: host.clone(), allowed: true },
        Change::SetPort(url, Patch::<Port>::default().tos(Some(8))),
        Change::SetAnaStates(url, [(2, Some(AnaState::INACCESSIBLE))].into()),
    ] {
        assert!(client.change(&change).await.unwrap().changed, "{change}");
        assert!(!client.change(&change).await.unwrap().changed, "{change}");
    }
    let namespace = patch.nsid(Some(nsid)).build().unwrap();
    assert_eq!(client.namespaces(&lab).await.unwrap(), [namespace]);
    assert_eq!(client.subsystems().await.unwrap()[1].cntlid, Some(ids));
    let port = client.ports().await.unwrap().remove(1);
    assert_eq!((port.listen, port.tos, port.ana[&2]), (url, Some(8), AnaState::INACCESSIBLE));
    assert_eq!(client.hosts().await.unwrap()[0].keys, ["dhchap_key"]);

    server.nqn = lab.clone();
    let mut options = ConnectOptions::new(host.clone());
    options.dhchap_key = Some(KEY.parse().unwrap());
    let controller = server.connect_with(options).await.unwrap();
    let disk = controller.open_queue(8).await.unwrap().namespace(nsid).await.unwrap();
    disk.write(Lba(0), &[7; 4096]).await.unwrap();
    let status = client.status(Duration::ZERO).await.unwrap().subsystems.remove(1);
    let (seen, disk) = (&status.controllers[0], &status.namespaces[0]);
    assert_eq!((&seen.host, seen.cntlid, seen.authenticated), (&host, ControllerId(100), true));
    assert_eq!((disk.backend.as_ref(), disk.io["write"].bytes), (Some(&backend), 4096));
    assert!(!client.accept(&lab, nsid).await.unwrap().changed);
    assert_eq!(client.disconnect(&host, Some(&lab)).await.unwrap().disconnected, Some(1));

    for change in [
        Change::SetAnaStates(url, [(2, None)].into()),
        Change::RemovePort(url),
        Change::SetAccess { subsystem: lab.clone(), host: host.clone(), allowed: false },
        Change::RemoveHost(host),
        Change::RemoveNamespace { subsystem: lab.clone(), nsid, force: false },
        Change::RemoveSubsystem { nqn: lab, force: false },
    ] {
        assert!(client.change(&change).await.unwrap().changed, "{change}");
    }
    assert_eq!(scratch.read("a.toml"), before);
}

#[tokio::test]
async fn a_refusal_has_its_code_and_a_client_outlasts_a_restart() {
    let (scratch, server) = start("");
    let client = client(&scratch).await;
    let add = |subsystem, backend| {
        let patch = Patch::<Namespace>::default().backend(backend);
        Change::SetNamespace { subsystem: nqn(subsystem), nsid: None, patch }
    };
    let added = client.change(&add("disks", BackendName::Memory(1 << 20))).await.unwrap();
    assert_eq!(added.nsid, Some(Nsid(1)));
    for (change, code) in [
        (add("other", BackendName::Null(1 << 20)), Code::NotFound),
        (add("disks", BackendName::Path("missing.img".into())), Code::Invalid),
        (add("disks", BackendName::Rbd("no-pool".into())), Code::Invalid),
        (Change::RemoveSubsystem { nqn: nqn("disks"), force: false }, Code::NeedsForce),
    ] {
        let error = client.change(&change).await.unwrap_err();
        assert!(matches!(&error, ClientError::Refused(it) if it.code == code), "{error:?}");
    }
    assert!(server.terminate().success());
    assert!(matches!(client.reload().await, Err(ClientError::NoAnswer(..))));
    let _server = scratch.serve("--config a.toml");
    assert_eq!(client.about().await.unwrap().config, Some(scratch.path("a.toml")));
}

#[tokio::test]
async fn a_host_has_the_name_that_it_gave_even_if_that_is_a_space() {
    let (scratch, server) = start("");
    let _controller = server.connect_as(" ").await.unwrap();
    let status = client(&scratch).await.status(Duration::ZERO).await.unwrap();
    assert_eq!(status.subsystems[0].controllers[0].host.as_str(), " ");
}
