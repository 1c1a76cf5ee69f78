//! What a host needs to know about a namespace.

use nvme_proto::identify::{
    Cns, CommandSetId, DescriptorList, IdentifyNamespace, NamespaceAttributes, NamespaceIdentifiers,
};
use nvme_proto::{Nsid, Status};
use zerocopy::IntoBytes;

use crate::error::optional;
use crate::{Controller, Error};

/// What a host needs to know about a namespace, as it was when it was identified.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamespaceInfo {
    /// Its number.
    pub nsid: Nsid,
    /// Its size in blocks.
    pub blocks: u64,
    /// The size of a block in bytes.
    pub block_size: u32,
    /// The most blocks that one read or write moves.
    pub max_blocks: u32,
    /// What tells it from every other disk.
    pub identifiers: NamespaceIdentifiers,
    /// Its ANA group, or zero if it has none.
    pub ana_group: u32,
    /// Whether it refuses writes.
    pub read_only: bool,
}

impl Controller {
    /// Identifies a namespace. One with metadata, or of another command set than NVM, is
    /// [`Error::Unsupported`].
    pub async fn namespace_info(&self, nsid: Nsid) -> Result<NamespaceInfo, Error> {
        if nsid == Nsid::NONE || nsid == Nsid::BROADCAST {
            return Err(Error::NoNamespace(nsid));
        }
        let identity: Box<IdentifyNamespace> = match self.identify(Cns::NAMESPACE, nsid).await {
            Err(Error::Status(status)) if status.code() == Status::INVALID_NAMESPACE => {
                return Err(Error::NoNamespace(nsid));
            }
            identity => identity?,
        };
        if identity.ncap == 0 {
            return Err(Error::NoNamespace(nsid));
        }
        let identifiers = self.namespace_identifiers(nsid, &identity).await?;

        let unsupported = |what: &str| Error::Unsupported(format!("namespace {nsid} {what}"));
        if identifiers.csi.is_some_and(|csi| csi != CommandSetId::NVM) {
            return Err(unsupported("is not of the NVM command set"));
        }
        if identity.lba_format().is_some_and(|format| format.ms != 0) {
            return Err(unsupported("has metadata"));
        }
        let block_size = identity.block_size().ok_or_else(|| unsupported("has no valid format"))?;
        let max_blocks = self.max_transfer() as u32 / block_size;
        if max_blocks == 0 {
            return Err(unsupported("has blocks too large to transfer"));
        }
        Ok(NamespaceInfo {
            nsid,
            blocks: identity.nsze.get(),
            block_size,
            max_blocks,
            identifiers,
            ana_group: identity.anagrpid.get(),
            read_only: identity.nsattr.contains(NamespaceAttributes::WRITE_PROTECTED),
        })
    }

    /// Controllers before NVMe 1.3 have no descriptor list, only the fields of `identity`.
    async fn namespace_identifiers(
        &self,
        nsid: Nsid,
        identity: &IdentifyNamespace,
    ) -> Result<NamespaceIdentifiers, Error> {
        let list =
            optional(self.identify::<DescriptorList>(Cns::NAMESPACE_DESCRIPTORS, nsid).await)?;
        let list = list.as_deref().map_or(&[][..], IntoBytes::as_bytes);
        let mut found = NamespaceIdentifiers::parse(list).map_err(Error::protocol)?;
        found.uuid = found.uuid.filter(is_set);
        found.nguid = found.nguid.or(Some(identity.nguid)).filter(is_set);
        found.eui64 = found.eui64.or(Some(identity.eui64)).filter(is_set);
        Ok(found)
    }
}

fn is_set<const N: usize>(identifier: &[u8; N]) -> bool {
    *identifier != [0; N]
}
