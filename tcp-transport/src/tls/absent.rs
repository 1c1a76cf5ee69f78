//! What stands in for TLS in a build without it: every attempt fails.

use std::io::{self, IoSlice};
use std::task::{Context, Poll};

use nvmeof_fabrics::psk::{Identity, Psk, Suite};
use nvmeof_transport::Error;
use nvmeof_transport::target::TlsSource;

use crate::memory::Memory;
use crate::socket::Socket;

fn absent() -> Error {
    Error::Unsupported("nvmeof-tcp was built without its `tls` feature".to_owned())
}

pub(crate) async fn accept(
    _: &mut Socket,
    _: &dyn TlsSource,
) -> Result<(Records, Identity), Error> {
    Err(absent())
}

pub(crate) async fn connect(_: &mut Socket, _: &Psk, _: Suite) -> Result<Records, Error> {
    Err(absent())
}

pub(crate) enum Records {}

impl Records {
    pub(crate) fn pack(&self) -> io::Result<nvmeof_transport::Parcel> {
        match *self {}
    }

    pub(crate) fn unpack(_: nvmeof_transport::Parcel) -> Result<Self, Error> {
        Err(absent())
    }

    pub(crate) fn poll_readable(
        &self,
        _: &Context<'_>,
        _: &mut Socket,
        _: &Memory,
    ) -> Poll<io::Result<()>> {
        match *self {}
    }

    pub(crate) fn try_read(
        &self,
        _: &mut Socket,
        _: &Memory,
        _: [&mut [u8]; 2],
    ) -> io::Result<usize> {
        match *self {}
    }

    pub(crate) fn poll_write(
        &self,
        _: &Context<'_>,
        _: &mut Socket,
        _: &Memory,
        _: &[IoSlice<'_>],
        _: usize,
    ) -> Poll<io::Result<usize>> {
        match *self {}
    }

    pub(crate) fn poll_drain(
        &self,
        _: &Context<'_>,
        _: &mut Socket,
        _: &Memory,
    ) -> Poll<io::Result<()>> {
        match *self {}
    }

    pub(crate) fn say_goodbye(&self, _: &mut Socket) {
        match *self {}
    }
}
