//! A disk that other servers export too, with the test in the place of those.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use nvme_proto::nvm::ReservationType;
use nvme_proto::{Lba, Status};
use nvmeof_backends::{Backend, Handle, Peer, Sharing, Standing, Tenure, Terms, async_trait};
use nvmeof_target::handover::{Parcel, Predecessor};
use nvmeof_target::status::{Outage, OutageKind};
use nvmeof_target::{Config, NamespaceConfig, Options, PortConfig, Target, Uuid};
use nvmeof_transport::memory::MemoryFabric;
use tokio::sync::watch;

use crate::commands::{OK, flush, lasting, run, write_zeroes};
use crate::rig::{NSID, Rig, address, memory, on_threads, refusal, settle, simulate};

/// A note of the first format, which every release has to read.
const RESERVED: &str = r#"{"format":1,"sequence":2,"persistent":true,"state":{"generation":1,
    "registrants":[{"host_id":"00000000-0000-0000-0000-000000000007","key":11}],
    "reservation":{"type":1,"holder":"00000000-0000-0000-0000-000000000007"}},"notices":[]}"#;

type Note = Arc<[u8]>;

#[derive(Clone, Debug)]
struct SharedDisk {
    storage: Arc<dyn Backend>,
    /// What this server knows, and the note that it finds once it has taken over.
    state: watch::Sender<(Standing, Note, Note)>,
    terms: Arc<Mutex<Option<Terms>>>,
}

impl SharedDisk {
    fn new(note: &str) -> Self {
        let note: Arc<[u8]> = note.as_bytes().into();
        let state = watch::Sender::new((Standing::Standby, Arc::clone(&note), note));
        Self { storage: memory(), state, terms: Arc::default() }
    }

    fn change_elsewhere(&self, note: &str) {
        self.state
            .send_modify(|state| (state.0, state.2) = (Standing::Standby, note.as_bytes().into()));
    }
}

#[async_trait(?Send)]
impl Backend for SharedDisk {
    fn size(&self) -> u64 {
        self.storage.size()
    }

    async fn open(&self) -> io::Result<Handle> {
        self.storage.open().await
    }

    fn sharing(&self) -> Option<Arc<dyn Sharing>> {
        Some(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Sharing for SharedDisk {
    fn standing(&self) -> Standing {
        self.state.borrow().0
    }

    async fn enter(&self) -> io::Result<Tenure> {
        if self.standing() == Standing::CutOff {
            return Err(io::ErrorKind::NotConnected.into());
        }
        self.state
            .send_modify(|state| (state.0, state.1) = (Standing::Owner, Arc::clone(&state.2)));
        Ok(Tenure::new(()))
    }

    fn note(&self) -> Option<Arc<[u8]>> {
        Some(Arc::clone(&self.state.borrow().1))
    }

    async fn store_note(&self, note: Vec<u8>) -> io::Result<()> {
        self.state.send_modify(|state| state.2 = note.into());
        self.enter().await.map(drop)
    }

    fn propose(&self, terms: Terms) {
        *self.terms.lock().unwrap() = Some(terms);
    }

    fn introduce(&self, _introduction: String) {}

    fn peers(&self) -> Vec<Peer> {
        Vec::new()
    }

    async fn changed(&self, seen: u64) -> u64 {
        self.state.subscribe().changed().await.unwrap();
        seen + 1
    }
}

#[test]
fn commands_go_by_the_reservations_that_hold_after_the_takeover() {
    simulate(async {
        let disk = SharedDisk::new("");
        let rig = Rig::new(Arc::new(disk.clone())).await;
        let mut host = rig.host(0, 0).await;
        for command in [|| write_zeroes(0, 1), flush] {
            disk.change_elsewhere(RESERVED);
            assert_eq!(run(&mut host.raw, command()).await, lasting(Status::RESERVATION_CONFLICT));
            disk.change_elsewhere("");
            assert_eq!(run(&mut host.raw, command()).await, OK);
        }
        disk.change_elsewhere(RESERVED);
        let report = host.disk.reservations().await.unwrap();
        assert_eq!(report.reservation, Some(ReservationType::WriteExclusive));

        disk.change_elsewhere("{");
        assert_eq!(run(&mut host.raw, flush()).await, Status::INTERNAL_PATH_ERROR);
        disk.state.send_modify(|state| state.0 = Standing::CutOff);
        settle().await;
        assert_eq!(run(&mut host.raw, write_zeroes(0, 1)).await, Status::ANA_INACCESSIBLE);
    });
}

/// Its storage lends its memory and takes writes from the capsule, which TCP makes use of.
#[test]
fn so_do_the_commands_that_could_be_answered_at_once() {
    on_threads(async {
        let exclusive = RESERVED.replace(r#""type":1"#, r#""type":2"#);
        let mut rig = Rig::new(Arc::new(SharedDisk::new(&exclusive))).await;
        let port = rig.add_tcp_port().await;
        let disk = rig.host(0, port).await.disk;
        let conflict = lasting(Status::RESERVATION_CONFLICT);
        assert_eq!(refusal(disk.write(Lba(0), &[1; 512]).await), conflict);
        assert_eq!(refusal(disk.read(Lba(0), 1).await), conflict);
    });
}

#[test]
fn a_handover_from_a_target_that_could_not_open_the_disk_keeps_its_reservations() {
    on_threads(async {
        let mut down = NamespaceConfig::down(Outage::new(OutageKind::Missing, "no such image"));
        let mut up = NamespaceConfig::new(Arc::new(SharedDisk::new(RESERVED)));
        for namespace in [&mut down, &mut up] {
            (namespace.nsid, namespace.uuid) = (Some(NSID), Some(Uuid::from_u128(7)));
        }
        let mut rig = Rig::start(MemoryFabric::new(), [up.clone()], None).await.unwrap();
        rig.change_namespaces(|all| all[0] = down).await;
        // The ports of the fabric in memory cannot be handed over.
        rig.change(|config| config.ports.clear()).await;
        rig.config.subsystems[0].namespaces = vec![up];

        let (ours, theirs) = UnixStream::pair().unwrap();
        let new = Target::start(Options::default(), Config::default()).await.unwrap();
        let take_over =
            async { new.take_over(rig.config.clone(), Predecessor::greet(theirs).await?).await };
        tokio::try_join!(rig.target.hand_over(ours, Parcel::default()), take_over).unwrap();
        rig.target = new;
        let port = PortConfig::new(Arc::new(rig.fabric.clone()), address(0));
        rig.change(|config| config.ports.push(port)).await;
        let mut host = rig.host(0, 0).await;
        assert_eq!(
            run(&mut host.raw, write_zeroes(0, 1)).await,
            lasting(Status::RESERVATION_CONFLICT)
        );
    });
}

#[test]
fn what_decides_where_io_goes_is_proposed_to_the_other_servers() {
    simulate(async {
        let disk = SharedDisk::new("");
        let mut namespace = NamespaceConfig::new(Arc::new(disk.clone()));
        (namespace.block_size, namespace.uuid) = (Some(4096), Some(Uuid::from_u128(7)));
        let _rig = Rig::start(MemoryFabric::new(), vec![namespace], None).await.unwrap();
        let terms = disk.terms.lock().unwrap().clone().unwrap();
        let id = "00000000-0000-0000-0000-000000000007";
        let expected = [("block_size", "4096"), ("eui64", "none"), ("nguid", id), ("uuid", id)];
        assert_eq!(terms.settings, expected.map(|(name, it)| (name.into(), it.into())).into());
        assert_eq!(terms.nsid, 1);
    });
}

#[test]
fn a_disk_that_cannot_be_shared_as_it_is_set_up_is_refused() {
    simulate(async {
        let shared = |note: &str| NamespaceConfig::new(Arc::new(SharedDisk::new(note)));
        for (namespaces, cause) in [
            (vec![shared(""), NamespaceConfig::new(memory())], "needs an ANA group to itself"),
            (vec![shared(&RESERVED.replace(r#""format":1"#, r#""format":2"#))], "format 2"),
            (vec![shared(&RESERVED.replace(r#""type":1"#, r#""type":9"#))], "are damaged"),
        ] {
            let message = Rig::start(MemoryFabric::new(), namespaces, None).await.err().unwrap();
            assert!(message.to_string().contains(cause), "{message}");
        }
    });
}
