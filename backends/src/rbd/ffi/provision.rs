//! Making, measuring and removing images and snapshots.

use std::ffi::{CStr, c_int};
use std::sync::Arc;
use std::{io, ptr, slice};

use super::library::{ImageSpec, Library, Raw, SnapshotInfo};
use super::{Cluster, Image, Pool, c_string, check, text_from};

/// `RBD_IMAGE_OPTION_FEATURES_SET`, `RBD_IMAGE_OPTION_DATA_POOL` and `RBD_IMAGE_OPTION_CLONE_FORMAT`
const FEATURES_SET: c_int = 8;
const DATA_POOL: c_int = 10;
const CLONE_FORMAT: c_int = 12;
/// Layering for clones, the lock that gateways hold, and the object map with fast-diff to measure.
const FEATURES: u64 = 1 | 1 << 2 | 1 << 3 | FAST_DIFF;
const FAST_DIFF: u64 = 1 << 4;
/// `RBD_SNAP_NAMESPACE_TYPE_USER`
const USER_SNAPSHOT: c_int = 0;

/// `rbd_image_options_t`
struct Options(&'static Library, Raw);

impl Options {
    fn new(library: &'static Library, data_pool: Option<&str>) -> io::Result<Self> {
        let (data_pool, mut options) =
            (data_pool.map(c_string).transpose()?, Self(library, ptr::null_mut()));
        // SAFETY: the first call makes the handle that the others use. The C string is copied.
        unsafe {
            (library.rbd_image_options_create)(&raw mut options.1);
            check((library.rbd_image_options_set_uint64)(options.1, FEATURES_SET, FEATURES))?;
            if let Some(name) = data_pool {
                check((library.rbd_image_options_set_string)(options.1, DATA_POOL, name.as_ptr()))?;
            }
        }
        Ok(options)
    }
}

impl Drop for Options {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle.
        unsafe { (self.0.rbd_image_options_destroy)(self.1) }
    }
}

impl Cluster {
    /// The monitors' answer to a command, which is JSON.
    pub(crate) fn command(&self, command: &CStr) -> io::Result<Vec<u8>> {
        let (library, command) = (self.library, command.as_ptr());
        let (mut answer, mut length, mut status, mut unused) =
            (ptr::null_mut(), 0, ptr::null_mut(), 0);
        // SAFETY: the handle is live, and there is one command. Each buffer that comes back is null
        // or ours to free, and the answer has `length` bytes.
        unsafe {
            let result = (library.rados_mon_command)(
                self.raw,
                &raw const command,
                1,
                c"".as_ptr(),
                0,
                &raw mut answer,
                &raw mut length,
                &raw mut status,
                &raw mut unused,
            );
            let bytes = match answer.is_null() {
                true => Vec::new(),
                false => slice::from_raw_parts(answer.cast::<u8>(), length).to_vec(),
            };
            (library.rados_buffer_free)(answer);
            (library.rados_buffer_free)(status);
            check(result).map(|_| bytes)
        }
    }
}

impl Pool {
    pub(crate) fn image_names(&self) -> io::Result<Vec<String>> {
        let (library, mut count) = (self.library(), 1024);
        loop {
            let mut list = vec![ImageSpec { id: ptr::null(), name: ptr::null() }; count];
            // SAFETY: the list has room for `count` images. On success the first `count` hold C
            // strings, until the cleanup.
            unsafe {
                let result = (library.rbd_list2)(self.raw, list.as_mut_ptr(), &raw mut count);
                if result == -libc::ERANGE {
                    continue;
                }
                check(result)?;
                let name = |it: &ImageSpec| CStr::from_ptr(it.name).to_string_lossy().into_owned();
                let names = list.iter().take(count).map(name).collect();
                (library.rbd_image_spec_list_cleanup)(list.as_mut_ptr(), count);
                return Ok(names);
            }
        }
    }

    pub(crate) fn create_image(&self, name: &str, size: u64, data: Option<&str>) -> io::Result<()> {
        let (name, library) = (c_string(name)?, self.library());
        let options = Options::new(library, data)?;
        // SAFETY: both handles are live, and `name` is a C string.
        check(unsafe { (library.rbd_create4)(self.raw, name.as_ptr(), size, options.1) }).map(drop)
    }

    pub(crate) fn clone_image(
        &self,
        (parent, snapshot): (&str, &str),
        name: &str,
        data: Option<&str>,
    ) -> io::Result<()> {
        let (parent, snapshot, name) = (c_string(parent)?, c_string(snapshot)?, c_string(name)?);
        let library = self.library();
        let options = Options::new(library, data)?;
        // SAFETY: both handles are live, and the names are C strings.
        unsafe {
            // Format 2 needs no protected snapshot, so the clone can outlive it.
            check((library.rbd_image_options_set_uint64)(options.1, CLONE_FORMAT, 2))?;
            let (parent, snapshot, name) = (parent.as_ptr(), snapshot.as_ptr(), name.as_ptr());
            check((library.rbd_clone3)(self.raw, parent, snapshot, self.raw, name, options.1))
        }
        .map(drop)
    }

    pub(crate) fn remove_image(&self, name: &str) -> io::Result<()> {
        let name = c_string(name)?;
        // SAFETY: the handle is live, and `name` is a C string.
        check(unsafe { (self.library().rbd_remove)(self.raw, name.as_ptr()) }).map(drop)
    }

    pub(crate) fn remove_object(&self, name: &str) -> io::Result<()> {
        let name = c_string(name)?;
        let _calling = self.calling.lock();
        // SAFETY: the handle is live, and `name` is a C string.
        check(unsafe { (self.library().rados_remove)(self.raw, name.as_ptr()) }).map(drop)
    }
}

impl Image {
    pub(crate) fn resize(&self, size: u64, may_shrink: bool) -> io::Result<()> {
        let resize = self.pool.library().rbd_resize2;
        // SAFETY: the handle is live, and the callback uses no argument.
        check(unsafe { resize(self.raw, size, may_shrink, on_progress, ptr::null_mut()) }).map(drop)
    }

    pub(crate) fn create_snapshot(&self, name: &str) -> io::Result<()> {
        let name = c_string(name)?;
        // SAFETY: the handle is live, and `name` is a C string.
        check(unsafe { (self.pool.library().rbd_snap_create)(self.raw, name.as_ptr()) }).map(drop)
    }

    pub(crate) fn remove_snapshot(&self, name: &str) -> io::Result<()> {
        let name = c_string(name)?;
        // SAFETY: the handle is live, and `name` is a C string.
        check(unsafe { (self.pool.library().rbd_snap_remove)(self.raw, name.as_ptr()) }).map(drop)
    }

    /// The id, size and name of each snapshot, apart from removed ones that clones still need.
    pub(crate) fn snapshots(&self) -> io::Result<Vec<(u64, u64, String)>> {
        let (library, mut room) = (self.pool.library(), 64);
        loop {
            let mut list = vec![SnapshotInfo { id: 0, size: 0, name: ptr::null() }; room as usize];
            // SAFETY: the list has `room` entries. On success as many as are returned hold C
            // strings until the cleanup, and the one after them is null.
            unsafe {
                let result = (library.rbd_snap_list)(self.raw, list.as_mut_ptr(), &raw mut room);
                if result == -libc::ERANGE {
                    continue;
                }
                let is_named = |it: &&SnapshotInfo| {
                    let mut kind = USER_SNAPSHOT;
                    (library.rbd_snap_get_namespace_type)(self.raw, it.id, &raw mut kind) >= 0
                        && kind == USER_SNAPSHOT
                };
                let read = |it: &SnapshotInfo| {
                    (it.id, it.size, CStr::from_ptr(it.name).to_string_lossy().into_owned())
                };
                let all = list.iter().take(check(result)?).filter(is_named).map(read).collect();
                (library.rbd_snap_list_end)(list.as_mut_ptr());
                return Ok(all);
            }
        }
    }

    pub(crate) fn metadata(&self, key: &str) -> io::Result<String> {
        let key = c_string(key)?;
        // SAFETY: the handle is live, and the buffer is as long as it is said to be.
        text_from(|buffer, mut length| unsafe {
            (self.pool.library().rbd_metadata_get)(self.raw, key.as_ptr(), buffer, &raw mut length)
        })
    }

    pub(crate) fn set_metadata(&self, key: &str, value: &str) -> io::Result<()> {
        let (key, value, library) = (c_string(key)?, c_string(value)?, self.pool.library());
        // SAFETY: the handle is live, and both are C strings.
        check(unsafe { (library.rbd_metadata_set)(self.raw, key.as_ptr(), value.as_ptr()) })
            .map(drop)
    }

    pub(crate) fn pool(&self) -> Arc<Pool> {
        Arc::clone(&self.pool)
    }

    /// Whether it can be measured without a request for each of its objects.
    pub(crate) fn has_fast_diff(&self) -> io::Result<bool> {
        Ok(self.features()? & FAST_DIFF != 0)
    }

    /// How many of its bytes are in objects that exist, those of a parent included.
    pub(crate) fn allocated(&self) -> io::Result<u64> {
        let (mut total, length) = (0_u64, self.size()?);
        let iterate = self.pool.library().rbd_diff_iterate2;
        // SAFETY: the handle is live. librbd calls back on this thread, before it returns.
        check(unsafe {
            let total = (&raw mut total).cast();
            iterate(self.raw, ptr::null(), 0, length, 1, 1, on_extent, total)
        })?;
        Ok(total.min(length))
    }
}

extern "C" fn on_progress(_done: u64, _total: u64, _: Raw) -> c_int {
    0
}

unsafe extern "C" fn on_extent(_offset: u64, length: usize, exists: c_int, total: Raw) -> c_int {
    // SAFETY: this is the sum of `allocated`, which is waiting for librbd and does not touch it.
    let total = unsafe { &mut *total.cast::<u64>() };
    if exists != 0 {
        *total = total.saturating_add(length as u64);
    }
    0
}
