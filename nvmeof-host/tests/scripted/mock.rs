//! A minimal controller whose answer to any command a test can replace.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use nvme_proto::admin::AdminCommand;
use nvme_proto::event::AsyncEvent;
use nvme_proto::identify::{
    Cns, FabricsCommands, IdentifyController, IdentifyNamespace, LbaFormat, MultipathCapabilities,
    NamespaceIdentifiers, NamespaceList, OptionalEvents,
};
use nvme_proto::log::{AnaGroupDescriptor, AnaHeader, AnaState, LogId};
use nvme_proto::register::{
    Capabilities, Configuration, ControllerStatus, Property, Shutdown, ShutdownStatus,
};
use nvme_proto::{
    CommandId, CompletionEntry, Direction, Nsid, Opcode, QueueId, Status, SubmissionEntry,
};
use nvmeof_fabrics::{FabricsCommand, Nqn};
use nvmeof_host::{ConnectOptions, Controller, Error, Namespace};
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::target::{Event, Fabric, ListenOptions, Queue, Tag};
use nvmeof_transport::{Address, Buffer, Pool};
use tokio::task::{LocalSet, spawn_local};
use zerocopy::IntoBytes;

pub(crate) const CONTROLLER: u16 = 7;

/// Runs a test on a paused clock. A day of that clock is a hang.
pub(crate) fn run(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let day = std::time::Duration::from_secs(86400);
    LocalSet::new().block_on(&runtime, async { tokio::time::timeout(day, test).await.unwrap() });
}

pub(crate) fn options() -> ConnectOptions {
    ConnectOptions::new("nqn.2026-12.example:host".parse().unwrap())
}

pub(crate) fn subsystem() -> Nqn {
    "nqn.2026-12.example:disks".parse().unwrap()
}

#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) queue: QueueId,
    pub(crate) entry: SubmissionEntry,
    /// What the host sent, once it has been fetched.
    pub(crate) data: Vec<u8>,
}

impl Seen {
    pub(crate) fn admin(&self) -> Option<AdminCommand> {
        AdminCommand::parse(&self.entry).ok().filter(|_| self.queue == QueueId::ADMIN)
    }

    pub(crate) fn fabrics(&self) -> Option<FabricsCommand> {
        FabricsCommand::parse(&self.entry).ok()
    }

    pub(crate) fn is_io(&self) -> bool {
        self.queue != QueueId::ADMIN && self.fabrics().is_none()
    }
}

pub(crate) enum Answer {
    Result(u64),
    Data(Vec<u8>),
    Fail(Status),
    WrongId(CommandId),
    Never,
    HangUp,
}

type Script = Box<dyn FnMut(&Seen) -> Option<Answer>>;

pub(crate) struct State {
    pub(crate) identity: IdentifyController,
    pub(crate) uuid: [u8; 16],
    pub(crate) ana: AnaState,
    /// In order of arrival.
    pub(crate) seen: Vec<Seen>,
    pub(crate) open_queues: usize,
    script: Script,
    status: ControllerStatus,
    events: Vec<AsyncEvent>,
    admin_waker: Waker,
}

#[derive(Clone)]
pub(crate) struct Mock {
    pub(crate) fabric: MemoryFabric,
    pub(crate) address: Address,
    state: Rc<RefCell<State>>,
}

impl Mock {
    pub(crate) async fn new() -> Self {
        Self::on(&MemoryFabric::with_seed(1)).await
    }

    pub(crate) async fn on(fabric: &MemoryFabric) -> Self {
        let address = "loop://127.0.0.1:0".parse().unwrap();
        let mut listener = fabric.listen(address, &ListenOptions::default()).await.unwrap();
        let mut identity = IdentifyController::default();
        identity.cntlid.set(CONTROLLER);
        identity.mdts = 5;
        identity.ioccsz.set(260);
        identity.cmic = MultipathCapabilities::ANA;
        identity.nanagrpid.set(1);
        identity.oaes.set(OptionalEvents::ANA_CHANGE);
        identity.ofcs.set(FabricsCommands::DISCONNECT);
        let state = State {
            identity,
            uuid: [1; 16],
            ana: AnaState::OPTIMIZED,
            seen: Vec::new(),
            open_queues: 0,
            script: Box::new(|_| None),
            status: ControllerStatus(0),
            events: Vec::new(),
            admin_waker: Waker::noop().clone(),
        };
        let state = Rc::new(RefCell::new(state));
        let mock = Self { fabric: fabric.clone(), address: listener.address(), state };
        let server = mock.clone();
        spawn_local(async move {
            let pool = Pool::new(0);
            while let Ok(incoming) = listener.accept().await {
                let Ok(queue) = incoming.establish(&pool).await else { continue };
                let (mock, id) = (server.clone(), QueueId::ADMIN);
                let mut connection =
                    Connection { mock, queue, id, fetching: Vec::new(), event_request: None };
                spawn_local(async move {
                    connection.mock.state().open_queues += 1;
                    poll_fn(|cx| connection.poll(cx)).await;
                    connection.mock.state().open_queues -= 1;
                });
            }
        });
        mock
    }

    pub(crate) fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// From now on `script` answers. Where it gives `None` the usual answer goes.
    pub(crate) fn script(&self, script: impl FnMut(&Seen) -> Option<Answer> + 'static) {
        self.state().script = Box::new(script);
    }

    pub(crate) fn notify(&self, event: AsyncEvent) {
        self.state().events.push(event);
        self.state().admin_waker.wake_by_ref();
    }

    pub(crate) fn io(&self) -> Vec<Seen> {
        self.state().seen.iter().filter(|seen| seen.is_io()).cloned().collect()
    }

    pub(crate) async fn connect(&self) -> Result<Controller, Error> {
        self.connect_with(&options()).await
    }

    pub(crate) async fn connect_with(&self, options: &ConnectOptions) -> Result<Controller, Error> {
        Controller::connect(Arc::new(self.fabric.clone()), self.address, &subsystem(), options)
            .await
    }

    pub(crate) async fn disk(&self, depth: u16) -> (Controller, Namespace) {
        let controller = self.connect().await.unwrap();
        let queue = controller.open_queue(depth).await.unwrap();
        (controller, queue.namespace(Nsid(1)).await.unwrap())
    }
}

struct Connection {
    mock: Mock,
    queue: Box<dyn Queue>,
    id: QueueId,
    fetching: Vec<(Tag, usize)>,
    event_request: Option<(Tag, CommandId)>,
}

impl Connection {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Poll::Ready(event) = self.queue.poll_event(cx) {
            if event.ok().and_then(|event| self.handle(event)).is_none() {
                return Poll::Ready(());
            }
        }
        if let Some((tag, id)) = self.event_request {
            let mut state = self.mock.state();
            state.admin_waker = cx.waker().clone();
            if let Some(event) = state.events.pop() {
                let mut completion = CompletionEntry::new(id, Status::SUCCESS);
                completion.set_dword0(event.0);
                self.queue.complete(tag, completion, None);
                self.event_request = None;
            }
        }
        _ = self.queue.poll_flush(cx);
        Poll::Pending
    }

    /// `None` closes the connection.
    fn handle(&mut self, event: Event) -> Option<()> {
        match event {
            Event::Command { tag, entry, length, .. } => {
                if let Ok(FabricsCommand::Connect(connect)) = FabricsCommand::parse(&entry) {
                    self.id = connect.queue_id;
                }
                let (index, length) = (self.mock.state().seen.len(), length.unwrap() as usize);
                self.mock.state().seen.push(Seen { queue: self.id, entry, data: Vec::new() });
                if entry.direction() != Direction::HostToController || length == 0 {
                    return self.answer(tag, index, length);
                }
                self.fetching.push((tag, index));
                match self.queue.fetch(tag, Buffer::zeroed(length)) {
                    Some(data) => self.handle(Event::data(tag, Ok(data))),
                    None => Some(()),
                }
            }
            Event::Data { tag, data, .. } => {
                let place = self.fetching.iter().position(|&(other, _)| other == tag).unwrap();
                let (_, index) = self.fetching.remove(place);
                self.mock.state().seen[index].data = data.unwrap().to_vec();
                self.answer(tag, index, 0)
            }
            other => panic!("{other:?}"),
        }
    }

    fn answer(&mut self, tag: Tag, index: usize, length: usize) -> Option<()> {
        let mut state = self.mock.state();
        let seen = state.seen[index].clone();
        let mut completion = CompletionEntry::new(seen.entry.command_id(), Status::SUCCESS);
        let mut payload = None;
        match (state.script)(&seen).unwrap_or_else(|| state.usual_answer(&seen)) {
            Answer::Result(result) => completion.set_result(result),
            Answer::Data(mut data) => {
                data.resize(length, 0);
                payload = (length > 0).then(|| Buffer::copy_of(&data).into());
            }
            Answer::Fail(status) => completion.set_status(status),
            Answer::WrongId(id) => completion.set_command_id(id),
            Answer::HangUp => return None,
            Answer::Never => {
                if seen.admin() == Some(AdminCommand::AsyncEventRequest) {
                    self.event_request = Some((tag, completion.command_id()));
                }
                return Some(());
            }
        }
        self.queue.complete(tag, completion, payload);
        Some(())
    }
}

impl State {
    fn usual_answer(&mut self, seen: &Seen) -> Answer {
        if let Some(command) = seen.fabrics() {
            return Answer::Result(self.fabrics_result(command));
        }
        let data = |bytes: &[u8]| Answer::Data(bytes.to_vec());
        match seen.admin() {
            Some(AdminCommand::Identify(identify)) => match identify.cns {
                Cns::CONTROLLER => data(self.identity.as_bytes()),
                Cns::ACTIVE_NAMESPACES => data(NamespaceList::from_iter([Nsid(1)]).as_bytes()),
                Cns::NAMESPACE if identify.nsid == Nsid(1) => data(namespace().as_bytes()),
                Cns::NAMESPACE_DESCRIPTORS => {
                    let mut ids = NamespaceIdentifiers::default();
                    ids.uuid = Some(self.uuid);
                    data(ids.emit().as_bytes())
                }
                _ => data(&[]),
            },
            Some(AdminCommand::GetLogPage(request)) if request.log == LogId::ANA => {
                let group = AnaGroupDescriptor::new(1, self.ana, 0, 0);
                data(&[AnaHeader::new(0, 1).as_bytes(), group.as_bytes()].concat())
            }
            Some(AdminCommand::AsyncEventRequest) => Answer::Never,
            // Four queues, if that is the feature.
            Some(AdminCommand::SetFeatures(_)) => Answer::Result(0x0003_0003),
            Some(_) => data(&[]),
            None => match self.ana.path_error() {
                Some(status) => Answer::Fail(status),
                // A block starts with its address.
                None if seen.entry.opcode() == Opcode::READ => data(seen.entry.cdw10().as_bytes()),
                None => data(&[]),
            },
        }
    }

    fn fabrics_result(&mut self, command: FabricsCommand) -> u64 {
        match command {
            FabricsCommand::Connect(_) => CONTROLLER.into(),
            FabricsCommand::PropertyGet { property, .. } => match property {
                Property::CAP => Capabilities(0).with_mqes(127).with_timeout(3).0,
                Property::CSTS => self.status.0.into(),
                _ => 0x0002_0000,
            },
            FabricsCommand::PropertySet { value, .. } => {
                let configuration = Configuration(value as u32);
                self.status = ControllerStatus(0).with_ready(configuration.enable());
                if configuration.shutdown() != Shutdown::NONE {
                    self.status = self.status.with_shutdown(ShutdownStatus::COMPLETE);
                }
                0
            }
            _ => 0,
        }
    }
}

pub(crate) fn namespace() -> IdentifyNamespace {
    let mut namespace = IdentifyNamespace::default();
    namespace.nsze.set(2048);
    namespace.ncap.set(2048);
    namespace.anagrpid.set(1);
    namespace.lbaf[0] = LbaFormat::new(512).unwrap();
    namespace
}
