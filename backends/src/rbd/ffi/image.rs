//! An open RBD image, and requests on it.

use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::sync::Arc;
use std::{io, ptr};

use tokio::sync::oneshot;

use super::library::{ConfigOption, Library, Raw, Text};
use super::{Pool, c_string, check, text_from};

/// `RBD_WRITE_ZEROES_FLAG_THICK_PROVISION`
const KEEP_ALLOCATED: c_int = 1;
/// `RBD_LOCK_MODE_EXCLUSIVE`
const EXCLUSIVE: c_int = 0;

type Callback = Box<dyn Fn() + Send + Sync>;

pub(crate) struct Image {
    pool: Arc<Pool>,
    raw: Raw,
    /// librbd has the callback's address, so it must not move.
    updates: Option<(u64, Arc<Callback>)>,
}

// SAFETY: librbd locks inside every call on an image handle.
unsafe impl Send for Image {}
// SAFETY: as above.
unsafe impl Sync for Image {}

/// A request owns its memory, so that its caller can stop waiting for a cluster that has gone.
pub(crate) enum Request {
    Read { offset: u64, length: usize },
    Write { offset: u64, data: Vec<u8> },
    Discard(Range<u64>),
    WriteZeroes { range: Range<u64>, deallocate: bool },
}

struct Pending {
    library: &'static Library,
    /// What is written, or room for what is read.
    memory: Vec<u8>,
    read_length: Option<usize>,
    outcome: oneshot::Sender<io::Result<Vec<u8>>>,
}

impl Image {
    pub(crate) fn named(pool: Arc<Pool>, name: &str, read_only: bool) -> io::Result<Self> {
        let library = pool.library();
        Self::open(
            pool,
            name,
            if read_only { library.rbd_open_read_only } else { library.rbd_open },
        )
    }

    pub(crate) fn with_id(pool: Arc<Pool>, id: &str, read_only: bool) -> io::Result<Self> {
        let library = pool.library();
        let open =
            if read_only { library.rbd_open_by_id_read_only } else { library.rbd_open_by_id };
        Self::open(pool, id, open)
    }

    fn open(
        pool: Arc<Pool>,
        name: &str,
        open: unsafe extern "C" fn(Raw, Text, *mut Raw, Text) -> c_int,
    ) -> io::Result<Self> {
        let (name, mut raw) = (c_string(name)?, ptr::null_mut());
        // SAFETY: the pool is live, `name` is a C string, and null stands for no snapshot.
        check(unsafe { open(pool.raw, name.as_ptr(), &raw mut raw, ptr::null()) })?;
        Ok(Self { pool, raw, updates: None })
    }

    pub(crate) fn id(&self) -> io::Result<String> {
        // SAFETY: the handle is live, and the buffer is as long as it is said to be.
        text_from(|buffer, length| unsafe {
            (self.pool.library().rbd_get_id)(self.raw, buffer, length)
        })
    }

    pub(crate) fn size(&self) -> io::Result<u64> {
        let mut size = 0;
        // SAFETY: the handle is live, and `size` is writable.
        check(unsafe { (self.pool.library().rbd_get_size)(self.raw, &raw mut size) }).map(|_| size)
    }

    pub(crate) fn snapshot_id(&self, name: &str) -> io::Result<u64> {
        let (name, mut id) = (c_string(name)?, 0);
        // SAFETY: the handle is live, `name` is a C string and `id` is writable.
        check(unsafe {
            (self.pool.library().rbd_snap_get_id)(self.raw, name.as_ptr(), &raw mut id)
        })
        .map(|_| id)
    }

    pub(crate) fn show_snapshot(&self, id: u64) -> io::Result<()> {
        // SAFETY: the handle is live.
        check(unsafe { (self.pool.library().rbd_snap_set_by_id)(self.raw, id) }).map(drop)
    }

    /// Gives up librbd's own lock, if this client has it.
    pub(crate) fn release_lock(&self) -> io::Result<()> {
        let (library, mut is_owner) = (self.pool.library(), 0);
        // SAFETY: the handle is live, and `is_owner` is writable.
        unsafe {
            check((library.rbd_is_exclusive_lock_owner)(self.raw, &raw mut is_owner))?;
            if is_owner == 0 {
                Ok(())
            } else {
                check((library.rbd_lock_release)(self.raw)).map(drop)
            }
        }
    }

    /// Takes librbd's own lock from the client at `address`, and blocklists that for an hour. It
    /// fails if the client does not have the lock.
    pub(crate) fn break_lock(&self, address: &str) -> io::Result<()> {
        let (address, library) = (c_string(address)?, self.pool.library());
        // SAFETY: the handle is live, and `address` is a C string.
        check(unsafe { (library.rbd_lock_break)(self.raw, EXCLUSIVE, address.as_ptr()) }).map(drop)
    }

    /// The options in force, which those stored with the pool or the image may have changed.
    pub(crate) fn options(&self) -> io::Result<Vec<(String, String)>> {
        let library = self.pool.library();
        let mut list = [ConfigOption { name: ptr::null(), value: ptr::null(), source: 0 }; 1024];
        let mut count = list.len() as c_int;
        // SAFETY: the list has room for `count` options. On success the first `count` hold C
        // strings, until the cleanup.
        unsafe {
            check((library.rbd_config_image_list)(self.raw, list.as_mut_ptr(), &raw mut count))?;
            let text = |start| CStr::from_ptr(start).to_string_lossy().into_owned();
            let filled = list.iter().take(count as usize);
            let options = filled.map(|option| (text(option.name), text(option.value))).collect();
            (library.rbd_config_image_list_cleanup)(list.as_mut_ptr(), count);
            Ok(options)
        }
    }

    /// Has a thread of librbd call `callback` after each resize or other change to the header. It
    /// must not block or panic.
    pub(crate) fn watch_updates(&mut self, callback: Callback) -> io::Result<()> {
        self.unwatch_updates();
        let (callback, mut handle) = (Arc::new(callback), 0);
        let argument = Arc::as_ptr(&callback).cast_mut().cast();
        // SAFETY: the callback is kept until it has been unregistered.
        check(unsafe {
            (self.pool.library().rbd_update_watch)(self.raw, &raw mut handle, on_update, argument)
        })?;
        self.updates = Some((handle, callback));
        Ok(())
    }

    fn unwatch_updates(&mut self) {
        if let Some((handle, _callback)) = self.updates.take() {
            // SAFETY: the handle is one of this image's. The call waits for a running callback.
            unsafe { (self.pool.library().rbd_update_unwatch)(self.raw, handle) };
        }
    }

    /// Starts `request` without blocking. The outcome of a read is its data.
    pub(crate) fn submit(&self, mut request: Request) -> oneshot::Receiver<io::Result<Vec<u8>>> {
        let (library, (outcome, receiver)) = (self.pool.library(), oneshot::channel());
        let (mut memory, read_length) = match &mut request {
            Request::Read { length, .. } => (Vec::with_capacity(*length), Some(*length)),
            Request::Write { data, .. } => (std::mem::take(data), None),
            Request::Discard(_) | Request::WriteZeroes { .. } => (Vec::new(), None),
        };
        let (start, filled) = (memory.as_mut_ptr(), memory.len());
        let pending = Box::into_raw(Box::new(Pending { library, memory, read_length, outcome }));
        let mut completion = ptr::null_mut();
        // SAFETY: `pending` keeps the memory until `on_completion`, which librbd calls once for a
        // request that it accepts and never for one that it refuses.
        unsafe {
            let create = library.rbd_aio_create_completion;
            let mut result = create(pending.cast(), on_completion, &raw mut completion);
            if result >= 0 {
                result = match request {
                    Request::Read { offset, length } => {
                        (library.rbd_aio_read)(self.raw, offset, length, start, completion)
                    }
                    Request::Write { offset, .. } => {
                        (library.rbd_aio_write)(self.raw, offset, filled, start, completion)
                    }
                    Request::Discard(Range { start, end }) => {
                        (library.rbd_aio_discard)(self.raw, start, end - start, completion)
                    }
                    Request::WriteZeroes { range: Range { start, end }, deallocate } => {
                        let flags = if deallocate { 0 } else { KEEP_ALLOCATED };
                        let zero = library.rbd_aio_write_zeroes;
                        zero(self.raw, start, (end - start) as usize, completion, flags, 0)
                    }
                };
            }
            if let Err(error) = check(result) {
                if !completion.is_null() {
                    (library.rbd_aio_release)(completion);
                }
                _ = Box::from_raw(pending).outcome.send(Err(error));
            }
        }
        receiver
    }
}

impl Drop for Image {
    /// Waits for all requests.
    fn drop(&mut self) {
        self.unwatch_updates();
        // SAFETY: nothing else has the handle any more.
        unsafe { (self.pool.library().rbd_close)(self.raw) };
    }
}

unsafe extern "C" fn on_update(callback: Raw) {
    // SAFETY: this is the callback that `watch_updates` registered, and it is still kept.
    let callback = unsafe { &*callback.cast::<Callback>() };
    callback();
}

unsafe extern "C" fn on_completion(completion: Raw, pending: Raw) {
    // SAFETY: `submit` gave up this box, and the completion is ours to release.
    let (Pending { mut memory, read_length, outcome, .. }, result) = unsafe {
        let pending = *Box::from_raw(pending.cast::<Pending>());
        let result = (pending.library.rbd_aio_get_return_value)(completion);
        (pending.library.rbd_aio_release)(completion);
        (pending, result)
    };
    _ = outcome.send(match (usize::try_from(result), read_length) {
        (Err(_), _) => Err(io::Error::from_raw_os_error(result.saturating_neg() as c_int)),
        (Ok(_), None) => Ok(Vec::new()),
        (Ok(read), Some(length)) if read == length => {
            // SAFETY: librbd has filled all of the room, holes with zeros.
            unsafe { memory.set_len(length) };
            Ok(memory)
        }
        (Ok(_), Some(_)) => Err(io::Error::other("the image has shrunk")),
    });
}
