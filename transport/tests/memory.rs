//! The in-memory fabric: the conformance suite, repeatability, and the controls for tests.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use nvme_proto::{CommandId, CompletionEntry, Opcode, QueueId, Status, SubmissionEntry};
use nvmeof_transport::host::{self, Connector, QueueOptions};
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::target::{self, Event, Fabric, ListenOptions, Listener, Tag};
use nvmeof_transport::{Address, Buffer, Error, Pool, conformance};
use tokio::time::timeout;

fn any_port() -> Address {
    "loop://127.0.0.1:0".parse().expect("an address")
}

fn io_queue() -> QueueOptions {
    let mut options = QueueOptions::new(QueueId(1), 32);
    options.capsule_data_size = 4096;
    options
}

async fn listen(fabric: &MemoryFabric) -> Box<dyn Listener> {
    fabric.listen(any_port(), &ListenOptions::default()).await.expect("listen")
}

async fn accept(listener: &mut dyn Listener) -> Box<dyn target::Queue> {
    let incoming = listener.accept().await.expect("accept");
    incoming.establish(&Pool::new(0)).await.expect("establish")
}

async fn open(fabric: &MemoryFabric) -> (Address, Box<dyn host::Queue>, Box<dyn target::Queue>) {
    let (mut listener, options) = (listen(fabric).await, io_queue());
    let address = listener.address();
    let (host, target) = tokio::join!(fabric.connect(address, &options), accept(&mut *listener));
    (address, host.expect("connect"), target)
}

async fn write(host: &mut dyn host::Queue, id: u16) {
    let mut entry = SubmissionEntry::new(Opcode::WRITE);
    entry.set_command_id(CommandId(id));
    host.submit(entry, Buffer::copy_of(&[id as u8; 512]));
    poll_fn(|cx| host.poll_flush(cx)).await.expect("flush");
}

/// The next event, or `None` if there is none for an hour.
async fn event(target: &mut dyn target::Queue) -> Option<Result<Event, Error>> {
    let next = poll_fn(|cx| {
        let event = target.poll_event(cx);
        assert!(matches!(target.poll_flush(cx), Poll::Ready(Ok(()))));
        event
    });
    timeout(Duration::from_secs(3600), next).await.ok()
}

#[tokio::test(start_paused = true)]
async fn the_prompt_fabric_conforms() {
    let fabric = MemoryFabric::new();
    conformance::run(&fabric, &fabric, any_port()).await;
}

#[tokio::test(start_paused = true)]
async fn the_delaying_fabric_conforms() {
    for seed in 0..3 {
        let fabric = MemoryFabric::with_seed(seed);
        conformance::run(&fabric, &fabric, any_port()).await;
    }
}

/// The order in which the data of 32 writes arrives, and whether each was in its capsule.
async fn arrivals(fabric: MemoryFabric) -> Vec<(u8, bool)> {
    let (_, mut host, mut target) = open(&fabric).await;
    for id in 0..32 {
        write(&mut *host, id).await;
    }
    let mut order = Vec::new();
    while let Some(event) = event(&mut *target).await {
        match event.expect("the queue is open") {
            Event::Command { tag, .. } => {
                order.extend(target.fetch(tag, Buffer::zeroed(512)).map(|data| (data[0], true)));
            }
            Event::Data { data, .. } => order.push((data.expect("data")[0], false)),
            other => panic!("{other:?}"),
        }
    }
    order
}

#[tokio::test(start_paused = true)]
async fn a_seed_reorders_fetches_repeatably() {
    let prompt: Vec<_> = (0..32).map(|id| (id, true)).collect();
    assert_eq!(arrivals(MemoryFabric::new()).await, prompt);

    let order = arrivals(MemoryFabric::with_seed(1)).await;
    assert_eq!(order, arrivals(MemoryFabric::with_seed(1)).await);
    assert_ne!(order, arrivals(MemoryFabric::with_seed(2)).await);
    let fetched: Vec<_> = order.iter().filter(|(_, in_capsule)| !in_capsule).collect();
    assert!(order.len() == 32 && fetched.len() < 32 && !fetched.is_sorted());
}

#[tokio::test(start_paused = true)]
async fn a_held_write_outlives_a_silent_cut() {
    let fabric = MemoryFabric::with_seed(1);
    let (address, mut host, mut target) = open(&fabric).await;
    fabric.hold(address);
    write(&mut *host, 7).await;
    fabric.cut_silently(address);
    assert!(matches!(poll_fn(|cx| host.poll_response(cx)).await, Err(Error::Closed)));
    drop(host);

    assert!(matches!(event(&mut *target).await, Some(Ok(Event::Command { tag: Tag(0), .. }))));
    assert!(target.fetch(Tag(0), Buffer::zeroed(512)).is_none());
    assert!(event(&mut *target).await.is_none());
    assert_eq!(fabric.held_fetches(address), 1);

    fabric.release(address);
    let Some(Ok(Event::Data { data, .. })) = event(&mut *target).await else { panic!("no data") };
    assert_eq!(data.unwrap()[..], [7; 512]);
    assert!(event(&mut *target).await.is_none(), "the target is unaware of the cut");

    fabric.cut(address);
    assert!(matches!(event(&mut *target).await, Some(Err(Error::Closed))));
}

#[tokio::test]
async fn ports_are_taken_freed_and_made_unreachable() {
    let fabric = MemoryFabric::new();
    let (first, second) = (listen(&fabric).await, listen(&fabric).await);
    let (address, options) = (first.address(), ListenOptions::default());
    assert_ne!(address, second.address());
    assert!(fabric.listen(address, &options).await.is_err());

    fabric.set_reachable(second.address(), false);
    assert!(fabric.connect(second.address(), &io_queue()).await.is_err());
    drop(first);
    assert!(fabric.connect(address, &io_queue()).await.is_err());
    assert!(fabric.listen(address, &options).await.is_ok());
}

#[tokio::test]
async fn the_ends_may_be_on_different_threads() {
    let fabric = MemoryFabric::with_seed(1);
    let mut listener = listen(&fabric).await;
    let address = listener.address();
    let host = async move {
        let mut host = fabric.connect(address, &io_queue()).await.unwrap();
        for id in 0..200 {
            write(&mut *host, id).await;
            let response = poll_fn(|cx| host.poll_response(cx)).await.unwrap();
            assert_eq!(response.completion.command_id(), CommandId(id));
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let thread = std::thread::spawn(move || runtime.block_on(host));
    let mut target = accept(&mut *listener).await;
    while let Some(Ok(Event::Command { tag, entry, .. })) = event(&mut *target).await {
        target.complete(tag, CompletionEntry::new(entry.command_id(), Status::SUCCESS), None);
    }
    thread.join().unwrap();
}
