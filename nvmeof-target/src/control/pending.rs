//! What a change leaves to be waited for.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use crate::Error;

/// Tells a change how one of its disks has fared. Dropping it says that all is well.
pub(super) type Report = oneshot::Sender<Result<(), Error>>;

/// The disks that a change still waits for, after its configuration has come into force.
///
/// They go on opening and closing if this is dropped, and their errors are then logged.
#[derive(Debug, Default)]
#[must_use = "a removed disk is not flushed until this has been waited for"]
pub struct Pending(VecDeque<oneshot::Receiver<Result<(), Error>>>);

impl Pending {
    /// Waits until each disk that the change added is open, and each that it removed is flushed
    /// and closed. Returns the first error, and logs the others.
    pub async fn wait(mut self) -> Result<(), Error> {
        let mut first = Ok(());
        while let Some(report) = self.0.front_mut() {
            match (report.await, &first) {
                (Ok(Err(error)), Ok(())) => first = Err(error),
                (Ok(Err(error)), Err(_)) => tracing::error!("{error}"),
                _ => {}
            }
            self.0.pop_front();
        }
        first
    }

    /// An error that has been reported already.
    pub(super) fn first_error(&mut self) -> Option<Error> {
        self.0.iter_mut().find_map(|report| report.try_recv().ok()?.err())
    }

    pub(super) fn add(&mut self) -> Report {
        let (report, receiver) = oneshot::channel();
        self.0.push_back(receiver);
        report
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        while let Some(error) = self.first_error() {
            tracing::error!("{error}");
        }
    }
}
