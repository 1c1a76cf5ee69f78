//! Buffers that the peer may reach, each for the length of one command.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use nvmeof_transport::Buffer;

use super::memory::Pinned;
use super::send::{Held, SendQueue};
use super::sys::*;
use super::{Domain, Received, Remote, created, provided};

/// What the peer may do with a buffer.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    Write,
}

/// A memory window of type 2: a work request binds it, and the peer can invalidate it.
struct Window {
    raw: NonNull<ibv_mw>,
    key: u32,
    domain: Arc<Domain>,
}

impl Window {
    fn new(domain: &Arc<Domain>) -> io::Result<Self> {
        let allocate = provided(domain.device.operations.alloc_mw)?;
        // SAFETY: the domain is alive.
        let raw = unsafe { allocate(domain.raw.as_ptr(), IBV_MW_TYPE_2) };
        let raw = created("allocate a memory window", raw)?;
        // SAFETY: the window was just made.
        Ok(Self { raw, key: unsafe { raw.as_ref().rkey }, domain: Arc::clone(domain) })
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some(free) = self.domain.device.operations.dealloc_mw {
            // SAFETY: the window is alive, and no staged request that names it will be posted.
            unsafe { free(self.raw.as_ptr()) };
        }
    }
}

/// The place of one mapped buffer. It lives inside a queue pair, and outlasts it.
pub(super) struct Mapping {
    /// Without one, the buffer has a memory region of its own.
    window: Option<Window>,
    buffer: Option<Pinned>,
}

// SAFETY: the raw pointers are to thread-safe verbs objects.
unsafe impl Send for Mapping {}

impl Mapping {
    pub(super) fn new(domain: &Arc<Domain>, windowed: bool) -> io::Result<Self> {
        Ok(Self { window: windowed.then(|| Window::new(domain)).transpose()?, buffer: None })
    }

    /// Frees the window but keeps the buffer. Nothing may be posted afterwards.
    pub(super) fn free_window(&mut self) {
        self.window = None;
    }

    /// The key that the peer may invalidate.
    pub(super) fn window_key(&self) -> Option<u32> {
        self.window.as_ref().filter(|_| self.buffer.is_some()).map(|window| window.key)
    }

    pub(super) fn begin(
        &mut self,
        sends: &mut SendQueue,
        buffer: Buffer,
        access: Access,
    ) -> io::Result<Remote> {
        assert!(self.buffer.is_none(), "a place holds one buffer at a time");
        let (local, remote) = match access {
            Access::Read => (0, IBV_ACCESS_REMOTE_READ),
            Access::Write => (IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_WRITE),
        };
        let Some(window) = &mut self.window else {
            let buffer = self.buffer.insert(sends.domain.pin_alone(buffer, local | remote)?);
            return Ok(Remote { address: buffer.address, key: buffer.remote_key() });
        };
        sends.check_room()?;
        let buffer = self.buffer.insert(sends.domain.pin(buffer)?);
        // SAFETY: the window is alive. Drivers expect this field to hold its key before the bind.
        unsafe { window.raw.as_mut().rkey = window.key };
        // The low byte is ours to choose. A new one makes the last command's key useless.
        window.key = window.key & !0xff | window.key.wrapping_add(1) & 0xff;
        let bind = ibv_send_wr {
            opcode: IBV_WR_BIND_MW,
            window: window.raw.as_ptr(),
            window_rkey: window.key,
            window_mr: buffer.region.as_ptr(),
            window_addr: buffer.address,
            window_length: buffer.element().length.into(),
            window_access: remote,
            ..Default::default()
        };
        sends.stage(bind, Default::default(), Held::default());
        Ok(Remote { address: buffer.address, key: window.key })
    }

    /// Returns the buffer if it is out of the peer's reach once `message` has come.
    pub(super) fn end_with(&mut self, message: &Received) -> io::Result<Option<Buffer>> {
        let is_closed = self.window.as_ref().is_none_or(|w| message.invalidated() == Some(w.key));
        self.buffer.take_if(|_| is_closed).map(Pinned::unpin).transpose()
    }

    /// Stages a request that closes the window. Its completion gives the buffer back as `token`.
    pub(super) fn invalidate(&mut self, sends: &mut SendQueue, token: u16) -> io::Result<()> {
        if let Some(invalidate_rkey) = self.window_key() {
            sends.check_room()?;
            let request =
                ibv_send_wr { opcode: IBV_WR_LOCAL_INV, invalidate_rkey, ..Default::default() };
            let held = Held { buffer: self.buffer.take(), token: Some(token), is_part: false };
            sends.stage(request, Default::default(), held);
        }
        Ok(())
    }
}
