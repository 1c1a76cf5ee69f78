//! Keeping keys out of core dumps.

use nvmeof_admin::Error;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

/// Call it before any key is read.
///
/// A limit on their size would not do, since the kernel ignores that when it pipes them to a
/// program. Nor would leaving some pages out: parsers and OpenSSL make copies of their own.
pub(crate) fn forbid_core_dumps() -> Result<(), Error> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .map_err(|cause| format!("cannot turn off core dumps, which hold keys: {cause}").into())
}
