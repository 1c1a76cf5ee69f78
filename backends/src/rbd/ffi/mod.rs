//! Safe wrappers for librados and librbd. Every call but [`Image::submit`] blocks.
#![allow(unsafe_code)]

mod image;
mod library;
mod provision;
mod rados;
mod watch;

use std::ffi::{CStr, CString, c_char, c_int};
use std::io;

pub(super) use self::image::{Image, Request};
pub(super) use self::library::Library;
pub(super) use self::rados::{Cluster, Pool, Version};
pub(super) use self::watch::Watch;

/// Both libraries return a negated `errno`.
fn check(result: c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(result.saturating_neg()))
}

fn c_string(text: &str) -> io::Result<CString> {
    CString::new(text).map_err(|_| io::Error::other("a name has a NUL character in it"))
}

/// The text that `fill` writes into the buffer that it is given.
fn text_from(fill: impl FnOnce(*mut c_char, usize) -> c_int) -> io::Result<String> {
    let mut buffer = vec![0_u8; 4096];
    check(fill(buffer.as_mut_ptr().cast(), buffer.len()))?;
    let text = CStr::from_bytes_until_nul(&buffer).map_err(io::Error::other)?;
    Ok(text.to_string_lossy().into_owned())
}
