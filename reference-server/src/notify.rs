//! Telling systemd how the server is doing. Without `NOTIFY_SOCKET` this does nothing.

use sd_notify::NotifyState;

pub(crate) fn ready() {
    send(&[NotifyState::Ready]);
}

pub(crate) fn reloading() {
    // `Type=notify-reload` tells by the time that this is the reload that it asked for.
    let now = NotifyState::monotonic_usec_now();
    send(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

/// Makes another process the service's main one, so that this one's exit is not its end.
pub(crate) fn hand_over(pid: u32) {
    send(&[NotifyState::MainPid(pid)]);
}

pub(crate) fn stopping() {
    send(&[NotifyState::Stopping]);
}

fn send(states: &[NotifyState]) {
    if let Err(cause) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {cause}");
    }
}
