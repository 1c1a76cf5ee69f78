//! A device that librdmacm has opened, and what it can do.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::control::Control;
use super::events::Listeners;
use super::id::RawId;
use super::sys::*;
use super::{Library, check, locality, set_nonblocking};

/// Drivers report the vendor's PCI id, except that Mellanox's report its IEEE one.
const BROADCOM: u32 = 0x14e4;
const MELLANOX: u32 = 0x02c9;
const SIW: u32 = 0x62_6d74;

/// One RDMA device. There is one of these for each device that is in use.
pub(crate) struct Device {
    pub(super) library: &'static Library,
    pub(super) context: NonNull<ibv_context>,
    /// A copy of the context, for its table of operations.
    pub(super) operations: ibv_context,
    attributes: ibv_device_attr,
    name: String,
    is_iwarp: bool,
    local_cpus: Vec<usize>,
    removed: AtomicBool,
    users: Mutex<Users>,
    pub(super) listeners: Listeners,
    pub(crate) control: Control,
    /// How many bytes the target's queues on it are estimated to pin.
    pub(crate) queue_memory: AtomicUsize,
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
                let device = unsafe { Self::open(id.library(), context) }?;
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
    unsafe fn open(
        library: &'static Library,
        context: NonNull<ibv_context>,
    ) -> io::Result<Arc<Self>> {
        let mut attributes = ibv_device_attr::default();
        // SAFETY: the context is open, and `attributes` is as large as the C structure.
        let result = unsafe { (library.ibv_query_device)(context.as_ptr(), &raw mut attributes) };
        check("query the RDMA device", result)?;
        // SAFETY: an open context and its device are valid, and these fields of them are constant.
        let (operations, device) = unsafe { (context.read(), context.as_ref().device.read()) };
        let name = device.name.map(|character| character.to_ne_bytes()[0]);
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        set_nonblocking(operations.async_fd)?;
        // SAFETY: the context is open, and so is its descriptor.
        let events = unsafe { BorrowedFd::borrow_raw(operations.async_fd) }.try_clone_to_owned()?;
        let (control, inbox) = Control::new()?;
        let device = Arc::new(Self {
            library,
            context,
            operations,
            attributes,
            local_cpus: locality::local_cpus(&Path::new("/sys/class/infiniband").join(&*name)),
            name: name.into_owned(),
            is_iwarp: device.transport_type == IBV_TRANSPORT_IWARP,
            removed: AtomicBool::new(false),
            users: Mutex::default(),
            listeners: Listeners::default(),
            control,
            queue_memory: AtomicUsize::new(0),
        });
        let (thread, weak) = (std::thread::Builder::new(), Arc::downgrade(&device));
        thread.name("rdma-control".to_owned()).spawn(move || inbox.serve(&weak, &events))?;
        Ok(device)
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

    /// The CPUs on its NUMA node.
    pub(crate) fn local_cpus(&self) -> &[usize] {
        &self.local_cpus
    }

    /// The completion vector for a new queue of this thread.
    pub(crate) fn next_vector(&self) -> usize {
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        locality::own_vector(&self.local_cpus).unwrap_or_else(|| TAKEN.fetch_add(1, Relaxed))
    }

    /// The most work requests in a receive queue.
    pub(crate) fn max_receives(&self) -> usize {
        count(self.attributes.max_qp_wr)
    }

    /// The most work requests in a send queue. The limit that mlx5 reports counts blocks of 64
    /// bytes, of which a request takes up to five, and the sum is rounded up to a power of two.
    pub(crate) fn max_sends(&self) -> usize {
        count(self.attributes.max_qp_wr) / 8
    }

    /// An upper bound on what the ring of a send queue pins.
    pub(crate) fn send_ring_size(&self, sends: usize) -> usize {
        match self.attributes.vendor_id {
            MELLANOX => (sends * 256).next_power_of_two(),
            // This is Broadcom's, and Intel's is smaller.
            _ => (sends + 129).next_power_of_two() * 144,
        }
    }

    /// The most entries in a completion queue.
    pub(crate) fn max_completions(&self) -> usize {
        count(self.attributes.max_cqe)
    }

    /// The most receives in a shared receive queue, or none. iWARP ends a connection that finds
    /// the queue empty, where the others make the peer wait.
    pub(crate) fn max_shared_receives(&self) -> usize {
        let can_share = self.attributes.max_srq > 0 && !self.is_iwarp;
        if can_share { count(self.attributes.max_srq_wr) } else { 0 }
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

    /// Whether it has Send with Invalidate. Broadcom's claim it, but their library cannot post one.
    pub(crate) fn can_invalidate(&self) -> bool {
        self.attributes.device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS != 0
            && self.attributes.vendor_id != BROADCOM
    }

    /// Whether it is the kernel's rxe, which has no vendor.
    pub(crate) fn is_soft_roce(&self) -> bool {
        matches!(self.attributes.vendor_id, 0 | 0xff_ffff)
    }

    /// Whether it is the kernel's siw.
    pub(super) fn is_soft_iwarp(&self) -> bool {
        self.attributes.vendor_id == SIW
    }

    /// The completion flags that mean "the peer invalidated a key".
    pub(super) fn invalidation_flags(&self) -> u32 {
        // rxe passes on the kernel's own bit, which is not the one in the verbs header.
        IBV_WC_WITH_INV | if self.is_soft_roce() { 1 << 2 } else { 0 }
    }

    /// Whether its driver claims memory windows that belong to one queue pair.
    pub(super) fn claims_windows(&self) -> bool {
        self.attributes.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B != 0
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
