//! A disk keeps its identifiers, and shares them with no other.

use std::path::Path;
use std::sync::Arc;

use nvme_proto::identify::{Cns, DescriptorList, IdentifyNamespace, NamespaceIdentifiers};
use nvmeof_backends::{Backend, Engine, Identity};
use nvmeof_target::{NamespaceConfig, Uuid};
use nvmeof_transport::memory::MemoryFabric;
use zerocopy::IntoBytes;

use crate::model::Model;
use crate::rig::{NSID, Rig, file, memory, on_threads, simulate};

/// Starts a target, and returns the UUID that it gives `backend`.
async fn uuid(backend: Arc<dyn Backend>, state: &Path) -> String {
    let namespaces = [NamespaceConfig::new(backend)];
    let rig = Rig::start(MemoryFabric::new(), namespaces, Some(state)).await.unwrap();
    let host = rig.connect(0, 0).await.unwrap();
    let identity: Box<IdentifyNamespace> = host.identify(Cns::NAMESPACE, NSID).await.unwrap();
    let list: Box<DescriptorList> = host.identify(Cns::NAMESPACE_DESCRIPTORS, NSID).await.unwrap();
    let listed = NamespaceIdentifiers::parse(list.as_bytes()).unwrap();
    assert_ne!(identity.nguid, [0; 16]);
    assert_eq!([listed.nguid, listed.uuid], [Some(identity.nguid); 2]);
    host.shutdown().await.unwrap();
    rig.stop().await;
    Uuid::from_bytes(identity.nguid).to_string()
}

/// If these change, hosts lose their disks when the server is upgraded.
#[test]
fn derived_uuids_never_change() {
    simulate(async {
        let (known, fresh) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(known.path().join("server"), include_str!("state/server")).unwrap();
        let disk = |identity: fn(Vec<u8>) -> Identity| {
            let model = Model::new();
            model.state().identity = Some(identity(b"disk".to_vec()));
            model.backend()
        };
        let global = "5d962f67-31d2-575d-bd94-e3e98746a888";
        assert_eq!(uuid(disk(Identity::Global), known.path()).await, global);
        assert_eq!(uuid(disk(Identity::Global), fresh.path()).await, global);
        let local = "f8767c43-6a49-5d22-8bde-72eeb72e0d91";
        assert_eq!(uuid(disk(Identity::Local), known.path()).await, local);
        assert_ne!(uuid(disk(Identity::Local), fresh.path()).await, local);
    });
}

#[test]
fn identifiers_follow_the_storage_and_not_its_path() {
    on_threads(async {
        let directory = tempfile::tempdir().unwrap();
        let [state, here, there] = ["state", "here", "there"].map(|it| directory.path().join(it));
        let first = uuid(file(&here, Engine::Auto), &state).await;
        std::fs::rename(&here, &there).unwrap();
        assert_eq!(uuid(file(&there, Engine::Auto), &state).await, first);
        assert_ne!(uuid(file(&here, Engine::Auto), &state).await, first);
        assert_ne!(uuid(memory(), &state).await, uuid(memory(), &state).await);
    });
}
