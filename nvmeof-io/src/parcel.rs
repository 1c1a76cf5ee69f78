//! State on its way to another process.

use std::os::fd::OwnedFd;
use std::{fmt, io};

/// What one part of a program hands over to the same part of the next: bytes, an open descriptor,
/// and further parcels. The bytes may hold keys, so they are wiped on drop and left out of `Debug`.
///
/// A later release has to read what an earlier one has packed.
#[derive(Default)]
pub struct Parcel {
    bytes: Vec<u8>,
    descriptor: Option<OwnedFd>,
    parts: Vec<Self>,
}

impl Parcel {
    /// One that has only `bytes`.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: bytes.into(), descriptor: None, parts: Vec::new() }
    }

    /// One whose bytes are `record` as JSON. That leaves copies behind, so a key belongs in a part.
    #[cfg(feature = "serde")]
    pub fn of(record: &impl serde::Serialize) -> io::Result<Self> {
        Ok(Self::new(serde_json::to_vec(record)?))
    }

    /// Reads what [`of`](Self::of) was given.
    #[cfg(feature = "serde")]
    pub fn record<T: serde::de::DeserializeOwned>(&self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.bytes)?)
    }

    /// Sets its descriptor. The other process gets the same open file, with its locks.
    #[must_use]
    pub fn with_descriptor(mut self, descriptor: impl Into<OwnedFd>) -> Self {
        self.descriptor = Some(descriptor.into());
        self
    }

    /// Adds `parts` after those that it has.
    #[must_use]
    pub fn with_parts(mut self, parts: impl IntoIterator<Item = Self>) -> Self {
        self.parts.extend(parts);
        self
    }

    /// Its own bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its descriptor, if it has one.
    pub fn descriptor(&self) -> Option<&OwnedFd> {
        self.descriptor.as_ref()
    }

    /// Takes its descriptor out. It is an error if there is none.
    pub fn take_descriptor(&mut self) -> io::Result<OwnedFd> {
        self.descriptor.take().ok_or_else(|| Self::malformed("a descriptor is missing"))
    }

    /// The parcels inside it.
    pub fn parts(&self) -> &[Self] {
        &self.parts
    }

    /// Takes all of those out.
    pub fn take_parts(&mut self) -> Vec<Self> {
        std::mem::take(&mut self.parts)
    }

    /// Takes the first `N` of those out. It is an error if there are fewer.
    pub fn take_first<const N: usize>(&mut self) -> io::Result<[Self; N]> {
        let first = Vec::from_iter(self.parts.drain(..N.min(self.parts.len())));
        first.try_into().map_err(|_| Self::malformed("a part is missing"))
    }

    /// The error for a parcel that is not as it has to be.
    pub fn malformed(cause: &str) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, cause)
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        self.bytes.fill(0);
        std::hint::black_box(&self.bytes);
    }
}

impl fmt::Debug for Parcel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parcel = f.debug_struct("Parcel");
        parcel.field("descriptor", &self.descriptor).field("parts", &self.parts);
        parcel.finish_non_exhaustive()
    }
}
