//! A connection to a cluster, and the objects of one pool.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::{io, ptr};

use parking_lot::Mutex;

use super::library::{Library, Raw};
use super::{c_string, check, text_from};

const CREATE_EXCLUSIVE: c_int = 1;
/// `LIBRADOS_OPERATION_FULL_FORCE`
const FULL_FORCE: c_int = 128;

/// One client of a cluster, which is what Ceph blocklists.
pub(crate) struct Cluster {
    pub(super) library: &'static Library,
    pub(super) raw: Raw,
}

// SAFETY: librados locks inside every call on a cluster handle.
unsafe impl Send for Cluster {}
// SAFETY: as above.
unsafe impl Sync for Cluster {}

impl Cluster {
    /// A client that is not connected yet. `user` is without `client.`.
    pub(crate) fn new(library: &'static Library, user: Option<&str>) -> io::Result<Self> {
        let (user, mut raw) = (user.map(c_string).transpose()?, ptr::null_mut());
        let user = user.as_deref().map_or(ptr::null(), CStr::as_ptr);
        // SAFETY: `raw` is writable, and `user` is null or a C string.
        check(unsafe { (library.rados_create)(&raw mut raw, user) })?;
        Ok(Self { library, raw })
    }

    /// Reads this file, or else the one that `CEPH_CONF` names or Ceph's default.
    pub(crate) fn read_configuration(&self, path: Option<&CStr>) -> io::Result<()> {
        let path = path.map_or(ptr::null(), CStr::as_ptr);
        // SAFETY: the handle is live, and `path` is null or a C string.
        check(unsafe { (self.library.rados_conf_read_file)(self.raw, path) }).map(drop)
    }

    /// Takes options from `CEPH_ARGS`, and the keyring from `CEPH_KEYRING`.
    pub(crate) fn read_environment(&self) -> io::Result<()> {
        // SAFETY: the handle is live, and null stands for the default variable.
        check(unsafe { (self.library.rados_conf_parse_env)(self.raw, ptr::null()) }).map(drop)
    }

    pub(crate) fn set(&self, option: &CStr, value: &CStr) -> io::Result<()> {
        // SAFETY: the handle is live, and both are C strings.
        check(unsafe { (self.library.rados_conf_set)(self.raw, option.as_ptr(), value.as_ptr()) })
            .map(drop)
    }

    pub(crate) fn get(&self, option: &CStr) -> io::Result<String> {
        // SAFETY: the handle is live, and the buffer is as long as it is said to be.
        text_from(|buffer, length| unsafe {
            (self.library.rados_conf_get)(self.raw, option.as_ptr(), buffer, length)
        })
    }

    pub(crate) fn connect(&self) -> io::Result<()> {
        // SAFETY: the handle is live.
        check(unsafe { (self.library.rados_connect)(self.raw) }).map(drop)
    }

    pub(crate) fn fsid(&self) -> io::Result<String> {
        // SAFETY: the handle is live, and the buffer is as long as it is said to be.
        text_from(|buffer, length| unsafe {
            (self.library.rados_cluster_fsid)(self.raw, buffer, length)
        })
    }

    /// What others would blocklist this client by.
    pub(crate) fn address(&self) -> io::Result<String> {
        let mut text = ptr::null_mut();
        // SAFETY: the handle is live. On success `text` is a C string that is ours to free.
        unsafe {
            check((self.library.rados_getaddrs)(self.raw, &raw mut text))?;
            let address = CStr::from_ptr(text).to_string_lossy().into_owned();
            (self.library.rados_buffer_free)(text);
            Ok(address)
        }
    }

    pub(crate) fn blocklist(&self, address: &str, seconds: u32) -> io::Result<()> {
        let address = c_string(address)?;
        // SAFETY: the handle is live, and the C string is only read.
        check(unsafe { (self.library.rados_blocklist_add)(self.raw, address.as_ptr(), seconds) })
            .map(drop)
    }

    /// Whether the pool exists, as far as this client has heard.
    pub(crate) fn has_pool(&self, id: i64) -> io::Result<bool> {
        // SAFETY: the handle is live, and a name is never written to a buffer of no length.
        let result =
            unsafe { (self.library.rados_pool_reverse_lookup)(self.raw, id, ptr::null_mut(), 0) };
        match result.saturating_neg() {
            libc::ENOENT => Ok(false),
            libc::ERANGE => Ok(true),
            _ => check(result).map(|_| true),
        }
    }

    /// Afterwards no OSD runs a request of this client before it knows all that is blocklisted now.
    pub(crate) fn wait_for_latest_map(&self) -> io::Result<()> {
        // SAFETY: the handle is live.
        check(unsafe { (self.library.rados_wait_for_latest_osdmap)(self.raw) }).map(drop)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // SAFETY: every pool holds a reference to its cluster, so none is left.
        unsafe { (self.library.rados_shutdown)(self.raw) }
    }
}

/// Changes with every write of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version(u64);

pub(crate) struct Pool {
    pub(crate) cluster: Arc<Cluster>,
    pub(super) raw: Raw,
    /// Keeps another call from replacing the version that a read leaves in the handle.
    pub(super) calling: Mutex<()>,
}

// SAFETY: librados lets threads share a pool handle once its namespace has been set.
unsafe impl Send for Pool {}
// SAFETY: as above.
unsafe impl Sync for Pool {}

impl Pool {
    pub(crate) fn named(cluster: Arc<Cluster>, name: &str, namespace: &str) -> io::Result<Self> {
        let (name, mut raw) = (c_string(name)?, ptr::null_mut());
        // SAFETY: the handle is live, `name` is a C string and `raw` is writable.
        check(unsafe {
            (cluster.library.rados_ioctx_create)(cluster.raw, name.as_ptr(), &raw mut raw)
        })?;
        Self::within(cluster, raw, namespace)
    }

    pub(crate) fn with_id(cluster: Arc<Cluster>, id: i64, namespace: &str) -> io::Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the handle is live, and `raw` is writable.
        check(unsafe { (cluster.library.rados_ioctx_create2)(cluster.raw, id, &raw mut raw) })?;
        Self::within(cluster, raw, namespace)
    }

    fn within(cluster: Arc<Cluster>, raw: Raw, namespace: &str) -> io::Result<Self> {
        let pool = Self { cluster, raw, calling: Mutex::new(()) };
        let namespace = c_string(namespace)?;
        // SAFETY: nothing else has the handle yet, and the C string is copied.
        unsafe { (pool.library().rados_ioctx_set_namespace)(raw, namespace.as_ptr()) };
        // Writes to a full pool then fail. If they waited, the cluster would pass for silent, and
        // reads would end with the connection.
        // SAFETY: nothing else has the handle yet.
        unsafe { (pool.library().rados_set_pool_full_try)(raw) };
        Ok(pool)
    }

    pub(super) fn library(&self) -> &'static Library {
        self.cluster.library
    }

    pub(crate) fn id(&self) -> i64 {
        // SAFETY: the handle is live.
        unsafe { (self.library().rados_ioctx_get_id)(self.raw) }
    }

    /// Up to `limit` bytes from the start of an object.
    pub(crate) fn read(&self, object: &str, limit: usize) -> io::Result<(Vec<u8>, Version)> {
        let (object, mut bytes) = (c_string(object)?, Vec::with_capacity(limit));
        let _calling = self.calling.lock();
        // SAFETY: the handle is live. The call writes as many bytes as it returns, at most `limit`.
        unsafe {
            let read = self.library().rados_read;
            let length = check(read(self.raw, object.as_ptr(), bytes.as_mut_ptr(), limit, 0))?;
            bytes.set_len(length.min(limit));
            Ok((bytes, Version((self.library().rados_get_last_version)(self.raw))))
        }
    }

    /// Calls a method of the OSDs' class `rbd` on an object, and returns its answer.
    pub(crate) fn call(&self, object: &str, method: &CStr, input: &[u8]) -> io::Result<Vec<u8>> {
        let (object, mut answer) = (c_string(object)?, vec![0; 16 << 10]);
        let _calling = self.calling.lock();
        // SAFETY: the handle is live, and both buffers are as long as they are said to be.
        let length = check(unsafe {
            (self.library().rados_exec)(
                self.raw,
                object.as_ptr(),
                c"rbd".as_ptr(),
                method.as_ptr(),
                input.as_ptr(),
                input.len(),
                answer.as_mut_ptr(),
                answer.len(),
            )
        })?;
        answer.truncate(length);
        Ok(answer)
    }

    pub(crate) fn has_in_trash(&self, image_id: &str) -> io::Result<bool> {
        let (id, library, mut entry) = (c_string(image_id)?, self.library(), MaybeUninit::uninit());
        let _calling = self.calling.lock();
        // SAFETY: the handle is live. The entry is cleaned up only once it has been filled.
        unsafe {
            let result = (library.rbd_trash_get)(self.raw, id.as_ptr(), entry.as_mut_ptr());
            if result == -libc::ENOENT {
                return Ok(false);
            }
            check(result)?;
            (library.rbd_trash_get_cleanup)(entry.as_mut_ptr());
        }
        Ok(true)
    }

    /// Replaces an object if it has the version `expected`, or creates it if that is `None`.
    /// `false` means that another client came first.
    ///
    /// A full pool takes these small objects too, since nobody could read an image without them.
    pub(crate) fn replace(
        &self,
        object: &str,
        expected: Option<Version>,
        bytes: &[u8],
    ) -> io::Result<bool> {
        let (object, library) = (c_string(object)?, self.library());
        let _calling = self.calling.lock();
        // SAFETY: the operation lives from its creation to its release, and copies `bytes`.
        let result = unsafe {
            let operation = (library.rados_create_write_op)();
            match expected {
                Some(Version(it)) => (library.rados_write_op_assert_version)(operation, it),
                None => (library.rados_write_op_create)(operation, CREATE_EXCLUSIVE, ptr::null()),
            }
            (library.rados_write_op_write_full)(operation, bytes.as_ptr(), bytes.len());
            let operate = library.rados_write_op_operate;
            let result = operate(operation, self.raw, object.as_ptr(), ptr::null_mut(), FULL_FORCE);
            (library.rados_release_write_op)(operation);
            result
        };
        match result.saturating_neg() {
            libc::EEXIST | libc::ERANGE | libc::EOVERFLOW => Ok(false),
            _ => check(result).map(|_| true),
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: every image and watch holds a reference to its pool, so none is left.
        unsafe { (self.library().rados_ioctx_destroy)(self.raw) }
    }
}
