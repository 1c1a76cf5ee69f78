//! Messages between the clients that watch one object.

use std::ffi::{CString, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, ptr, slice};

use super::library::Raw;
use super::{Pool, c_string, check};

/// How long Ceph remembers a watcher that has fallen silent.
const WATCH_SECONDS: u32 = 10;
/// How long a message waits for such a watcher. Ceph counts this in whole seconds.
const ANSWER_MILLIS: u64 = 1000;

/// Takes a message and gives the answer, on a thread of librados. It must not block or panic.
pub(crate) type Listener = Box<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

pub(crate) struct Watch {
    /// librados has its address, so it must not move.
    context: Arc<Context>,
    cookie: u64,
}

struct Context {
    pool: Arc<Pool>,
    object: CString,
    listener: Listener,
    is_broken: AtomicBool,
}

impl Watch {
    pub(crate) fn new(pool: Arc<Pool>, object: &str, listener: Listener) -> io::Result<Self> {
        let (object, is_broken) = (c_string(object)?, AtomicBool::new(false));
        let (context, mut cookie) = (Arc::new(Context { pool, object, listener, is_broken }), 0);
        let (pool, argument) = (&context.pool, Arc::as_ptr(&context).cast_mut().cast());
        let calling = pool.calling.lock();
        // SAFETY: the context outlives the callbacks: it is dropped only after they were flushed.
        let result = unsafe {
            (pool.library().rados_watch3)(
                pool.raw,
                context.object.as_ptr(),
                &raw mut cookie,
                on_message,
                on_error,
                WATCH_SECONDS,
                argument,
            )
        };
        drop(calling);
        check(result).inspect_err(|_| context.flush())?;
        Ok(Self { context, cookie })
    }

    /// Whether messages may no longer arrive.
    pub(crate) fn is_broken(&self) -> bool {
        self.context.is_broken.load(Relaxed)
    }

    /// Sends `message` to all watchers, this one included, and returns the answers that came.
    pub(crate) fn send(&self, message: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let Context { pool, object, .. } = &*self.context;
        let length = c_int::try_from(message.len()).map_err(io::Error::other)?;
        let (mut reply, mut reply_length) = (ptr::null_mut(), 0);
        let _calling = pool.calling.lock();
        // SAFETY: `message` is copied. `reply` stays null or gets `reply_length` bytes to free.
        let (result, answers) = unsafe {
            let result = (pool.library().rados_notify2)(
                pool.raw,
                object.as_ptr(),
                message.as_ptr(),
                length,
                ANSWER_MILLIS,
                &raw mut reply,
                &raw mut reply_length,
            );
            let answers = answers_in(bytes_at(reply.cast(), reply_length));
            (pool.library().rados_buffer_free)(reply);
            (result, answers)
        };
        if result != -libc::ETIMEDOUT {
            check(result)?;
        }
        Ok(answers.unwrap_or_default())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let pool = &self.context.pool;
        let calling = pool.calling.lock();
        // SAFETY: the cookie is that of a watch on this pool. It is cancelled even on an error.
        unsafe { (pool.library().rados_unwatch2)(pool.raw, self.cookie) };
        drop(calling);
        self.context.flush();
    }
}

impl Context {
    /// Waits for the callbacks that have been queued.
    fn flush(&self) {
        // SAFETY: the handle is live, and this is not one of librados's threads.
        unsafe { (self.pool.library().rados_watch_flush)(self.pool.cluster.raw) };
    }
}

/// # Safety
///
/// `start` is null, or has `length` bytes that stay unchanged for `'a`.
unsafe fn bytes_at<'a>(start: *const u8, length: usize) -> &'a [u8] {
    // SAFETY: as the caller promises.
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, length) } }
}

/// A reply is a count, and then for each answer two ids, a length and the bytes.
fn answers_in(reply: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (count, mut rest) = reply.split_first_chunk()?;
    let next = |_| {
        let (length, after) = rest.get(16..)?.split_first_chunk()?;
        let answer;
        (answer, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(answer.to_vec())
    };
    (0..u32::from_le_bytes(*count)).map(next).collect()
}

unsafe extern "C" fn on_message(
    context: Raw,
    id: u64,
    cookie: u64,
    _sender: u64,
    data: *mut c_void,
    length: usize,
) {
    // SAFETY: `context` is that of a live watch, the data lasts for this call, and the answer is
    // copied.
    unsafe {
        let Context { pool, object, listener, .. } = &*context.cast::<Context>();
        let answer = listener(bytes_at(data.cast(), length));
        let length = c_int::try_from(answer.len()).unwrap_or(0);
        let acknowledge = pool.library().rados_notify_ack;
        acknowledge(pool.raw, object.as_ptr(), id, cookie, answer.as_ptr(), length);
    }
}

unsafe extern "C" fn on_error(context: Raw, _cookie: u64, _error: c_int) {
    // SAFETY: `context` is that of a live watch.
    unsafe { &*context.cast::<Context>() }.is_broken.store(true, Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_gives_its_answers_unless_it_is_cut_short() {
        let answer = |text: &[u8]| [&[9; 16], &[text.len() as u8, 0, 0, 0][..], text].concat();
        let reply = [&[2, 0, 0, 0][..], &answer(b"one"), &answer(b"")].concat();
        assert_eq!(answers_in(&reply), Some(vec![b"one".to_vec(), Vec::new()]));
        assert!((0..reply.len()).all(|length| answers_in(&reply[..length]).is_none()));
    }
}
