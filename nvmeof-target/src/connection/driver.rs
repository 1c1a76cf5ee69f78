//! The loop of one connection: take all that has arrived, run it, and send the answers together.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use nvme_proto::{QueueId, Status};
use nvmeof_io::{Interest, Registration};
use nvmeof_transport::Error as TransportError;
use nvmeof_transport::target::Event;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::dispatch::{Dispatcher, Work};
use super::link::Order;
use super::panics::{Panic, catch};
use super::state::Phase;
use super::tasks::Tasks;
use super::watchdog::{Concerns, Expiry, Progress, Watchdog, next_look};
use super::{Command, Connection};

/// After this many events the worker's other connections get a turn.
const EVENTS_PER_ROUND: usize = 256;
/// Answers leave once there are this many, or as many bytes as the fabric wants, even if more
/// commands wait. The host then works on them while we do the rest.
const BATCH_ANSWERS: usize = 64;
/// How long each step of closing may take before the host is cut off.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
pub(super) enum End {
    #[error("the target closed it")]
    Closed,
    #[error(transparent)]
    Expired(Expiry),
    #[error(transparent)]
    Transport(TransportError),
    #[error(transparent)]
    Panic(#[from] Panic),
}

pub(super) struct Driver<F> {
    connection: Rc<Connection>,
    polling: Registration,
    orders: mpsc::UnboundedReceiver<Order>,
    dispatcher: Dispatcher,
    /// Makes the future of a command, whose type cannot be named.
    run: fn(Rc<Connection>, Command, Work) -> F,
    tasks: Tasks<F>,
    watchdog: Watchdog,
    timer: Pin<Box<Sleep>>,
    /// The interval that the timer was set for, while it runs.
    armed: Option<Duration>,
}

impl<F: Future<Output = ()>> Driver<F> {
    pub(super) fn new(
        connection: Rc<Connection>,
        polling: Registration,
        orders: mpsc::UnboundedReceiver<Order>,
        accepted: Instant,
        run: fn(Rc<Connection>, Command, Work) -> F,
    ) -> Self {
        Self {
            watchdog: Watchdog::new(accepted, &connection.shared().limits),
            connection,
            polling,
            orders,
            dispatcher: Dispatcher::default(),
            run,
            tasks: Tasks::new(),
            timer: Box::pin(sleep(Duration::ZERO)),
            armed: None,
        }
    }

    pub(super) async fn serve(&mut self) -> End {
        poll_fn(|cx| match catch(|| self.round(cx)) {
            Ok(Ok(())) => Poll::Pending,
            Ok(Err(end)) => Poll::Ready(end),
            Err(panic) => Poll::Ready(panic.into()),
        })
        .await
    }

    fn round(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        self.obey_orders(cx)?;
        let mut events = 0;
        while events < EVENTS_PER_ROUND {
            // Matched where it lies: each move of a command costs a stall in the store buffer.
            match self.connection.poll_event(cx) {
                Poll::Ready(Ok(Event::Command { tag, ref entry, length, .. })) => {
                    let command =
                        Command { tag, entry: *entry, length: length.unwrap_or(0) as usize };
                    self.accept(&command, length.map(drop))?;
                }
                Poll::Ready(Ok(Event::Data { tag, data, .. })) => {
                    self.tasks.resume(self.connection.deliver(tag, data));
                }
                Poll::Ready(Ok(_)) => {}
                Poll::Ready(Err(error)) => return Err(End::Transport(error)),
                Poll::Pending => break,
            }
            events += 1;
            let (answers, bytes) = self.connection.unflushed.get();
            if answers >= BATCH_ANSWERS || bytes >= self.connection.fabric.batch_size {
                self.flush(cx)?;
            }
        }
        let has_resumed = self.tasks.run_woken(cx);
        self.flush(cx)?;
        if self.connection.is_leaving.get() && self.tasks.is_empty() {
            return Err(End::Closed);
        }
        if events == EVENTS_PER_ROUND {
            cx.waker().wake_by_ref();
        }
        self.watch(cx)?;
        self.tell_poller(cx, events > 0 || has_resumed);
        Ok(())
    }

    /// Says what this round did, and what the next one waits for.
    fn tell_poller(&self, cx: &Context<'_>, has_worked: bool) {
        let (connection, polling) = (&self.connection, &self.polling);
        polling.set_interest(match connection.has_submitted() {
            true => Interest::Backend,
            false if connection.fabric.is_polled => Interest::Timers,
            false => Interest::Socket,
        });
        if has_worked {
            polling.note_work();
        }
        if polling.is_alone() && connection.with_queue(|queue| queue.expect_event()) == Some(true) {
            polling.poll_directly(cx.waker());
        }
    }

    #[inline]
    fn accept(&mut self, command: &Command, sgl: Result<(), Status>) -> Result<(), End> {
        let connection = &self.connection;
        if !connection.count_arrival() {
            return Err(End::Closed);
        }
        if let Some(work) = self.dispatcher.dispatch(connection, command, sgl) {
            assert!(!self.tasks.has(command.tag), "the fabric reused the tag of a running command");
            connection.track(command, command.tag, work.is_abortable());
            self.tasks.start(command.tag, (self.run)(Rc::clone(connection), *command, work));
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        if let Some(panic) = self.tasks.panic.take() {
            return Err(panic.into());
        }
        self.connection.prepare_flush();
        match self.connection.with_queue(|queue| queue.poll_flush(cx)) {
            Some(Poll::Ready(Err(error))) => Err(End::Transport(error)),
            _ => Ok(()),
        }
    }

    fn obey_orders(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        while !self.connection.link.is_closed() {
            let Poll::Ready(Some(Order::Abort(id, answer))) = self.orders.poll_recv(cx) else {
                break;
            };
            let mut is_aborted = false;
            for tag in self.connection.tags(|other, _| other == id) {
                is_aborted |= self.connection.abort(tag, Status::ABORT_REQUESTED);
                self.tasks.resume(tag);
            }
            // The aborted command's completion must be on its way before that of the Abort.
            self.flush(cx)?;
            _ = answer.send(is_aborted);
        }
        if self.connection.link.is_closed() { Err(End::Closed) } else { Ok(()) }
    }

    fn watch(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        loop {
            let session = self.connection.session();
            let admin = session.filter(|session| session.queue_id == QueueId::ADMIN);
            let concerns = Concerns {
                unconnected: session.is_none() || self.connection.clearance.is_pending(),
                keep_alive: admin.and_then(|session| session.controller.keep_alive.timeout()),
                holds_buffers: self.connection.lanes.holds_buffers(),
                lone_fuse: self.dispatcher.lone_half(),
            };
            let Some(interval) = concerns.interval() else { return Ok(()) };
            if self.armed.is_none_or(|armed| interval < armed) {
                let epoch = self.connection.shared().started;
                self.timer.as_mut().reset(next_look(epoch, interval, Instant::now()));
                self.armed = Some(interval);
            }
            if self.timer.as_mut().poll(cx).is_pending() {
                return Ok(());
            }
            self.armed = None;
            let in_storage = |_, phase| matches!(phase, Phase::Locking | Phase::Submitted);
            let progress = Progress {
                is_silent: admin.is_some_and(|session| !session.controller.keep_alive.check()),
                buffers_returned: self.connection.lanes.returned(),
                waits_for_storage: self.connection.any(in_storage),
                oldest_fetch: self.connection.oldest_fetch(),
                others_need_buffers: self.connection.others_need_buffers(),
            };
            match self.watchdog.check(Instant::now(), concerns, progress) {
                None => {}
                Some(Expiry::Fuse) => {
                    self.dispatcher.give_up_on_second_half(&self.connection);
                    self.flush(cx)?;
                }
                Some(expiry) => return Err(End::Expired(expiry)),
            }
        }
    }

    /// Drops the commands that no backend has, closes the connection, and waits for the rest.
    pub(super) async fn close(&mut self, end: &End) {
        let connection = Rc::clone(&self.connection);
        self.polling.set_interest(Interest::Backend);
        for tag in connection.tags(|_, phase| phase != Phase::Submitted) {
            self.tasks.cancel(tag);
            // Data that was fetched for it goes back to the pool now.
            connection.take_data(tag);
        }
        self.orders.close();
        while self.orders.try_recv().is_ok() {}

        if let End::Closed = end {
            // The host is still there, and is spared a retry for each answer that reaches it.
            _ = timeout(CLOSE_TIMEOUT, poll_fn(|cx| self.poll_answers(cx))).await;
        }
        // From here on completions go nowhere.
        if let Some(mut queue) = connection.queue.take() {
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
        poll_fn(|cx| {
            self.poll_submitted(cx);
            connection.prepare_flush();
            if self.tasks.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn poll_answers(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_submitted(cx);
        let flushed = catch(|| self.flush(cx)).inspect_err(|panic| self.report(panic));
        let has_failed = !matches!(flushed, Ok(Ok(())));
        if has_failed || self.tasks.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Gets on with the commands that outlive the connection.
    fn poll_submitted(&mut self, cx: &Context<'_>) {
        self.tasks.run_woken(cx);
        if let Some(panic) = self.tasks.panic.take() {
            self.report(&panic);
        }
        if self.tasks.is_empty()
            && let Some(session) = self.connection.session()
        {
            session.instance.take();
        }
    }

    fn report(&self, panic: &Panic) {
        panic.report(&self.connection.shared().tallies, self.connection.peer);
    }
}
