//! Erasing a namespace while it is served.

use std::io::{self, ErrorKind};

use nvmeof_backends::BlockIo;
use nvmeof_io::{Access, Worker};

use crate::model::TargetState;
use crate::model::handover::Stage;
use crate::{Nqn, Nsid};

pub(super) async fn erase(
    target: &TargetState,
    worker: &Worker,
    (subsystem, nsid): (Nqn, Nsid),
) -> io::Result<()> {
    let layout = target.subsystem(&subsystem).map(|it| it.layout.load_full());
    let export = layout.and_then(|it| it.exports.get(&nsid).cloned());
    let export = export.filter(|it| it.present_outage().is_none()).ok_or_else(|| {
        io::Error::new(ErrorKind::NotFound, format!("namespace {nsid} of {subsystem} is not up"))
    })?;
    let namespace = &export.namespace;
    let _in_use = (namespace.in_use.subscribe(), target.handover.lingering.subscribe());
    if target.handover.stage() != Stage::Serving {
        return Err(io::Error::new(ErrorKind::ResourceBusy, "a handover is under way"));
    }
    let disk = namespace.backend().open_on(worker).await?;
    let _tenure = match &namespace.sharing {
        Some(sharing) => Some(sharing.enter().await?),
        None => None,
    };
    // Another block size may later show a tail that hosts do not see now.
    let all = 0..namespace.backend().size();
    let _guard = namespace.ranges.lock(all.clone(), Access::Exclusive).await;
    if export.is_read_only() {
        return Err(ErrorKind::ReadOnlyFilesystem.into());
    }
    let _stepwise = namespace.stepwise.clone();
    disk.write_zeroes(all.clone(), true).await?;
    disk.flush().await?;
    if namespace.marks.touch(&all) {
        namespace.marks.set_uncorrectable(all, false).await.map_err(io::Error::other)?;
    }
    Ok(())
}
