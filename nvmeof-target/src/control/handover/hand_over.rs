//! The old process's side. Until the last message, it can go back to serving from any step.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_io::{Parcel, clock};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use super::channel::{Channel, Message};
use super::{FORMAT, Report, exports, failed, outline};
use crate::config::OutageKind;
use crate::control::Control;
use crate::model::controller::Instance;
use crate::model::handover::{Pause, Paused, Stage, Verdict};
use crate::model::saved;
use crate::{Error, StateDir};

/// How long the new process has to check its configuration, and then to open its disks.
const HELLO_TIME: Duration = Duration::from_secs(10);
const READY_TIME: Duration = Duration::from_secs(30);
/// How long what no host waits for may take to end. I/O goes on meanwhile.
const SETTLE_TIME: Duration = Duration::from_secs(5);
/// How long hosts get to finish connecting. I/O goes on meanwhile.
const CONNECT_TIME: Duration = Duration::from_secs(1);
/// How long I/O pauses at most for the commands that have begun, and then for the new process.
/// Together they are less than half of Linux's keep-alive timeout.
const DRAIN_TIME: Duration = Duration::from_secs(1);
const TAKE_TIME: Duration = Duration::from_secs(1);
const TAKE_TIME_PER_CONNECTION: Duration = Duration::from_millis(1);

async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let late = |_| io::Error::other(format!("{what} within {} s", limit.as_secs()));
    timeout(limit, work).await.map_err(late)?
}

impl Control {
    pub(crate) async fn hand_over(
        &mut self,
        socket: UnixStream,
        parcel: Parcel,
    ) -> Result<Report, Error> {
        let mut channel = Channel::open(socket).map_err(failed)?;
        if self.target.handover.stage() != Stage::Serving {
            return Err(Error::HandedOver);
        }
        let had_keeper = !self.keeper.is_empty();
        let report = self.try_to_hand_over(&mut channel, parcel).await;
        if report.is_ok() {
            self.let_go().await;
        } else {
            self.target.handover.stage.send_replace(Stage::Serving);
            self.backends().for_each(|backend| backend.end_handover());
            if had_keeper {
                self.keep_intents();
            }
        }
        report.map_err(failed)
    }

    async fn try_to_hand_over(&mut self, channel: &mut Channel, own: Parcel) -> io::Result<Report> {
        let hello = channel.expect(Message::Hello);
        let hello = within(HELLO_TIME, "the new program did not answer", hello).await?;
        if !hello.record::<Vec<u32>>()?.contains(&FORMAT) {
            let cause = format!("the new program does not understand state of format {FORMAT}");
            return Err(io::Error::other(cause));
        }
        let offered = self.check_disks().await?;
        let offer = self.offer(own).await?;
        let ready = async {
            channel.send(Message::Offer, offer).await?;
            tracing::debug!("handover: the offer is sent");
            channel.expect(Message::Ready).await
        };
        within(READY_TIME, "the new program did not get ready", ready).await?;
        // The new process watches the disks by now, so no change falls between the two.
        if self.check_disks().await? != offered {
            return Err(io::Error::other("a disk has changed meanwhile"));
        }
        self.settle().await?;
        channel.reserve_descriptors(self.connections());

        let (began, (taken_over, verdict)) = (Instant::now(), Verdict::new());
        let paused = self.pause(verdict).await?;
        let (state, connections, disconnected) = self.state(paused)?;
        let (limit, shut) =
            (TAKE_TIME + TAKE_TIME_PER_CONNECTION * connections as u32, channel.door()?);
        let (deadline, late) = (Instant::now() + limit, || {
            io::Error::other(format!(
                "the new program did not take over within {} s",
                limit.as_secs()
            ))
        });
        timeout_at(deadline, channel.send(Message::State, state)).await.map_err(|_| late())??;
        tracing::debug!("handover: the state is sent");
        let mut taken = pin!(channel.expect(Message::Taken));
        let in_time = timeout_at(deadline, &mut taken).await;
        shut();
        let taken = match in_time {
            Ok(taken) => taken?,
            Err(_) => taken.await.map_err(|_| late())?,
        };
        taken_over.send_replace(true);
        // Nothing may fail from here on: this process would serve beside the new one.
        let excluded: saved::Excluded = taken.record().unwrap_or_default();
        Ok(Report {
            connections: connections.saturating_sub(excluded.connections),
            disconnected,
            excluded: excluded.controllers,
            pause: began.elapsed(),
        })
    }

    fn connections(&self) -> usize {
        self.target.topology.load().ports.iter().map(|port| port.status().connections).sum()
    }

    /// Looks at every disk, and returns what hosts see of them.
    async fn check_disks(&mut self) -> io::Result<Vec<saved::Namespace>> {
        drop(self.change(self.config.clone(), None).await.map_err(io::Error::other)?);
        self.check_health().await.map(|()| outline(&self.target.topology.load_full()))
    }

    /// The new process would know nothing of a failure, and serve what is left of the disk.
    async fn check_health(&self) -> io::Result<()> {
        let removing = self.target.removing.lock().values().next().cloned();
        if let Some((nqn, export)) = removing {
            return Err(io::Error::other(format!("{} is being removed", export.describe(&nqn))));
        }
        let all = exports(&self.target.topology.load_full()).into_iter();
        for (nqn, export, _) in all.filter(|(_, export, _)| export.outage.is_none()) {
            let blame = |cause| io::Error::other(format!("{}: {cause}", export.describe(&nqn)));
            if let Some(outage) = export.present_outage() {
                let is_stalled = outage.kind == OutageKind::Stalled;
                let advice = if is_stalled { "" } else { "; remove it first, or restart" };
                return Err(blame(format!("{}{advice}", outage.message)));
            }
            if export.namespace.intents.as_ref().is_some_and(|it| it.has_failed_sync()) {
                export
                    .namespace
                    .backend()
                    .begin_handover()
                    .await
                    .map_err(|it| blame(it.to_string()))?;
            }
        }
        Ok(())
    }

    async fn offer(&self, own: Parcel) -> io::Result<Parcel> {
        let (target, topology) = (&self.target, self.target.topology.load_full());
        let mut disks = Vec::new();
        for (nqn, export, _) in exports(&topology) {
            let blame = |cause| io::Error::other(format!("{}: {cause}", export.describe(&nqn)));
            disks.push(export.namespace.backend().begin_handover().await.map_err(blame)?);
        }
        let (ports, listeners) = self.ports.hand_over().await?;
        let lock = target.state_dir.as_ref().and_then(StateDir::lock_file);
        let lock = lock.map(|it| it.try_clone()).transpose()?;
        let offer = saved::Offer {
            format: FORMAT,
            server_id: target.state_dir.as_ref().map(StateDir::server_id),
            connections: self.connections(),
            uptime: target.uptime(),
            discovery_generation: target.discovery_service.generation(),
            history: target.history.copy(),
            ports,
            namespaces: outline(&topology),
        };
        let state_dir = lock.into_iter().fold(Parcel::default(), Parcel::with_descriptor);
        let [listeners, disks] = [listeners, disks].map(|it| Parcel::default().with_parts(it));
        Ok(Parcel::of(&offer)?.with_parts([own, state_dir, listeners, disks]))
    }

    /// Ends all that can be ended before I/O pauses.
    async fn settle(&mut self) -> io::Result<()> {
        let (handover, keeper) = (&self.target.handover, &mut self.keeper);
        let background = async {
            if !keeper.is_empty() {
                // Until there is a keeper again, a host that has no mark has each write flushed.
                keeper.shutdown().await;
                self.target.write_intents.save(true).await.map_err(io::Error::other)?;
            }
            handover.lingering.closed().await;
            Ok(())
        };
        within(SETTLE_TIME, "a disk did not finish its earlier commands", background).await?;
        handover.stage.send_replace(Stage::Leaving);
        _ = timeout(CONNECT_TIME, handover.connecting.closed()).await;
        Ok(())
    }

    /// Returns when nothing can reach a disk or the state directory any more.
    async fn pause(&self, verdict: Verdict) -> io::Result<Vec<Paused>> {
        let ((replies, mut answers), mut paused) = (mpsc::unbounded_channel(), Vec::new());
        let order = Pause { replies, deadline: Instant::now() + DRAIN_TIME, verdict };
        self.target.topology.load().ports.iter().for_each(|port| port.pause_connections(&order));
        drop(order);
        let quiet = async {
            while let Some(answer) = answers.recv().await {
                paused.push(answer?);
            }
            self.target.handover.lingering.closed().await;
            self.target.history.wait_for_write().await;
            self.check_health().await
        };
        // A little longer, so that a queue can name the disk that it has waited for.
        within(DRAIN_TIME * 11 / 10, "the commands did not finish", quiet).await.map(|()| paused)
    }

    /// With how many connections it has, and how many controllers it leaves out.
    fn state(&self, paused: Vec<Paused>) -> io::Result<(Parcel, usize, usize)> {
        let (target, taken) = (&self.target, clock::since_boot());
        let packed = paused.into_iter().filter_map(|it| Some((it.handle.id(), it.parcel?)));
        let mut packed: HashMap<_, _> = packed.collect();
        let (mut controllers, mut connections, mut disconnected) = (Vec::new(), 0, 0);
        for controller in target.controllers() {
            let Some((record, queues)) = controller.save() else { continue };
            let queues: Option<Vec<_>> = queues.iter().map(|it| packed.remove(&it.id())).collect();
            // Registrations stay behind, and their senders make them again only on a new connection.
            let is_central = controller.is_discovery() && target.discovery_service.is_central();
            match queues.filter(|_| !is_central) {
                Some(queues) => {
                    connections += queues.len();
                    controllers.push(Parcel::of(&record)?.with_parts(queues));
                }
                None => disconnected += 1,
            }
        }
        let subsystems = Vec::from_iter(target.topology.load().subsystems.values().map(Arc::clone));
        let subsystems = subsystems.into_iter().chain(target.discovery_subsystems());
        let state = saved::State {
            taken,
            cirn_prefix: Instance::prefix(),
            discovery_digest: target.discovery_service.digest(),
            subsystems: subsystems.map(|it| it.save()).collect(),
            write_intents: target.write_intents.copy(),
            stats: target.stats.save(),
            history: target.history.copy(),
        };
        let parts = [target.keyring.generated.pack(), controllers];
        let parts = parts.map(|it| Parcel::default().with_parts(it));
        Ok((Parcel::of(&state)?.with_parts(parts), connections, disconnected))
    }
}
