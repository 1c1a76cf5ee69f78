//! Facts about this machine's network, for `doctor` and `bench`. Nothing here judges or changes
//! anything, and nothing is sent to another machine.

pub(crate) mod family;
#[cfg(test)]
pub(crate) mod fixture;
pub(crate) mod interface;
pub(crate) mod kernel;
mod netlink;
pub(crate) mod pci;
pub(crate) mod rdma;
pub(crate) mod system;
mod tree;

use self::kernel::{Kernel, Linux};
pub(crate) use self::tree::Directory;

/// Where facts come from. Tests replace both sources.
pub(crate) struct Machine {
    pub(crate) root: Directory,
    pub(crate) kernel: Box<dyn Kernel>,
}

impl Machine {
    pub(crate) fn this() -> Self {
        Self { root: Directory::root("/"), kernel: Box::new(Linux) }
    }
}
