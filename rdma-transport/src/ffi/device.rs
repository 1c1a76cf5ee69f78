//! A device that librdmacm has opened, and what it can do.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::id::RawId;
use super::sys::*;
use super::{Library, check};

/// One RDMA device. There is one of these for each device that is in use.
pub(crate) struct Device {
    pub(super) library: &'static Library,
    pub(super) context: NonNull<ibv_context>,
    /// A copy of the context, for its table of operations.
    pub(super) operations: ibv_context,
    attributes: ibv_device_attr,
    name: String,
    is_iwarp: bool,
    removed: AtomicBool,
    users: Mutex<Users>,
}

/// librdmacm may close a context as soon as no id refers to it, so the last id to be dropped is
/// kept here for as long as other objects use the device.
#[derive(Default)]
struct Users {
    ids: usize,
    last_id: Option<RawId>,
}

// SAFETY: verbs contexts are thread-safe, and the copied fields never change.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    /// The device that `id` is bound to, if any. The caller owes it a call of `release`.
    pub(super) fn acquire(id: &RawId) -> io::Result<Option<Arc<Self>>> {
        static OPEN: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());
        let Some(context) = NonNull::new(id.fields().verbs) else { return Ok(None) };
        let mut open = OPEN.lock();
        open.retain(|device| device.strong_count() > 0);
        let known = open.iter().filter_map(Weak::upgrade).find(|known| known.context == context);
        let device = match known {
            Some(device) => device,
            None => {
                // SAFETY: `id` keeps the context open, and `users` takes over from it below.
                let device = Arc::new(unsafe { Self::query(id.library(), context) }?);
                open.push(Arc::downgrade(&device));
                device
            }
        };
        let mut users = device.users.lock();
        *users = Users { ids: users.ids + 1, last_id: None };
        drop(users);
        Ok(Some(device))
    }

    /// Destroys an id that `acquire` was called for, now or when that becomes safe.
    pub(super) fn release(&self, id: RawId) {
        let mut users = self.users.lock();
        users.ids -= 1;
        if users.ids == 0 {
            users.last_id = Some(id);
        }
    }

    /// # Safety
    ///
    /// `context` stays open for as long as the result lives.
    unsafe fn query(library: &'static Library, context: NonNull<ibv_context>) -> io::Result<Self> {
        let mut attributes = ibv_device_attr::default();
        // SAFETY: the context is open, and `attributes` is as large as the C structure.
        let result = unsafe { (library.ibv_query_device)(context.as_ptr(), &raw mut attributes) };
        check("query the RDMA device", result)?;
        // SAFETY: an open context and its device are valid, and these fields of them are constant.
        let (operations, device) = unsafe { (context.read(), context.as_ref().device.read()) };
        let name = device.name.map(|character| character.to_ne_bytes()[0]);
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(Self {
            library,
            context,
            operations,
            attributes,
            name: name.to_string_lossy().into_owned(),
            is_iwarp: device.transport_type == IBV_TRANSPORT_IWARP,
            removed: AtomicBool::new(false),
            users: Mutex::default(),
        })
    }

    pub(super) fn mark_removed(&self) {
        self.removed.store(true, Relaxed);
    }

    /// The kernel's name for it, like `mlx5_0`.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.is_iwarp
    }

    /// The most work requests in a send or receive queue.
    pub(crate) fn max_requests(&self) -> usize {
        count(self.attributes.max_qp_wr)
    }

    /// The most entries in a completion queue.
    pub(crate) fn max_completions(&self) -> usize {
        count(self.attributes.max_cqe)
    }

    /// The most receives in a shared receive queue: none if the device has no such queues.
    pub(crate) fn max_shared_receives(&self) -> usize {
        if self.attributes.max_srq > 0 { count(self.attributes.max_srq_wr) } else { 0 }
    }

    /// The most RDMA READs that a queue pair can have outstanding.
    pub(crate) fn max_reads_issued(&self) -> u8 {
        read_depth(self.attributes.max_qp_init_rd_atom)
    }

    /// The most RDMA READs that a queue pair can answer at a time.
    pub(crate) fn max_reads_answered(&self) -> u8 {
        read_depth(self.attributes.max_qp_rd_atom)
    }

    /// Whether a message can be gathered from two pieces of memory.
    pub(crate) fn can_gather(&self) -> bool {
        self.attributes.max_sge >= 2
    }

    /// Whether it has Send with Invalidate.
    pub(crate) fn can_invalidate(&self) -> bool {
        self.attributes.device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS != 0
    }

    /// Whether it is the kernel's rxe, which has no vendor.
    pub(crate) fn is_soft_roce(&self) -> bool {
        matches!(self.attributes.vendor_id, 0 | 0xff_ffff)
    }

    /// The completion flags that mean "the peer invalidated a key".
    pub(super) fn invalidation_flags(&self) -> u32 {
        // rxe passes on the kernel's own bit, which is not the one in the verbs header.
        IBV_WC_WITH_INV | if self.is_soft_roce() { 1 << 2 } else { 0 }
    }

    /// Whether it has memory windows that belong to one queue pair.
    pub(crate) fn has_windows(&self) -> bool {
        self.attributes.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B != 0
            && self.operations.alloc_mw.is_some()
    }
}

impl Drop for Device {
    /// The kernel cannot finish removing a software device while a process has it open, and
    /// librdmacm has no call that closes one. So its descriptors are pointed at nothing.
    fn drop(&mut self) {
        if *self.removed.get_mut()
            && let Ok(nothing) = File::open("/dev/null")
        {
            for fd in [self.operations.cmd_fd, self.operations.async_fd] {
                // SAFETY: `users.last_id` keeps the context, so `fd` is still its descriptor. It
                // stays valid for librdmacm to close, and calls on it fail as on any lost device.
                unsafe { libc::dup3(nothing.as_raw_fd(), fd, libc::O_CLOEXEC) };
            }
        }
    }
}

fn count(value: c_int) -> usize {
    value.try_into().unwrap_or(0)
}

fn read_depth(value: c_int) -> u8 {
    // The connection manager has one byte for this, and gives 255 a meaning of its own.
    value.clamp(0, 128) as u8
}
