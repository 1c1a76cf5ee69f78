//! Loads librados and librbd, once.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

/// Any of the libraries' opaque handles.
pub(super) type Raw = *mut c_void;
pub(super) type Text = *const c_char;

pub(super) type OnNotice = unsafe extern "C" fn(Raw, u64, u64, u64, *mut c_void, usize);
pub(super) type OnWatchError = unsafe extern "C" fn(Raw, u64, c_int);
pub(super) type OnExtent = unsafe extern "C" fn(u64, usize, c_int, Raw) -> c_int;
pub(super) type OnProgress = unsafe extern "C" fn(u64, u64, Raw) -> c_int;

/// `rbd_config_option_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ConfigOption {
    pub(super) name: Text,
    pub(super) value: Text,
    pub(super) source: c_int,
}

/// `rbd_image_watcher_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Watcher {
    pub(super) address: Text,
    pub(super) id: i64,
    pub(super) cookie: u64,
}

/// `rbd_image_spec_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ImageSpec {
    pub(super) id: Text,
    pub(super) name: Text,
}

/// `rbd_snap_info_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct SnapshotInfo {
    pub(super) id: u64,
    pub(super) size: u64,
    pub(super) name: Text,
}

/// `rbd_trash_image_info_t`
#[repr(C)]
pub(super) struct TrashEntry {
    id: Text,
    name: Text,
    source: c_int,
    times: [libc::time_t; 2],
}

nvmeof_io::dynamic_library! {
    rados {
        fn rados_create(*mut Raw, Text) -> c_int;
        fn rados_conf_read_file(Raw, Text) -> c_int;
        fn rados_conf_parse_env(Raw, Text) -> c_int;
        fn rados_conf_set(Raw, Text, Text) -> c_int;
        fn rados_conf_get(Raw, Text, *mut c_char, usize) -> c_int;
        fn rados_connect(Raw) -> c_int;
        fn rados_shutdown(Raw);
        fn rados_cluster_fsid(Raw, *mut c_char, usize) -> c_int;
        fn rados_getaddrs(Raw, *mut *mut c_char) -> c_int;
        fn rados_blocklist_add(Raw, Text, u32) -> c_int;
        fn rados_wait_for_latest_osdmap(Raw) -> c_int;
        fn rados_buffer_free(*mut c_char);
        fn rados_mon_command(
            Raw, *const Text, usize, Text, usize, *mut *mut c_char, *mut usize, *mut *mut c_char,
            *mut usize
        ) -> c_int;
        fn rados_remove(Raw, Text) -> c_int;
        fn rados_pool_reverse_lookup(Raw, i64, *mut c_char, usize) -> c_int;
        fn rados_ioctx_create(Raw, Text, *mut Raw) -> c_int;
        fn rados_ioctx_create2(Raw, i64, *mut Raw) -> c_int;
        fn rados_ioctx_destroy(Raw);
        fn rados_ioctx_get_id(Raw) -> i64;
        fn rados_ioctx_set_namespace(Raw, Text);
        fn rados_set_pool_full_try(Raw);
        fn rados_read(Raw, Text, *mut u8, usize, u64) -> c_int;
        fn rados_exec(Raw, Text, Text, Text, *const u8, usize, *mut u8, usize) -> c_int;
        fn rados_get_last_version(Raw) -> u64;
        fn rados_create_write_op() -> Raw;
        fn rados_release_write_op(Raw);
        fn rados_write_op_create(Raw, c_int, Text);
        fn rados_write_op_assert_version(Raw, u64);
        fn rados_write_op_write_full(Raw, *const u8, usize);
        fn rados_write_op_operate(Raw, Raw, Text, *mut c_void, c_int) -> c_int;
        fn rados_watch3(Raw, Text, *mut u64, OnNotice, OnWatchError, u32, Raw) -> c_int;
        fn rados_unwatch2(Raw, u64) -> c_int;
        fn rados_watch_flush(Raw) -> c_int;
        fn rados_notify2(Raw, Text, *const u8, c_int, u64, *mut *mut c_char, *mut usize) -> c_int;
        fn rados_notify_ack(Raw, Text, u64, u64, *const u8, c_int) -> c_int;
    }
    rbd {
        fn rbd_open(Raw, Text, *mut Raw, Text) -> c_int;
        fn rbd_open_read_only(Raw, Text, *mut Raw, Text) -> c_int;
        fn rbd_open_by_id(Raw, Text, *mut Raw, Text) -> c_int;
        fn rbd_open_by_id_read_only(Raw, Text, *mut Raw, Text) -> c_int;
        fn rbd_list2(Raw, *mut ImageSpec, *mut usize) -> c_int;
        fn rbd_image_spec_list_cleanup(*mut ImageSpec, usize);
        fn rbd_image_options_create(*mut Raw);
        fn rbd_image_options_destroy(Raw);
        fn rbd_image_options_set_uint64(Raw, c_int, u64) -> c_int;
        fn rbd_image_options_set_string(Raw, c_int, Text) -> c_int;
        fn rbd_create4(Raw, Text, u64, Raw) -> c_int;
        fn rbd_clone3(Raw, Text, Text, Raw, Text, Raw) -> c_int;
        fn rbd_remove(Raw, Text) -> c_int;
        fn rbd_resize2(Raw, u64, bool, OnProgress, Raw) -> c_int;
        fn rbd_snap_create(Raw, Text) -> c_int;
        fn rbd_snap_remove(Raw, Text) -> c_int;
        fn rbd_snap_list(Raw, *mut SnapshotInfo, *mut c_int) -> c_int;
        fn rbd_snap_list_end(*mut SnapshotInfo);
        fn rbd_snap_get_namespace_type(Raw, u64, *mut c_int) -> c_int;
        fn rbd_metadata_get(Raw, Text, *mut c_char, *mut usize) -> c_int;
        fn rbd_metadata_set(Raw, Text, Text) -> c_int;
        fn rbd_diff_iterate2(Raw, Text, u64, u64, u8, u8, OnExtent, Raw) -> c_int;
        fn rbd_close(Raw) -> c_int;
        fn rbd_get_id(Raw, *mut c_char, usize) -> c_int;
        fn rbd_get_size(Raw, *mut u64) -> c_int;
        fn rbd_get_features(Raw, *mut u64) -> c_int;
        fn rbd_get_overlap(Raw, *mut u64) -> c_int;
        fn rbd_get_data_pool_id(Raw) -> i64;
        fn rbd_trash_get(Raw, Text, *mut TrashEntry) -> c_int;
        fn rbd_trash_get_cleanup(*mut TrashEntry);
        fn rbd_watchers_list(Raw, *mut Watcher, *mut usize) -> c_int;
        fn rbd_watchers_list_cleanup(*mut Watcher, usize);
        fn rbd_snap_get_id(Raw, Text, *mut u64) -> c_int;
        fn rbd_snap_set_by_id(Raw, u64) -> c_int;
        fn rbd_is_exclusive_lock_owner(Raw, *mut c_int) -> c_int;
        fn rbd_lock_get_owners(Raw, *mut c_int, *mut Text, *mut usize) -> c_int;
        fn rbd_lock_get_owners_cleanup(*mut Text, usize);
        fn rbd_lock_acquire(Raw, c_int) -> c_int;
        fn rbd_lock_release(Raw) -> c_int;
        fn rbd_lock_break(Raw, c_int, Text) -> c_int;
        fn rbd_config_image_list(Raw, *mut ConfigOption, *mut c_int) -> c_int;
        fn rbd_config_image_list_cleanup(*mut ConfigOption, c_int);
        fn rbd_update_watch(Raw, *mut u64, unsafe extern "C" fn(Raw), Raw) -> c_int;
        fn rbd_update_unwatch(Raw, u64) -> c_int;
        fn rbd_aio_create_completion(Raw, unsafe extern "C" fn(Raw, Raw), *mut Raw) -> c_int;
        fn rbd_aio_get_return_value(Raw) -> isize;
        fn rbd_aio_release(Raw);
        fn rbd_aio_read(Raw, u64, usize, *mut u8, Raw) -> c_int;
        fn rbd_aio_write(Raw, u64, usize, *const u8, Raw) -> c_int;
        fn rbd_aio_discard(Raw, u64, u64, Raw) -> c_int;
        fn rbd_aio_write_zeroes(Raw, u64, usize, Raw, c_int, c_int) -> c_int;
    }
}

impl Library {
    /// The error is a message that names the fix.
    pub(crate) fn get() -> Result<&'static Self, String> {
        static LOADED: OnceLock<Library> = OnceLock::new();
        if let Some(library) = LOADED.get() {
            return Ok(library);
        }
        let library = Self::resolve(load("librados.so.2")?, load("librbd.so.1")?)
            .map_err(|function| format!("Ceph's libraries lack {function}; they are too old"))?;
        Ok(LOADED.get_or_init(|| library))
    }
}

fn load(name: &str) -> Result<libloading::Library, String> {
    // SAFETY: these libraries' initialisers only set up their own state.
    unsafe { libloading::Library::new(name) }
        .map_err(|_| format!("cannot load {name}; install librbd1 (Debian, Ubuntu) or librbd"))
}
