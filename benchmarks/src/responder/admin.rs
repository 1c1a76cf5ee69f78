//! Just enough of a controller for a host to find the disk.

use nvme_proto::identify::{Cns, IdentifyController, IdentifyNamespace, NamespaceList, SglSupport};
use nvme_proto::register::{Capabilities, Property};
use nvme_proto::{Nsid, SubmissionEntry};
use zerocopy::IntoBytes;

use crate::{BLOCK_SIZE, CAPSULE_DATA, DISK_SIZE};

/// What the Fabrics commands of one queue have set.
#[derive(Default)]
pub(crate) struct Session {
    pub(crate) is_io: bool,
    configuration: u32,
}

impl Session {
    pub(crate) fn fabrics(&mut self, entry: &SubmissionEntry) -> u64 {
        let (is_enabled, is_shut_down) = (self.configuration & 1, self.configuration >> 14 & 1);
        match (entry.fabrics_type(), Property(entry.cdw11())) {
            (0, _) => self.configuration = entry.cdw12(),
            (1, _) => self.is_io = entry.cdw10() >> 16 != 0,
            (_, Property::CAP) => {
                return Capabilities(0).with_mqes(255).with_nvm_command_set(true).0;
            }
            (_, Property::CC) => return self.configuration.into(),
            (_, Property::CSTS) => return (is_enabled | is_shut_down << 3).into(),
            _ => {}
        }
        0
    }
}

pub(crate) fn identify(cns: Cns) -> Vec<u8> {
    match cns {
        Cns::CONTROLLER => {
            let mut it = IdentifyController::default();
            it.mdts = (CAPSULE_DATA / 4096).ilog2() as u8;
            (it.ioccsz, it.maxcmd) = ((4 + CAPSULE_DATA as u32 / 16).into(), 256.into());
            it.nn = 1.into();
            it.sgls.set(SglSupport::all());
            it.as_bytes().to_vec()
        }
        Cns::NAMESPACE => {
            let mut it = IdentifyNamespace::default();
            [it.nsze, it.ncap] = [((DISK_SIZE / BLOCK_SIZE) as u64).into(); 2];
            it.lbaf[0].lbads = BLOCK_SIZE.ilog2() as u8;
            it.as_bytes().to_vec()
        }
        Cns::ACTIVE_NAMESPACES => NamespaceList::from_iter([Nsid(1)]).as_bytes().to_vec(),
        _ => vec![0; 4096],
    }
}
