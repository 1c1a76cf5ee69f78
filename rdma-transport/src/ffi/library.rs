//! Loads libibverbs and librdmacm, once.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use libc::sockaddr;
use nvmeof_transport::Error;

use super::sys::*;

nvmeof_io::dynamic_library! {
    verbs {
        fn ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
        fn ibv_free_device_list(*mut *mut ibv_device);
        fn ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
        fn ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
        fn ibv_ack_async_event(*mut ibv_async_event);
        fn ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
        fn ibv_dealloc_pd(*mut ibv_pd) -> c_int;
        fn ibv_reg_mr_iova2(*mut ibv_pd, *mut u8, usize, u64, u32) -> *mut ibv_mr;
        fn ibv_dereg_mr(*mut ibv_mr) -> c_int;
        fn ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
        fn ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
        fn ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int)
            -> *mut ibv_cq;
        fn ibv_destroy_cq(*mut ibv_cq) -> c_int;
        fn ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
        fn ibv_ack_cq_events(*mut ibv_cq, u32);
        fn ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
        fn ibv_destroy_srq(*mut ibv_srq) -> c_int;
        fn ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
        fn ibv_wc_status_str(u32) -> *const c_char;
    }
    manager {
        fn rdma_create_event_channel() -> *mut rdma_event_channel;
        fn rdma_destroy_event_channel(*mut rdma_event_channel);
        fn rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, u32) -> c_int;
        fn rdma_destroy_id(*mut rdma_cm_id) -> c_int;
        fn rdma_migrate_id(*mut rdma_cm_id, *mut rdma_event_channel) -> c_int;
        fn rdma_set_option(*mut rdma_cm_id, c_int, c_int, *const c_void, usize) -> c_int;
        fn rdma_bind_addr(*mut rdma_cm_id, *const sockaddr) -> c_int;
        fn rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
        fn rdma_resolve_addr(*mut rdma_cm_id, *const sockaddr, *const sockaddr, c_int) -> c_int;
        fn rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
        fn rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
        fn rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
        fn rdma_create_qp(*mut rdma_cm_id, *mut ibv_pd, *mut ibv_qp_init_attr) -> c_int;
        fn rdma_destroy_qp(*mut rdma_cm_id);
        fn rdma_init_qp_attr(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;
        fn rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        fn rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        fn rdma_reject(*mut rdma_cm_id, *const u8, u8) -> c_int;
        fn rdma_disconnect(*mut rdma_cm_id) -> c_int;
    }
}

impl Library {
    /// The libraries. A failure is not remembered, so they can be installed while we run.
    pub(crate) fn get() -> Result<&'static Self, Error> {
        static LOADED: OnceLock<Library> = OnceLock::new();
        if let Some(library) = LOADED.get() {
            return Ok(library);
        }
        if !cfg!(all(target_os = "linux", target_pointer_width = "64")) {
            return Err(Error::Unsupported("RDMA needs 64-bit Linux".to_owned()));
        }
        let library =
            Self::resolve(open("libibverbs.so.1")?, open("librdmacm.so.1")?).map_err(too_old)?;
        Ok(LOADED.get_or_init(|| library))
    }

    /// How many RDMA devices have a driver in user space.
    pub(crate) fn device_count(&self) -> usize {
        let mut count = 0;
        // SAFETY: the list is only counted, and freed once.
        unsafe {
            let list = (self.ibv_get_device_list)(ptr::from_mut(&mut count));
            if !list.is_null() {
                (self.ibv_free_device_list)(list);
            }
        }
        count.try_into().unwrap_or(0)
    }
}

pub(crate) fn open(name: &str) -> Result<libloading::Library, Error> {
    // SAFETY: rdma-core's libraries can be loaded at any time, from any thread.
    unsafe { libloading::Library::new(name) }.map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
        Error::Unsupported(format!(
            "RDMA needs {name} ({cause}); install librdmacm1 and ibverbs-providers on Debian or \
             Ubuntu, or librdmacm and libibverbs on Fedora or RHEL"
        ))
    })
}

fn too_old(function: &str) -> Error {
    Error::Unsupported(format!("the RDMA libraries lack {function}; install a newer rdma-core"))
}
