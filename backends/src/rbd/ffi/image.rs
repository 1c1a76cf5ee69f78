//! An open RBD image, and requests on it.

use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::sync::Arc;
use std::{io, ptr};

use tokio::sync::oneshot;

use super::library::{ConfigOption, Library, Raw, Text, Watcher};
use super::{Pool, c_string, check, text_from};

/// `RBD_WRITE_ZEROES_FLAG_THICK_PROVISION`
const KEEP_ALLOCATED: c_int = 1;
/// `RBD_LOCK_MODE_EXCLUSIVE`
const EXCLUSIVE: c_int = 0;
/// `RBD_FEATURE_EXCLUSIVE_LOCK`
const HAS_LOCK: u64 = 1 << 2;

/// It is given a way to measure the image.
type Callback = Box<dyn Fn(&dyn Fn() -> io::Result<u64>) + Send + Sync>;

struct Updates {
    library: &'static Library,
    image: Raw,
    callback: Callback,
}

// SAFETY: librbd locks inside every call on an image handle.
unsafe impl Send for Updates {}
// SAFETY: as above.
unsafe impl Sync for Updates {}

pub(crate) struct Image {
    pub(super) pool: Arc<Pool>,
    pub(super) raw: Raw,
    /// librbd has the callback's address, so it must not move.
    updates: Option<(u64, Arc<Updates>)>,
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
        // SAFETY: the handle is live.
        unsafe { number(self.pool.library().rbd_get_size, self.raw) }
    }

    /// How many bytes it may read from a parent.
    pub(crate) fn parent_overlap(&self) -> io::Result<u64> {
        // SAFETY: the handle is live.
        unsafe { number(self.pool.library().rbd_get_overlap, self.raw) }
    }

    pub(super) fn features(&self) -> io::Result<u64> {
        // SAFETY: the handle is live.
        unsafe { number(self.pool.library().rbd_get_features, self.raw) }
    }

    pub(crate) fn can_be_locked(&self) -> io::Result<bool> {
        Ok(self.features()? & HAS_LOCK != 0)
    }

    pub(crate) fn data_pool(&self) -> i64 {
        // SAFETY: the handle is live.
        unsafe { (self.pool.library().rbd_get_data_pool_id)(self.raw) }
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

    /// The address of the client that has librbd's own lock.
    pub(crate) fn lock_holder(&self) -> io::Result<Option<String>> {
        let (library, mut mode, mut holder, mut count) = (self.pool.library(), 0, ptr::null(), 1);
        // SAFETY: there is room for one holder. On success it is a C string, until the cleanup.
        unsafe {
            let get = library.rbd_lock_get_owners;
            let result = get(self.raw, &raw mut mode, &raw mut holder, &raw mut count);
            if result == -libc::ENOENT || check(result).map(|_| count)? == 0 {
                return Ok(None);
            }
            let address = CStr::from_ptr(holder).to_string_lossy().into_owned();
            (library.rbd_lock_get_owners_cleanup)(&raw mut holder, count);
            Ok(Some(address))
        }
    }

    /// The addresses of the clients that have it open, other than only for reading.
    pub(crate) fn watchers(&self) -> io::Result<Vec<String>> {
        let library = self.pool.library();
        let mut list = vec![Watcher { address: ptr::null(), id: 0, cookie: 0 }; 4096];
        let mut count = list.len();
        // SAFETY: the list has room for `count` watchers. On success the first `count` hold C
        // strings, until the cleanup.
        unsafe {
            check((library.rbd_watchers_list)(self.raw, list.as_mut_ptr(), &raw mut count))?;
            let address = |it: &Watcher| CStr::from_ptr(it.address).to_string_lossy().into_owned();
            let addresses = list.iter().take(count).map(address).collect();
            (library.rbd_watchers_list_cleanup)(list.as_mut_ptr(), count);
            Ok(addresses)
        }
    }

    /// Takes librbd's own lock, and refuses it to every client that asks for it.
    pub(crate) fn acquire_lock(&self) -> io::Result<()> {
        // SAFETY: the handle is live.
        check(unsafe { (self.pool.library().rbd_lock_acquire)(self.raw, EXCLUSIVE) }).map(drop)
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

    /// Has a thread of librbd call `callback` after each resize or other change to the header.
    /// Whoever made the change waits for it, for up to five seconds. It must not panic.
    pub(crate) fn watch_updates(&mut self, callback: Callback) -> io::Result<()> {
        self.unwatch_updates();
        let updates = Updates { library: self.pool.library(), image: self.raw, callback };
        let (callback, mut handle) = (Arc::new(updates), 0);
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

/// # Safety
///
/// `image` is a live handle.
unsafe fn number(get: unsafe extern "C" fn(Raw, *mut u64) -> c_int, image: Raw) -> io::Result<u64> {
    let mut value = 0;
    // SAFETY: as the caller promises, and `value` is writable.
    check(unsafe { get(image, &raw mut value) }).map(|_| value)
}

unsafe extern "C" fn on_update(updates: Raw) {
    // SAFETY: this is what `watch_updates` registered, and it is still kept.
    let Updates { library, image, callback } = unsafe { &*updates.cast::<Updates>() };
    // SAFETY: an image is closed only after its callback has ended and been unregistered.
    callback(&|| unsafe { number(library.rbd_get_size, *image) });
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
