//! The parts of rdma-core's C interface that we use, as laid out on 64-bit Linux.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

/// Declares constants and structures, and lists what the C headers must say about each.
///
/// A field that starts with `_` stands for members that we skip. `as` gives a member's path in C.
/// A `head` is only the start of a structure that the library allocates.
macro_rules! declarations {
    (
        $(const $constant:ident: $constant_type:ty = $value:expr;)*
        $(#[$extent:ident] struct $name:ident {
            $($field:ident $(as $path:literal)?: $type:ty),* $(,)?
        })*
    ) => {
        $(pub(crate) const $constant: $constant_type = $value;)*
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(crate) struct $name { $(pub(crate) $field: $type),* }

            impl Default for $name {
                #[inline]
                fn default() -> Self {
                    // SAFETY: every field is an integer, a raw pointer, an optional function
                    // pointer, or made of those.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        /// C expressions, each with the value that we take it to have.
        #[cfg(test)]
        pub(crate) fn assumptions() -> Vec<(String, usize)> {
            let mut all = vec![$((stringify!($constant).to_owned(), $constant as usize)),*];
            $(
                let name = stringify!($name);
                if stringify!($extent) == "whole" {
                    all.push((format!("sizeof(struct {name})"), size_of::<$name>()));
                }
                $(
                    let path = [$($path,)? stringify!($field)][0];
                    if !path.starts_with('_') {
                        let offset = std::mem::offset_of!($name, $field);
                        all.push((format!("offsetof(struct {name}, {path})"), offset));
                        let member = format!("sizeof(((struct {name} *)0)->{path})");
                        all.push((member, size_of::<$type>()));
                    }
                )*
            )*
            all
        }
    };
}

type Function = *const c_void;
pub(crate) type PostReceive<Queue> =
    unsafe extern "C" fn(*mut Queue, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int;
type PostSend = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;

declarations! {
    const IBV_TRANSPORT_IWARP: c_int = 1;
    const IBV_DEVICE_MEM_MGT_EXTENSIONS: u32 = 1 << 21;
    const IBV_DEVICE_MEM_WINDOW_TYPE_2B: u32 = 1 << 24;
    const IBV_ACCESS_LOCAL_WRITE: u32 = 1;
    const IBV_ACCESS_REMOTE_WRITE: u32 = 2;
    const IBV_ACCESS_REMOTE_READ: u32 = 4;
    const IBV_ACCESS_MW_BIND: u32 = 16;
    const IBV_ACCESS_RELAXED_ORDERING: u32 = 1 << 20;
    const IBV_MW_TYPE_2: u32 = 2;
    const IBV_QPT_RC: u32 = 2;
    const IBV_QPS_INIT: u32 = 1;
    const IBV_QPS_RTR: u32 = 2;
    const IBV_QPS_RTS: u32 = 3;
    const IBV_WR_RDMA_WRITE: u32 = 0;
    const IBV_WR_SEND: u32 = 2;
    const IBV_WR_RDMA_READ: u32 = 4;
    const IBV_WR_LOCAL_INV: u32 = 7;
    const IBV_WR_BIND_MW: u32 = 8;
    const IBV_WR_SEND_WITH_INV: u32 = 9;
    const IBV_SEND_FENCE: u32 = 1;
    const IBV_SEND_SIGNALED: u32 = 2;
    const IBV_SEND_INLINE: u32 = 8;
    const IBV_WC_SUCCESS: u32 = 0;
    const IBV_WC_LOC_LEN_ERR: u32 = 1;
    const IBV_WC_WR_FLUSH_ERR: u32 = 5;
    const IBV_WC_REM_INV_REQ_ERR: u32 = 9;
    const IBV_WC_REM_ACCESS_ERR: u32 = 10;
    const IBV_WC_REM_OP_ERR: u32 = 11;
    const IBV_WC_RETRY_EXC_ERR: u32 = 12;
    const IBV_WC_RNR_RETRY_EXC_ERR: u32 = 13;
    const IBV_WC_WITH_INV: u32 = 8;
    const IBV_EVENT_CQ_ERR: u32 = 0;
    const IBV_EVENT_QP_FATAL: u32 = 1;
    const IBV_EVENT_QP_REQ_ERR: u32 = 2;
    const IBV_EVENT_QP_ACCESS_ERR: u32 = 3;
    const IBV_EVENT_DEVICE_FATAL: u32 = 8;
    const IBV_EVENT_PORT_ACTIVE: u32 = 9;
    const IBV_EVENT_PORT_ERR: u32 = 10;
    const IBV_EVENT_SRQ_ERR: u32 = 14;
    const IBV_EVENT_QP_LAST_WQE_REACHED: u32 = 16;
    const IBV_EVENT_GID_CHANGE: u32 = 18;
    const RDMA_PS_TCP: u32 = 0x106;
    const RDMA_OPTION_ID: c_int = 0;
    const RDMA_OPTION_ID_TOS: c_int = 0;
    const RDMA_OPTION_ID_AFONLY: c_int = 2;
    const RDMA_CM_EVENT_ADDR_RESOLVED: u32 = 0;
    const RDMA_CM_EVENT_ADDR_ERROR: u32 = 1;
    const RDMA_CM_EVENT_ROUTE_RESOLVED: u32 = 2;
    const RDMA_CM_EVENT_ROUTE_ERROR: u32 = 3;
    const RDMA_CM_EVENT_CONNECT_REQUEST: u32 = 4;
    const RDMA_CM_EVENT_CONNECT_ERROR: u32 = 6;
    const RDMA_CM_EVENT_UNREACHABLE: u32 = 7;
    const RDMA_CM_EVENT_REJECTED: u32 = 8;
    const RDMA_CM_EVENT_ESTABLISHED: u32 = 9;
    const RDMA_CM_EVENT_DISCONNECTED: u32 = 10;
    const RDMA_CM_EVENT_DEVICE_REMOVAL: u32 = 11;
    const RDMA_CM_EVENT_ADDR_CHANGE: u32 = 14;

    #[head] struct ibv_device {
        _ops: [Function; 2],
        _node_type: c_int,
        transport_type: c_int,
        name: [c_char; 64],
    }
    #[head] struct ibv_context {
        device: *mut ibv_device,
        _before_alloc_mw: [Function; 7],
        alloc_mw as "ops.alloc_mw": Option<unsafe extern "C" fn(*mut ibv_pd, u32) -> *mut ibv_mw>,
        _bind_mw: Function,
        dealloc_mw as "ops.dealloc_mw": Option<unsafe extern "C" fn(*mut ibv_mw) -> c_int>,
        _create_cq: Function,
        poll_cq as "ops.poll_cq":
            Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq as "ops.req_notify_cq":
            Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _before_post_srq_recv: [Function; 7],
        post_srq_recv as "ops.post_srq_recv": Option<PostReceive<ibv_srq>>,
        _before_post_send: [Function; 4],
        post_send as "ops.post_send": Option<PostSend>,
        post_recv as "ops.post_recv": Option<PostReceive<ibv_qp>>,
        _after_post_recv: [Function; 5],
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
    }
    #[whole] struct ibv_device_attr {
        _identity: [u64; 12],
        vendor_id: u32,
        _before_max_qp_wr: [u32; 3],
        max_qp_wr: c_int,
        device_cap_flags: u32,
        max_sge: c_int,
        _before_max_cqe: [c_int; 2],
        max_cqe: c_int,
        _before_max_qp_rd_atom: [c_int; 2],
        max_qp_rd_atom: c_int,
        _before_max_qp_init_rd_atom: [c_int; 2],
        max_qp_init_rd_atom: c_int,
        _before_max_srq: [c_int; 13],
        max_srq: c_int,
        max_srq_wr: c_int,
        _rest: [c_int; 2],
    }
    #[head] struct ibv_pd { _context: *mut ibv_context }
    #[head] struct ibv_cq { _context: *mut ibv_context }
    #[head] struct ibv_srq { _context: *mut ibv_context }
    #[head] struct ibv_qp { _objects: [*mut c_void; 6], _handle: u32, qp_num: u32 }
    #[head] struct ibv_mr { _before_lkey: [usize; 4], _handle: u32, lkey: u32, rkey: u32 }
    #[head] struct ibv_mw { _objects: [*mut c_void; 2], rkey: u32 }
    #[head] struct ibv_comp_channel { _context: *mut ibv_context, fd: c_int }
    #[whole] struct ibv_async_event { element: usize, event_type: u32 }
    #[whole] struct ibv_sge { addr: u64, length: u32, lkey: u32 }
    #[whole] struct ibv_recv_wr {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
    }
    #[whole] struct ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        invalidate_rkey: u32,
        remote_addr as "wr.rdma.remote_addr": u64,
        rkey as "wr.rdma.rkey": u32,
        _other_services: [u32; 7],
        window as "bind_mw.mw": *mut ibv_mw,
        window_rkey as "bind_mw.rkey": u32,
        window_mr as "bind_mw.bind_info.mr": *mut ibv_mr,
        window_addr as "bind_mw.bind_info.addr": u64,
        window_length as "bind_mw.bind_info.length": u64,
        window_access as "bind_mw.bind_info.mw_access_flags": u32,
    }
    #[whole] struct ibv_wc {
        wr_id: u64,
        status: u32,
        _opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        invalidated_rkey: u32,
        qp_num: u32,
        _src_qp: u32,
        wc_flags: u32,
        _rest: [u16; 3],
    }
    #[whole] struct ibv_srq_init_attr {
        _srq_context: *mut c_void,
        max_wr as "attr.max_wr": u32,
        max_sge as "attr.max_sge": u32,
        _srq_limit: u32,
    }
    #[whole] struct ibv_qp_init_attr {
        _qp_context: *mut c_void,
        send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq,
        srq: *mut ibv_srq,
        max_send_wr as "cap.max_send_wr": u32,
        max_recv_wr as "cap.max_recv_wr": u32,
        max_send_sge as "cap.max_send_sge": u32,
        max_recv_sge as "cap.max_recv_sge": u32,
        max_inline_data as "cap.max_inline_data": u32,
        qp_type: u32,
        _sq_sig_all: c_int,
    }
    #[whole] struct ibv_qp_attr {
        qp_state: u32,
        _before_qp_access_flags: [u32; 7],
        qp_access_flags: u32,
        _cap: [u32; 5],
        _dgid: [u64; 2],
        _before_traffic_class: [u8; 6],
        traffic_class as "ah_attr.grh.traffic_class": u8,
        _before_max_rd_atomic: [u8; 47],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        _rest: [u8; 15],
    }
    #[head] struct rdma_event_channel { fd: c_int }
    #[head] struct rdma_cm_id {
        verbs: *mut ibv_context,
        _channel_and_context: [*mut c_void; 2],
        qp: *mut ibv_qp,
        source as "route.addr.src_storage": libc::sockaddr_storage,
        destination as "route.addr.dst_storage": libc::sockaddr_storage,
        _rest_of_route: [u64; 7],
        _ps: u32,
        port_num: u8,
    }
    #[whole] struct rdma_conn_param {
        private_data: *const u8,
        private_data_len: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        srq: u8,
        qp_num: u32,
    }
    #[head] struct rdma_cm_event {
        id: *mut rdma_cm_id,
        _listen_id: *mut rdma_cm_id,
        event: u32,
        status: c_int,
        conn as "param.conn": rdma_conn_param,
    }
}
