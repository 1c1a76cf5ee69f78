//! Bytes and text that must not leak.

use alloc::{string::String, vec::Vec};

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

/// Secret bytes. They are wiped on drop, compared in constant time and left out of `Debug`.
#[derive(Clone, derive_more::From, derive_more::Debug)]
#[debug("<secret>")]
#[from(Vec<u8>)]
pub struct Secret(Zeroizing<Vec<u8>>);

impl Secret {
    /// Copies `bytes`. Wiping the original is up to the caller.
    pub fn new(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }

    /// `len` zeros, to be filled in through [`expose_mut`](Self::expose_mut).
    pub fn zeroed(len: usize) -> Self {
        alloc::vec![0; len].into()
    }

    /// The bytes.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// The bytes, to write to.
    pub fn expose_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    /// Whether these are the same bytes. The time taken depends only on the lengths.
    pub fn matches(&self, other: &[u8]) -> bool {
        self.expose().ct_eq(other).into()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.matches(other.expose())
    }
}

impl Eq for Secret {}

/// The text of a key. It is wiped on drop and left out of `Debug`, and has no `Display`.
#[derive(Clone, derive_more::From, derive_more::Debug)]
#[debug("<secret>")]
#[from(String)]
pub struct SecretText(Zeroizing<String>);

impl SecretText {
    /// The text.
    pub fn expose(&self) -> &str {
        &self.0
    }
}
