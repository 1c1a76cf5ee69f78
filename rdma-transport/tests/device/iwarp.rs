//! Refusing iWARP. The guests have no such device, so software RoCE is made to say that it is one.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::future::poll_fn;
use std::ptr;

use nvmeof_fabrics::rdma::Reject;
use nvmeof_rdma::Rdma;
use nvmeof_transport::target::{Fabric, ListenOptions};
use nvmeof_transport::{Address, Error};

use crate::client::Client;
use crate::ffi::{Id, IdEvent, Library, Role};
use crate::machine::{address, at, run};
use crate::raw_peer::{RawPeer, request};
use crate::server::Server;

const INFINIBAND: c_int = 0;
const IWARP: c_int = 1;

/// The start of `ibv_device`, which the start of `ibv_context` points to.
#[repr(C)]
struct Device {
    operations: [usize; 2],
    node_type: c_int,
    transport_type: c_int,
}

type Contexts = *mut *mut *mut Device;

/// Sets the transport of every device, as this process sees it.
fn set_transport(transport: c_int) {
    // SAFETY: the functions have these signatures, and the list has `count` items. librdmacm keeps
    // its devices when it closes their contexts, and no other thread uses them just now.
    unsafe {
        let library = libc::dlopen(c"librdmacm.so.1".as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        let symbol = |name: &CStr| ptr::NonNull::new(libc::dlsym(library, name.as_ptr())).unwrap();
        type Symbol = ptr::NonNull<c_void>;
        let get = std::mem::transmute::<Symbol, unsafe extern "C" fn(*mut c_int) -> Contexts>(
            symbol(c"rdma_get_devices"),
        );
        let free = std::mem::transmute::<Symbol, unsafe extern "C" fn(Contexts)>(symbol(
            c"rdma_free_devices",
        ));
        let mut count = 0;
        let contexts = get(&raw mut count);
        assert!(count > 0);
        for index in 0..count as usize {
            (***contexts.add(index)).transport_type = transport;
        }
        free(contexts);
    }
}

struct Disguise;

impl Drop for Disguise {
    fn drop(&mut self) {
        set_transport(INFINIBAND);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn iwarp_is_refused_by_a_port_a_wildcard_and_the_host() {
    run(async {
        set_transport(IWARP);
        let disguise = Disguise;
        let error = Rdma::default().listen(address(), &ListenOptions::default()).await.err();
        assert!(matches!(&error, Some(Error::Down(it)) if it.contains("iWARP")), "{error:?}");

        let server = Server::start(&Rdma::default(), at("0.0.0.0", 0)).await;
        let socket = (address().socket().ip(), server.address.socket().port());
        let target = Address::new(server.address.transport(), socket.into());
        let error = Client::try_connect(&Rdma::default(), target, 32).await.err();
        assert!(
            matches!(&error, Some(Error::Unsupported(it)) if it.contains("iWARP")),
            "{error:?}"
        );

        let mut id = Id::new(Library::get().unwrap()).unwrap();
        id.resolve_address(None, target.socket()).unwrap();
        poll_fn(|cx| id.poll_event(cx)).await.unwrap();
        id.resolve_route().unwrap();
        poll_fn(|cx| id.poll_event(cx)).await.unwrap();
        let mut host = RawPeer::new(id, Role::Host, false);
        host.queue_pair.connect(&request(32).emit(), 4, 0).unwrap();
        let answer = poll_fn(|cx| host.queue_pair.poll_event(cx)).await.unwrap();
        // First, or librdmacm would stop the queue pair in iWARP's way, which rxe complains of.
        drop(disguise);
        let IdEvent::Rejected(data) = answer else { panic!("the wildcard took it") };
        assert_eq!(Reject::parse(&data), Some(Reject::NO_RESOURCES));
    });
}
