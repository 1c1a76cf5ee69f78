//! The loop of one connection: take all that has arrived, run it, and send the completions together.

mod pause;

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use nvme_proto::Status;
use nvmeof_io::{Buffer, Interest, Registration};
use nvmeof_transport::Error as TransportError;
use nvmeof_transport::target::Event;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, Sleep, sleep, timeout};

use self::pause::Admitted;
pub(super) use self::pause::Brought;
use super::Connection;
use super::dispatch::{Dispatcher, Work};
use super::migration::Migration;
use super::panics::{Panic, catch};
use super::requests::Requests;
use super::timeouts::{Active, Expiry, Progress, STALLED_TICKS, TICK, Timeouts, next_tick};
use super::turn::Turn;
use crate::command::{Command, LiveQueue, Phase, Record};
use crate::model::handover::Pause;
use crate::model::queue::Order;

/// Completions leave once there are this many, or as many bytes as the fabric wants, even if more
/// commands wait. The host then works on them while we do the rest.
const BATCH_COMPLETIONS: usize = 64;
/// How long each step of closing may take before the host is cut off.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
pub(super) enum End {
    #[error("the target closed it")]
    Closed,
    /// Only its time on this worker has ended. It has no command there, and nothing unsent.
    #[error("it is moving to worker {0}")]
    Moving(usize),
    /// Only its rounds have ended, and [`Driver::serve`] never returns this.
    #[error("it is pausing")]
    Pausing,
    #[error("another process has it")]
    HandedOver,
    #[error(transparent)]
    Expired(Expiry),
    #[error(transparent)]
    Transport(TransportError),
    #[error(transparent)]
    Panic(#[from] Panic),
}

pub(super) struct Driver<F> {
    connection: Rc<Connection>,
    registration: Registration,
    orders: mpsc::UnboundedReceiver<Order>,
    migration: Migration,
    dispatcher: Dispatcher,
    /// Makes the future of a command, whose type cannot be named.
    run: fn(Rc<Connection>, Rc<Record>, Work) -> F,
    requests: Requests<F>,
    timeouts: Timeouts,
    timer: Pin<Box<Sleep>>,
    /// The interval that the timer was set for, while it runs.
    armed: Option<Duration>,
    /// Whether the fabric still had something to send when it was last told to.
    has_unsent: bool,
    /// The order that it has yet to answer. A handover waits for as long as this is held.
    pause: Option<Box<Pause>>,
    /// The commands whose data another process has asked for.
    fetching: Vec<Admitted>,
    /// Held from when it closes until its last command has ended.
    lingering: Option<watch::Receiver<()>>,
}

impl<F: Future<Output = ()>> Driver<F> {
    pub(super) fn new(
        connection: Rc<Connection>,
        registration: Registration,
        orders: mpsc::UnboundedReceiver<Order>,
        accepted: Instant,
        run: fn(Rc<Connection>, Rc<Record>, Work) -> F,
    ) -> Self {
        Self {
            timeouts: Timeouts::new(accepted, &connection.target.limits),
            connection,
            registration,
            orders,
            migration: Migration::default(),
            dispatcher: Dispatcher::default(),
            run,
            requests: Requests::new(),
            timer: Box::pin(sleep(Duration::ZERO)),
            armed: None,
            has_unsent: false,
            pause: None,
            fetching: Vec::new(),
            lingering: None,
        }
    }

    pub(super) async fn serve(&mut self, brought: Brought) -> End {
        // Nothing is awaited before the next flush, since these may borrow from a backend.
        if let Err(panic) = catch(|| self.start_brought(brought)) {
            return panic.into();
        }
        loop {
            let mut end = poll_fn(|cx| match catch(|| self.round(cx)) {
                Ok(Ok(())) => Poll::Pending,
                Ok(Err(end)) => Poll::Ready(end),
                Err(panic) => Poll::Ready(panic.into()),
            })
            .await;
            // A pause ends in another if a handover follows one that was given up.
            loop {
                let End::Pausing = end else { return end };
                let Err(next) = Box::pin(self.pause()).await else { break };
                end = next;
            }
        }
    }

    fn round(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        self.obey_orders(cx)?;
        if !self.migration.held.is_empty() && self.migration.destination().is_none() {
            self.accept_held()?;
        }
        let (mut turn, mut commands) = (Turn::default(), 0);
        while !turn.is_over() {
            // Matched where it lies: each move of a command costs a stall in the store buffer.
            let event = match &mut *self.connection.fabric.borrow_mut() {
                Some(queue) => queue.poll_event(cx),
                None => return Err(End::Closed),
            };
            match event {
                Poll::Ready(Ok(Event::Command { tag, ref entry, length, .. })) => {
                    let command =
                        Command { tag, entry: *entry, length: length.unwrap_or(0) as usize };
                    turn.count(&command);
                    commands += 1;
                    match self.migration.destination() {
                        None => self.accept(&command, length.map(drop))?,
                        Some(_) => self.migration.held.push((command, length.map(drop))),
                    }
                }
                Poll::Ready(Ok(Event::Data { tag, data, .. })) => {
                    turn.count_bytes(data.as_ref().map_or(0, |it| it.len()));
                    if let Some(data) = self.requests.deliver(tag, data) {
                        self.start_fetched(tag, data);
                    }
                }
                Poll::Ready(Ok(_)) => turn.count_bytes(0),
                Poll::Ready(Err(error)) => return Err(End::Transport(error)),
                Poll::Pending => break,
            }
            let (completions, bytes) = self.connection.unflushed.get();
            if completions >= BATCH_COMPLETIONS
                || bytes >= self.connection.life.endpoint.fabric.batch_size
            {
                self.flush(cx)?;
            }
        }
        let has_resumed = self.run_woken(cx);
        self.flush(cx)?;
        if self.connection.life.state().is_disconnecting() {
            match self.requests.len() {
                0 => return Err(End::Closed),
                1 => self.connection.life.drained.notify_one(),
                _ => {}
            }
        }
        if turn.is_over() {
            self.registration.yield_now(cx.waker());
        }
        self.check_timeouts(cx)?;
        self.tell_worker(cx, (turn.has_begun() || has_resumed).then_some(commands));
        if let Some(share) = self.registration.take_share() {
            self.consider_moving(share);
        }
        self.migration.destination().map_or(Ok(()), |worker| self.leave_for(cx, worker))
    }

    #[cold]
    fn consider_moving(&mut self, share: f32) {
        let connection = &self.connection;
        if self.migration.destination().is_none()
            && self.pause.is_none()
            && self.fetching.is_empty()
            && connection.life.state().live().is_some_and(|queue| !queue.is_admin())
            // The second half of a fused pair must not be held apart from the first.
            && self.dispatcher.first_half.is_none()
            && connection.with_fabric(|queue| queue.can_detach()) == Some(true)
        {
            self.migration.consider(&connection.assignment.borrow(), share);
        }
    }

    #[cold]
    fn leave_for(&mut self, cx: &mut Context<'_>, worker: usize) -> Result<(), End> {
        if self.requests.is_empty() && !self.has_unsent {
            return Err(End::Moving(worker));
        }
        if self.migration.gives_up(cx) {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    #[cold]
    fn accept_held(&mut self) -> Result<(), End> {
        let held = std::mem::take(&mut self.migration.held);
        held.into_iter().try_for_each(|(command, sgl)| self.accept(&command, sgl))
    }

    /// What goes with a queue that is [moving](End::Moving).
    pub(super) fn into_parts(self) -> (mpsc::UnboundedReceiver<Order>, Brought) {
        (self.orders, Brought::held(self.migration.held))
    }

    /// Gives the commands that wait a turn apart from the new ones, so that neither kind starves the
    /// other. Says whether any went on.
    #[inline]
    fn run_woken(&mut self, cx: &Context<'_>) -> bool {
        let turn = self.requests.run_woken(cx);
        if turn.is_over() {
            self.registration.yield_now(cx.waker());
        }
        turn.has_begun()
    }

    /// Says how many commands this round took, if it did anything, and what the next one waits for.
    fn tell_worker(&self, cx: &Context<'_>, commands: Option<u32>) {
        let (connection, registration) = (&self.connection, &self.registration);
        registration.set_interest(match self.requests.has_submitted() {
            true => Interest::Backend,
            false if connection.life.endpoint.fabric.is_polled => Interest::Timers,
            false => Interest::Socket,
        });
        if let Some(commands) = commands {
            registration.note_work(commands);
        }
        if registration.is_alone() && connection.with_fabric(|it| it.expect_event()) == Some(true) {
            registration.poll_directly(cx.waker());
        }
    }

    #[inline]
    fn accept(&mut self, command: &Command, sgl: Result<(), Status>) -> Result<(), End> {
        if !self.connection.count_arrival(command) {
            return Err(End::Closed);
        }
        self.start(command, sgl, None);
        Ok(())
    }

    /// `data` is that of the command, if another process has fetched it.
    #[inline(always)]
    fn start(&mut self, command: &Command, sgl: Result<(), Status>, data: Option<Buffer>) {
        let connection = &self.connection;
        if let Some(work) = self.dispatcher.dispatch(connection, command, sgl) {
            let (first_half, grant) = (self.dispatcher.first_half.take(), work.grant());
            let record = Record {
                first_half,
                grant,
                ..Record::new(*command, connection.metering.arrival())
            };
            if let Some(data) = data {
                record.advance(Phase::Fetched);
                record.data.set(Some(Ok(data)));
            }
            self.requests.start(record, |record| (self.run)(Rc::clone(connection), record, work));
        }
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        if let Some(panic) = self.requests.panic.take() {
            return Err(panic.into());
        }
        self.connection.prepare_flush();
        let flushed = self.connection.with_fabric(|queue| queue.poll_flush(cx));
        self.has_unsent = matches!(flushed, Some(Poll::Pending));
        match flushed {
            Some(Poll::Ready(Err(error))) => Err(End::Transport(error)),
            _ => Ok(()),
        }
    }

    fn obey_orders(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        while !self.connection.life.endpoint.handle.is_closed() {
            let (id, answer) = match self.orders.poll_recv(cx) {
                Poll::Ready(Some(Order::Abort(id, answer))) => (id, answer),
                Poll::Ready(Some(Order::Pause(order))) => {
                    self.pause = Some(order);
                    return Err(End::Pausing);
                }
                _ => break,
            };
            let is_aborted = self.requests.abort(id);
            // The aborted command's completion must be on its way before that of the Abort.
            self.flush(cx)?;
            _ = answer.send(is_aborted);
        }
        if self.connection.life.endpoint.handle.is_closed() { Err(End::Closed) } else { Ok(()) }
    }

    fn check_timeouts(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        loop {
            let (connection, state) = (&self.connection, self.connection.life.state());
            let keep_alive = state.live().filter(|it| it.is_admin());
            let keep_alive = keep_alive.map(|queue| &queue.controller.keep_alive);
            let active = Active {
                connect: state.is_connecting(),
                kato: keep_alive.and_then(|timer| timer.kato()),
                holds_buffers: connection.admission.holds_buffers(),
                has_submitted: self.requests.has_submitted(),
                lone_fuse: self.dispatcher.lone_half(),
            };
            let Some(interval) = active.interval() else { return Ok(()) };
            if self.armed.is_none_or(|armed| interval < armed) {
                let epoch = self.connection.target.started;
                self.timer.as_mut().reset(next_tick(epoch, interval, Instant::now()));
                self.armed = Some(interval);
            }
            if self.timer.as_mut().poll(cx).is_pending() {
                return Ok(());
            }
            self.armed = None;
            self.report_stalls();
            let in_storage = |phase| matches!(phase, Phase::Locking | Phase::Submitted);
            let fetch =
                |phase| if let Phase::Fetching(number) = phase { Some(number) } else { None };
            let progress = Progress {
                is_silent: keep_alive.is_some_and(|timer| !timer.check()),
                buffers_returned: connection.admission.released(),
                waits_for_storage: self.requests.phases().any(in_storage),
                oldest_fetch: self.requests.phases().filter_map(fetch).min(),
                has_unsent: self.has_unsent,
                buffers_are_wanted: connection.admission.has_waiters(),
                others_need_buffers: connection.admission.holds_others_up()
                    || connection.with_fabric(|queue| queue.holds_others_up()) == Some(true),
            };
            if self.timeouts.are_buffers_kept(Instant::now(), active, progress)
                && let Some(LiveQueue { controller, .. }) = state.live().map(|it| &**it)
            {
                throttled!(
                    warn,
                    "commands wait for buffers that completed commands of {controller} still \
                     hold: a backend must drop the buffer of a write when that completes"
                );
            }
            drop(state);
            match self.timeouts.check(Instant::now(), active, progress) {
                None => {}
                Some(Expiry::Fuse) => {
                    self.dispatcher.give_up_on_second_half(&self.connection);
                    self.flush(cx)?;
                }
                Some(expiry) => return Err(End::Expired(expiry)),
            }
        }
    }

    fn report_stalls(&self) {
        let state = self.connection.life.state();
        let Some(queue) = state.live() else { return };
        for channel in self.requests.tick(STALLED_TICKS).filter_map(|it| queue.channels.get(it)) {
            if channel.namespace().note_stall() {
                let name = channel.export.describe(&queue.controller.subsystem.nqn);
                throttled!(warn, "{name} is stalled: its backend does not finish commands");
            }
        }
    }

    /// Drops the commands that no backend has, and closes the connection.
    pub(super) async fn close(&mut self, end: &End) {
        let connection = Rc::clone(&self.connection);
        let handover = &connection.target.handover;
        self.registration.set_interest(Interest::Backend);
        self.requests.cancel_unsubmitted();
        self.lingering = self.requests.has_submitted().then(|| handover.lingering.subscribe());
        self.pause = None;
        self.orders.close();
        while self.orders.try_recv().is_ok() {}

        if let End::Closed = end {
            // The host is still there, and is spared a retry for each completion that reaches it.
            _ = timeout(CLOSE_TIMEOUT, poll_fn(|cx| self.poll_completions(cx))).await;
        }
        // From here on completions go nowhere.
        if let Some(mut queue) = connection.fabric.take() {
            let closed = poll_fn(|cx| {
                // A fabric that has panicked is only dropped.
                let is_usable = !matches!(end, End::Panic(_));
                let closed =
                    if is_usable { catch(|| queue.poll_close(cx))? } else { Poll::Ready(()) };
                self.poll_submitted(cx);
                closed.map(Ok)
            });
            if let Ok(Err(panic)) = timeout(CLOSE_TIMEOUT, closed).await {
                self.report(&panic);
            }
            _ = catch(|| drop(queue)).inspect_err(|panic| self.report(panic));
        }
    }

    /// Waits for the commands that outlive the connection.
    pub(super) async fn drain(&mut self) {
        while timeout(TICK, poll_fn(|cx| self.poll_drained(cx))).await.is_err() {
            self.report_stalls();
        }
    }

    fn poll_drained(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.poll_submitted(cx);
        self.connection.prepare_flush();
        if self.requests.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_completions(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_submitted(cx);
        let flushed = catch(|| self.flush(cx)).inspect_err(|panic| self.report(panic));
        let has_failed = !matches!(flushed, Ok(Ok(())));
        if has_failed || self.requests.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Gets on with the commands that outlive the connection.
    fn poll_submitted(&mut self, cx: &Context<'_>) {
        self.run_woken(cx);
        if let Some(panic) = self.requests.panic.take() {
            self.report(&panic);
        }
        if self.requests.is_empty()
            && let Some(queue) = self.connection.life.state().live()
        {
            queue.instance.take();
        }
        self.lingering.take_if(|_| self.requests.is_empty());
    }

    fn report(&self, panic: &Panic) {
        panic.report(&self.connection.target.stats, self.connection.life.endpoint.peer);
    }
}
