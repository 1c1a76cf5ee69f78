//! Protection domains, and the memory that is registered in them.

use std::io;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use nvmeof_transport::{Buffer, Pool};

use super::sys::*;
use super::{Device, check, created};

/// What a domain's buffers are for, which decides the access that they are registered with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// They are the local end of RDMA READs and WRITEs.
    Target,
    /// They are sent, or shown to the peer one at a time.
    Host,
}

/// A protection domain, with a pool registered in it.
pub(crate) struct Domain {
    pub(super) raw: NonNull<ibv_pd>,
    pub(super) device: Arc<Device>,
    pool: Option<(NonNull<ibv_mr>, Pool)>,
    pub(super) role: Role,
    pub(super) has_windows: bool,
}

// SAFETY: verbs objects are thread-safe, and a domain never changes.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    /// Pins all of `pool`, which takes a while.
    pub(crate) fn new(
        device: Arc<Device>,
        pool: Option<Pool>,
        role: Role,
    ) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open while `device` lives.
        let raw = unsafe { (device.library.ibv_alloc_pd)(device.context.as_ptr()) };
        let raw = created("allocate a protection domain", raw)?;
        let mut domain = Self { raw, device, pool: None, role, has_windows: false };
        domain.has_windows =
            role == Role::Host && domain.device.claims_windows() && domain.can_allocate_window();
        if let Some(pool) = pool {
            let memory = pool.region();
            // All of it becomes resident anyway, and a card translates huge pages faster.
            // SAFETY: the memory is the pool's, and this advice changes none of its bytes.
            unsafe { libc::madvise(memory.as_ptr().cast(), memory.len(), libc::MADV_HUGEPAGE) };
            // Nothing is read before its completion, so the order in which data lands is free.
            let access = domain.buffer_access() | IBV_ACCESS_RELAXED_ORDERING;
            // SAFETY: the pool is kept until `drop` has ended the registration.
            domain.pool = Some((unsafe { domain.register(memory, access) }?, pool));
        }
        Ok(Arc::new(domain))
    }

    fn buffer_access(&self) -> u32 {
        IBV_ACCESS_LOCAL_WRITE | if self.has_windows { IBV_ACCESS_MW_BIND } else { 0 }
    }

    /// Broadcom's driver claims windows that its library cannot allocate.
    fn can_allocate_window(&self) -> bool {
        let ibv_context { alloc_mw, dealloc_mw, .. } = self.device.operations;
        // SAFETY: the domain is alive, and a window that was made is freed once.
        alloc_mw.zip(dealloc_mw).is_some_and(|(allocate, free)| unsafe {
            let window = allocate(self.raw.as_ptr(), IBV_MW_TYPE_2);
            !window.is_null() && free(window) == 0
        })
    }

    /// Whether this is on `device`, and has `pool` registered.
    pub(crate) fn serves(&self, device: &Arc<Device>, pool: &Pool) -> bool {
        Arc::ptr_eq(&self.device, device) && self.pool.as_ref().is_some_and(|(_, own)| own == pool)
    }

    /// # Safety
    ///
    /// `memory` outlives the registration.
    unsafe fn register(&self, memory: NonNull<[u8]>, access: u32) -> io::Result<NonNull<ibv_mr>> {
        let (register, start) = (self.device.library.ibv_reg_mr_iova2, memory.cast::<u8>());
        let address = start.expose_provenance().get() as u64;
        // SAFETY: the domain is alive, and the caller vouches for the memory.
        let raw =
            unsafe { register(self.raw.as_ptr(), start.as_ptr(), memory.len(), address, access) };
        created("register memory with the RDMA device", raw)
    }

    /// Makes `buffer` usable in work requests. Outside the pool that costs a registration.
    #[inline]
    pub(super) fn pin(self: &Arc<Self>, mut buffer: Buffer) -> io::Result<Pinned> {
        match &self.pool {
            Some((region, pool)) if pool.contains(&buffer) => {
                let address = buffer.as_mut_ptr().expose_provenance() as u64;
                Ok(Pinned { own: None, region: *region, address, buffer })
            }
            _ => self.pin_alone(buffer, self.buffer_access()),
        }
    }

    /// Gives `buffer` a registration of its own.
    pub(super) fn pin_alone(
        self: &Arc<Self>,
        mut buffer: Buffer,
        access: u32,
    ) -> io::Result<Pinned> {
        let memory = NonNull::from(&mut *buffer);
        // SAFETY: `Pinned` ends the registration before it lets go of the buffer.
        let own = unsafe { Registration::new(self, memory, access) }?;
        let address = memory.as_ptr().expose_provenance() as u64;
        Ok(Pinned { region: own.raw, own: Some(own), address, buffer })
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: all else that was made in this domain held it, and so is gone.
        unsafe {
            if let Some((region, _)) = &self.pool {
                (self.device.library.ibv_dereg_mr)(region.as_ptr());
            }
            (self.device.library.ibv_dealloc_pd)(self.raw.as_ptr());
        }
    }
}

/// A memory region.
pub(super) struct Registration {
    raw: NonNull<ibv_mr>,
    domain: Arc<Domain>,
}

impl Registration {
    /// # Safety
    ///
    /// `memory` outlives the result.
    pub(super) unsafe fn new(
        domain: &Arc<Domain>,
        memory: NonNull<[u8]>,
        access: u32,
    ) -> io::Result<Self> {
        // SAFETY: the caller vouches for the memory.
        Ok(Self { raw: unsafe { domain.register(memory, access) }?, domain: Arc::clone(domain) })
    }

    #[inline]
    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: the region is alive.
        unsafe { self.raw.as_ref().lkey }
    }

    /// Like dropping it, but success proves that the device has lost its access.
    pub(super) fn end(self) -> io::Result<()> {
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is never dropped, so the domain is moved out once and the region ends once.
        let (_domain, result) = unsafe {
            let domain = std::ptr::read(&this.domain);
            let result = (domain.device.library.ibv_dereg_mr)(this.raw.as_ptr());
            (domain, result)
        };
        check("deregister memory", result)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the region is alive, and ends only here.
        unsafe { (self.domain.device.library.ibv_dereg_mr)(self.raw.as_ptr()) };
    }
}

/// A buffer and a region that covers it. Its holder keeps the domain alive.
pub(super) struct Pinned {
    own: Option<Registration>,
    pub(super) region: NonNull<ibv_mr>,
    pub(super) address: u64,
    buffer: Buffer,
}

impl Pinned {
    #[inline]
    pub(super) fn element(&self) -> ibv_sge {
        // SAFETY: the region is `own`, or that of the domain.
        let lkey = unsafe { self.region.as_ref().lkey };
        let length = self.buffer.len().try_into().unwrap_or(u32::MAX);
        ibv_sge { addr: self.address, length, lkey }
    }

    pub(super) fn remote_key(&self) -> u32 {
        // SAFETY: as in `element`.
        unsafe { self.region.as_ref().rkey }
    }

    /// Takes the buffer back, once no work request or window refers to it.
    #[inline]
    pub(super) fn unpin(self) -> io::Result<Buffer> {
        if let Some(own) = self.own
            && let Err(error) = own.end()
        {
            // The peer may still be able to write to it.
            std::mem::forget(self.buffer);
            return Err(error);
        }
        Ok(self.buffer)
    }
}

/// Equal slots of memory that are only reached through raw pointers.
pub(super) struct Slots {
    pub(super) memory: NonNull<[u8]>,
    pub(super) slot_size: usize,
    _owner: Buffer,
}

// SAFETY: this owns its memory, and never reads or writes it.
unsafe impl Send for Slots {}
// SAFETY: as above.
unsafe impl Sync for Slots {}

impl Slots {
    pub(super) fn new(count: usize, slot_size: usize) -> Self {
        let mut owner = Buffer::zeroed(count * slot_size);
        Self { memory: NonNull::from(&mut *owner), slot_size, _owner: owner }
    }

    #[inline]
    pub(super) fn slot(&self, index: usize) -> *mut u8 {
        assert!((index + 1) * self.slot_size <= self.memory.len());
        self.memory.as_ptr().cast::<u8>().wrapping_add(index * self.slot_size)
    }
}
