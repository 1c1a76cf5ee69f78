//! Reservations that all servers of a disk keep in its backend's note.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use nvme_proto::log::ReservationNotificationType;
use nvmeof_backends::Sharing;
use nvmeof_fabrics::HostId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::rules::{MAX_REGISTRANTS, Notices, State};
use super::store::Record;
use crate::Uuid;

const FORMAT: u32 = 1;

pub(super) struct SharedStore {
    pub(super) sharing: Arc<dyn Sharing>,
    read: Mutex<Option<Read>>,
}

/// The note that was read last.
struct Read {
    bytes: Arc<[u8]>,
    sequence: u64,
    notices: VecDeque<Notice>,
}

#[derive(Default, Serialize, Deserialize)]
struct Note {
    format: u32,
    /// Counts the changes.
    sequence: u64,
    persistent: bool,
    state: Record,
    /// The latest, so that each server can tell its own hosts.
    notices: VecDeque<Notice>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Notice {
    sequence: u64,
    host_id: Uuid,
    #[serde(rename = "type")]
    kind: u8,
    abort: bool,
}

/// What has changed since the note was last read.
pub(super) struct News {
    pub(super) state: State,
    /// Each with whether it comes from a Preempt and Abort.
    pub(super) notices: Vec<(HostId, ReservationNotificationType, bool)>,
}

impl SharedStore {
    pub(super) fn new(sharing: Arc<dyn Sharing>) -> Self {
        Self { sharing, read: Mutex::new(None) }
    }

    /// Calls `publish` if the note has changed. No other call overtakes it.
    pub(super) fn catch_up(&self, publish: impl FnOnce(News)) -> io::Result<()> {
        let mut read = self.read.lock();
        let is_new = |bytes: &_| read.as_ref().is_none_or(|it| !Arc::ptr_eq(&it.bytes, bytes));
        let Some(bytes) = self.sharing.note().filter(is_new) else { return Ok(()) };
        let Note { sequence, persistent, state, notices, .. } = parse(&bytes)?;
        let state = state.into_state().ok_or_else(|| damaged("its reservation is impossible"))?;
        let known = read.as_ref().map_or(sequence, |it| it.sequence);
        let news = notices.iter().filter(|it| it.sequence > known).map(|it| {
            (HostId(it.host_id.into_bytes()), ReservationNotificationType(it.kind), it.abort)
        });
        publish(News { state: State { persistent, ..state }, notices: news.collect() });
        *read = Some(Read { bytes, sequence, notices });
        Ok(())
    }

    /// Stores the change that follows the note that was read last. It needs a tenure.
    pub(super) async fn store(&self, state: &State, told: &Notices, abort: bool) -> io::Result<()> {
        let last = self.read.lock().as_ref().map(|it| (it.sequence, it.notices.clone()));
        let (sequence, mut notices) = last.unwrap_or_default();
        let sequence = sequence.saturating_add(1);
        notices.extend(told.iter().map(|&(host, kind)| Notice {
            sequence,
            host_id: Uuid::from_bytes(host.0),
            kind: kind.0,
            abort,
        }));
        // Enough for one change that concerns everyone, and few after ordinary ones.
        notices.drain(..notices.len().saturating_sub(told.len().clamp(32, MAX_REGISTRANTS)));
        let (persistent, state) = (state.persistent, Record::of(state));
        let note = Note { format: FORMAT, sequence, persistent, state, notices };
        self.sharing.store_note(serde_json::to_vec(&note)?).await
    }
}

fn parse(bytes: &[u8]) -> io::Result<Note> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    if bytes.is_empty() {
        return Ok(Note::default());
    }
    match serde_json::from_slice(bytes).map_err(damaged)? {
        Head { format: FORMAT } => serde_json::from_slice(bytes).map_err(damaged),
        Head { format } => Err(io::Error::other(format!(
            "the reservations stored with the disk have format {format}, of a later release"
        ))),
    }
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the reservations stored with the disk are damaged: {cause}"))
}
