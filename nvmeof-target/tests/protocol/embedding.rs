//! What a control plane uses: events, changes one at a time, and its own store.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use nvmeof_target::status::{Event, Events};
use nvmeof_target::{Error, NamespaceConfig, Nsid, StateDir, StateError, StateStore};

use crate::harness::*;

async fn next(events: &mut Events) -> String {
    match events.next().await.unwrap() {
        Event::Connected(it) => format!("{} joins {} as {}", it.host, it.subsystem, it.controller),
        Event::Disconnected(it) => format!("{} leaves", it.controller),
        Event::Namespace { nsid, down, .. } => format!("{nsid} is {:?}", down.map(|it| it.kind)),
        Event::Port { address, down, .. } => format!("{address} is {down:?}"),
        other => format!("{other:?}"),
    }
}

#[test]
fn events_tell_of_hosts_disks_and_ports() {
    simulate(async {
        let mut rig = Rig::start().await;
        let mut events = rig.target.monitor().events();
        rig.port(0).connect(Connect { subsystem: DISCOVERY, ..Connect::admin() }).await;
        rig.port(0).attempt(Connect { subsystem: OTHER_HOST, ..Connect::admin() }).await;
        drop(rig.host().await);
        assert_eq!(next(&mut events).await, format!("{HOST} joins {SUBSYSTEM} as 1"));
        assert_eq!(next(&mut events).await, "1 leaves");
        for (is_gone, state) in [(true, "2 is Some(Missing)"), (false, "2 is None")] {
            rig.disks[1].pull(is_gone);
            rig.change(|_| ()).await;
            assert_eq!(next(&mut events).await, state);
        }
        rig.change(|it| it.ports[1].address = "loop://127.0.0.1:4422".parse().unwrap()).await;
        assert_eq!(next(&mut events).await, "loop://127.0.0.1:4422 is None");
        rig.target.shutdown().await.unwrap();
        assert_eq!(events.next().await, None);
    });
}

#[test]
fn a_reader_that_falls_behind_is_told_so() {
    simulate(async {
        let rig = Rig::start().await;
        let mut events = rig.target.monitor().events();
        for _ in 0..515 {
            drop(rig.port(0).connect(Connect::admin()).await);
        }
        pause(100).await;
        assert_eq!(events.next().await, Some(Event::Missed(6)));
    });
}

#[test]
fn updates_lose_no_change_and_keep_ids() {
    simulate(async {
        let rig = Rig::start().await;
        let add = || {
            let disk = NamespaceConfig::new(Arc::new(Disk::default()));
            rig.target.update(|it| it.subsystems[0].namespaces.push(disk))
        };
        tokio::try_join!(add(), add()).unwrap();
        rig.target.update(|it| drop(it.subsystems[0].namespaces.remove(0))).await.unwrap();

        let _host = rig.host().await;
        let swap = Arc::new(Disk::default());
        let swapped = rig.target.update(|it| it.subsystems[0].namespaces[0].backend = swap).await;
        assert!(matches!(swapped, Err(Error::OtherDisk { nsid: Nsid(2), .. })), "{swapped:?}");
        let config = rig.target.config().await;
        let ids = config.subsystems[0].namespaces.iter().map(|it| it.nsid.unwrap().0);
        assert_eq!(Vec::from_iter(ids), [2, 3, 4]);
    });
}

#[derive(Debug, Default)]
pub(crate) struct Database(Mutex<BTreeMap<String, Vec<u8>>>);

impl StateStore for Database {
    fn load(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.lock().unwrap().get(name).cloned())
    }

    fn store(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap().insert(name.into(), bytes.into());
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.lock().unwrap().remove(name);
        Ok(())
    }
}

impl Database {
    /// A target whose first disk has a lasting identity.
    pub(crate) async fn serve(self: &Arc<Self>) -> Rig {
        let mut plan = Plan::memory();
        plan.subsystem().namespaces[0].backend = Arc::new(Disk::named(1));
        plan.state_dir = Some(StateDir::in_store(self.clone()).unwrap());
        plan.start().await
    }
}

#[test]
fn reservations_persist_in_a_store_of_ones_own() {
    simulate(async {
        let database = Arc::<Database>::default();
        let rig = database.serve().await;
        let keys = [0u64, 77].map(u64::to_le_bytes).concat();
        let (_admin, mut io) = rig.host().await;
        io.ok(command(0x0d).nsid(1).dword(10, 3 << 30).data(keys)).await;
        rig.target.shutdown().await.unwrap();

        let rig = database.serve().await;
        let (_admin, mut io) = rig.host().await;
        let report = io.ok(command(0x0e).nsid(1).dword(10, 31).dword(11, 1).length(128)).await;
        assert_eq!(number(&report.data, 72, 8), 77);
        database.store("server", b"garbage").unwrap();
        assert!(matches!(StateDir::in_store(database), Err(StateError::Damaged { .. })));
    });
}
