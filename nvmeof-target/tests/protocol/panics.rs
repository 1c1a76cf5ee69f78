//! A panic in a backend or a fabric spares the writes that a backend has.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use nvme_proto::CompletionEntry;
use nvmeof_target::status::Fault;
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::target::{
    self, Event, Fabric, Incoming, ListenOptions, Listener, QueueInfo, Tag,
};
use nvmeof_transport::{Address, Buffer, Error, Payload, Pool, async_trait};

use crate::harness::*;

/// Checks that a write to block 0, which the disk is stalled in, holds up a newer one.
async fn stalled_write_keeps_its_range(rig: &Rig) {
    let (_admin, mut io) = rig.port(1).host(HOST).await;
    io.send(write(1, 0, 1, 2));
    pause(60_000).await;
    assert_eq!(rig.disks[0].calls(), ["write 0..1"]);
    rig.disks[0].stall(false);
    io.drain().await;
    assert_eq!(rig.disks[0].calls(), ["write 0..1"]);
}

#[test]
fn a_panic_in_a_backend_fails_only_its_command() {
    let fused = vec![compare(1, 9, 1, 0).or(0, 1 << 8), write(1, 9, 1, 3).or(0, 2 << 8)];
    for (call, commands) in [
        ("lend", vec![read(1, 9, 1)]),
        ("read", vec![read(1, 9, 1)]),
        ("read", fused),
        ("write 9..10", vec![write(1, 9, 1, 3)]),
        ("flush", vec![flush(1)]),
    ] {
        simulate(async {
            let rig = Rig::start().await;
            let (_admin, mut io) = rig.host().await;
            rig.disks[0].stall(true);
            rig.disks[0].panic_in(call);
            let stalled = io.send(write(1, 0, 1, 1));
            let ids: Vec<_> = commands.into_iter().map(|command| io.send(command)).collect();
            assert_eq!(io.wait(*ids.last().unwrap()).await.status, 0x4006, "{call}");
            assert_eq!(rig.faults(Fault::Panic), 1);
            stalled_write_keeps_its_range(&rig).await;
            assert_eq!(io.wait(stalled).await.status, 0);
            io.ok(write(1, 9, 2, 4)).await;
        });
    }
}

/// The method that panics.
type Trap = Arc<Mutex<&'static str>>;

/// Each part of a fabric that can panic.
#[derive(Debug)]
struct Buggy<T>(T, Trap);

#[async_trait]
impl Fabric for Buggy<MemoryFabric> {
    async fn listen(&self, at: Address, how: &ListenOptions) -> Result<Box<dyn Listener>, Error> {
        Ok(Box::new(Buggy(self.0.listen(at, how).await?, Arc::clone(&self.1))))
    }
}

#[async_trait]
impl Listener for Buggy<Box<dyn Listener>> {
    fn address(&self) -> Address {
        self.0.address()
    }

    async fn accept(&mut self) -> Result<Box<dyn Incoming>, Error> {
        Ok(Box::new(Buggy(self.0.accept().await?, Arc::clone(&self.1))))
    }
}

#[async_trait(?Send)]
impl Incoming for Buggy<Box<dyn Incoming>> {
    fn peer(&self) -> Address {
        self.0.peer()
    }

    async fn establish(self: Box<Self>, pool: &Pool) -> Result<Box<dyn target::Queue>, Error> {
        self.survive("establish");
        Ok(Box::new(Buggy(self.0.establish(pool).await?, self.1)))
    }
}

impl<T> Buggy<T> {
    fn survive(&self, method: &str) {
        let fatal = *self.1.lock().unwrap();
        assert!(fatal != method, "a bug in {method}");
    }
}

impl target::Queue for Buggy<Box<dyn target::Queue>> {
    fn info(&self) -> QueueInfo {
        self.0.info()
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        self.survive("poll_event");
        self.0.poll_event(cx)
    }

    fn fetch(&mut self, tag: Tag, buffer: Buffer) -> Option<Buffer> {
        self.survive("fetch");
        self.0.fetch(tag, buffer)
    }

    fn complete(&mut self, tag: Tag, completion: CompletionEntry, data: Option<Payload>) {
        self.survive("complete");
        self.0.complete(tag, completion, data);
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.survive("poll_flush");
        self.0.poll_flush(cx)
    }
}

async fn buggy_first_port() -> (Rig, Trap) {
    let (fabric, trap) = (MemoryFabric::new(), Trap::default());
    let mut plan = Plan::on(&fabric);
    plan.config.ports[0].fabric = Arc::new(Buggy(fabric, Arc::clone(&trap)));
    (plan.start().await, trap)
}

#[test]
fn a_panic_in_a_fabric_ends_only_its_association() {
    for method in ["poll_event", "fetch", "complete", "poll_flush"] {
        for is_closing in [false, true] {
            simulate(async {
                let (rig, trap) = buggy_first_port().await;
                let (mut admin, mut io) = rig.host().await;
                rig.disks[0].stall(true);
                io.send(write(1, 0, 1, 1));
                pause(10).await;
                if is_closing {
                    rig.disks[1].slow_down(std::time::Duration::from_secs(1));
                }
                io.send(write(2, 0, 1, 1));
                if is_closing {
                    pause(10).await;
                    rig.target.disconnect(&nqn(HOST), None);
                }
                *trap.lock().unwrap() = method;
                while io.next().await.is_some() {}
                admin.closes().await;
                assert!(is_closing || rig.faults(Fault::Panic) > 0, "{method}");
                stalled_write_keeps_its_range(&rig).await;
            });
        }
    }
}

#[test]
fn a_panic_in_a_handshake_is_counted() {
    simulate(async {
        let (rig, trap) = buggy_first_port().await;
        *trap.lock().unwrap() = "establish";
        assert!(rig.port(0).open(0).await.is_err());
        assert_eq!(rig.faults(Fault::Panic), 1);
    });
}
