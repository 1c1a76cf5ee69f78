//! The addresses of a network interface.

use std::ffi::CStr;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::ptr;

/// The IP addresses of the interface called `name`, each with port 0.
pub(super) fn addresses(name: &str) -> io::Result<Vec<SocketAddr>> {
    let mut list = ptr::null_mut();
    // SAFETY: the argument is a place for a pointer.
    if unsafe { libc::getifaddrs(&raw mut list) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let (mut found, mut next) = (Vec::new(), list);
    // SAFETY: each link is null or an entry of the list, which lives until it is freed below.
    while let Some(entry) = unsafe { next.as_ref() } {
        // SAFETY: an entry's name is a C string, and its address is null or whole.
        unsafe {
            if CStr::from_ptr(entry.ifa_name).to_bytes() == name.as_bytes() {
                found.extend(ip_address(entry.ifa_addr));
            }
        }
        next = entry.ifa_next;
    }
    // SAFETY: the list came from `getifaddrs`, and nothing refers to it any more.
    unsafe { libc::freeifaddrs(list) };
    Ok(found)
}

/// # Safety
///
/// `address` is null, or points to the whole structure that its family calls for.
unsafe fn ip_address(address: *const libc::sockaddr) -> Option<SocketAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => {
                let ip = address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr;
                Some((Ipv4Addr::from(ip.s_addr.to_ne_bytes()), 0).into())
            }
            libc::AF_INET6 => {
                let it = address.cast::<libc::sockaddr_in6>().read_unaligned();
                Some(SocketAddrV6::new(it.sin6_addr.s6_addr.into(), 0, 0, it.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}
