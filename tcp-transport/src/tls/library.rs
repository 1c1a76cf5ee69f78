//! OpenSSL's side of a handshake: its settings, and the callbacks that pass keys in and out.
//!
//! The `openssl` crate's own PSK callbacks are those of TLS 1.2, which know only SHA-256. No
//! callback here can panic: each only copies what was decided before the handshake began.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::{LazyLock, OnceLock};
use std::{ptr, slice};

use foreign_types::{ForeignType, ForeignTypeRef};
use nvmeof_fabrics::auth::Secret;
use nvmeof_fabrics::psk::{Psk, Suite, TrafficSecret};
use nvmeof_fabrics::tcp::Side;
use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{
    Ssl, SslContext, SslMethod, SslMode, SslOptions, SslRef, SslSession, SslSessionCacheMode,
    SslVerifyMode, SslVersion,
};
use openssl_sys::{EVP_MD, SSL, SSL_CIPHER, SSL_CTX, SSL_SESSION, TLS1_3_VERSION};

/// The usual groups, and none whose arithmetic would hold a worker up for long.
const GROUPS: &str = "X25519:P-256:P-384:ffdhe3072";

type FindSession = unsafe extern "C" fn(*mut SSL, *const u8, usize, *mut *mut SSL_SESSION) -> c_int;
type UseSession = unsafe extern "C" fn(
    *mut SSL,
    *const EVP_MD,
    *mut *const u8,
    *mut usize,
    *mut *mut SSL_SESSION,
) -> c_int;

unsafe extern "C" {
    fn SSL_CTX_set_psk_find_session_callback(context: *mut SSL_CTX, callback: FindSession);
    fn SSL_CTX_set_psk_use_session_callback(context: *mut SSL_CTX, callback: UseSession);
    fn SSL_CIPHER_find(ssl: *mut SSL, code: *const u8) -> *const SSL_CIPHER;
    fn SSL_SESSION_new() -> *mut SSL_SESSION;
    fn SSL_SESSION_set1_master_key(it: *mut SSL_SESSION, key: *const u8, length: usize) -> c_int;
    fn SSL_SESSION_set_cipher(it: *mut SSL_SESSION, cipher: *const SSL_CIPHER) -> c_int;
    fn SSL_SESSION_set_protocol_version(it: *mut SSL_SESSION, version: c_int) -> c_int;
}

struct Library {
    target: SslContext,
    host: SslContext,
    keys: Index<Ssl, Keys>,
}

/// What one handshake is given, and what it yields.
struct Keys {
    psk: Psk,
    suite: Suite,
    from_host: OnceLock<TrafficSecret>,
    from_target: OnceLock<TrafficSecret>,
}

static LIBRARY: LazyLock<Result<Library, ErrorStack>> = LazyLock::new(|| {
    let (target, host) = (context(Side::Controller)?, context(Side::Host)?);
    Ok(Library { target, host, keys: Ssl::new_ex_index()? })
});

fn context(side: Side) -> Result<SslContext, ErrorStack> {
    let mut context = SslContext::builder(SslMethod::tls())?;
    context.set_min_proto_version(Some(SslVersion::TLS1_3))?;
    context.set_groups_list(GROUPS)?;
    context.set_num_tickets(0)?;
    context.set_options(SslOptions::NO_TICKET);
    context.set_session_cache_mode(SslSessionCacheMode::OFF);
    context.set_mode(SslMode::RELEASE_BUFFERS);
    context.set_keylog_callback(|ssl, line| _ = keep_secret(ssl, line));
    if side == Side::Host {
        // Nothing is trusted, so a target that answers with a certificate fails.
        context.set_verify(SslVerifyMode::PEER);
        // SAFETY: the context is alive, and the callback has the signature that OpenSSL declares.
        unsafe { SSL_CTX_set_psk_use_session_callback(context.as_ptr(), offer_key) };
    } else {
        // SAFETY: as above.
        unsafe { SSL_CTX_set_psk_find_session_callback(context.as_ptr(), find_key) };
    }
    Ok(context.build())
}

/// A handshake that can succeed only with `psk`, and only with `suite`.
pub(super) fn handshake(side: Side, psk: &Psk, suite: Suite) -> Result<Ssl, ErrorStack> {
    let library = LIBRARY.as_ref().map_err(Clone::clone)?;
    let is_host = side == Side::Host;
    let mut ssl = Ssl::new(if is_host { &library.host } else { &library.target })?;
    // OpenSSL chooses the suite before it asks for the key.
    ssl.set_ciphersuites(suite.name())?;
    let keys =
        Keys { psk: psk.clone(), suite, from_host: OnceLock::new(), from_target: OnceLock::new() };
    ssl.set_ex_data(library.keys, keys);
    if is_host {
        ssl.set_connect_state()
    } else {
        ssl.set_accept_state()
    }
    Ok(ssl)
}

/// The secrets for what the host sends and for what the target sends, if the key was used.
pub(super) fn secrets(ssl: &SslRef) -> Option<[&TrafficSecret; 2]> {
    let keys = keys(ssl).filter(|_| ssl.session_reused())?;
    Some([keys.from_host.get()?, keys.from_target.get()?])
}

fn keys(ssl: &SslRef) -> Option<&Keys> {
    ssl.ex_data(LIBRARY.as_ref().ok()?.keys)
}

/// A line is a label, the client's random value and a secret, the last two in hexadecimal.
fn keep_secret(ssl: &SslRef, line: &str) -> Option<()> {
    let (keys, (label, _), (_, hex)) = (keys(ssl)?, line.split_once(' ')?, line.rsplit_once(' ')?);
    let place = match label {
        "CLIENT_TRAFFIC_SECRET_0" => &keys.from_host,
        "SERVER_TRAFFIC_SECRET_0" => &keys.from_target,
        _ => return None,
    };
    // Without a branch on the digit: a letter has bit 6 set, and is 9 short in its low bits.
    let value = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
    let mut secret = Secret::zeroed(hex.len() / 2);
    for (byte, &[high, low]) in secret.expose_mut().iter_mut().zip(hex.as_bytes().as_chunks().0) {
        *byte = value(high) << 4 | value(low);
    }
    place.set(TrafficSecret::new(keys.suite, secret.expose())?).ok()
}

/// `psk` in the form that OpenSSL takes it in, for OpenSSL to own. It is null if memory ran out.
fn session(ssl: &SslRef, psk: &Psk, suite: Suite) -> *mut SSL_SESSION {
    let (code, key) = (suite.code(), psk.expose());
    // SAFETY: `ssl` is alive, the code has the two bytes that are read, and the key has the length
    // that is given. The session is new and checked for null, and is freed unless it is returned.
    unsafe {
        let (cipher, raw) = (SSL_CIPHER_find(ssl.as_ptr(), code.as_ptr()), SSL_SESSION_new());
        if raw.is_null() {
            return raw;
        }
        let session = SslSession::from_ptr(raw);
        if cipher.is_null()
            || SSL_SESSION_set1_master_key(raw, key.as_ptr(), key.len()) != 1
            || SSL_SESSION_set_cipher(raw, cipher) != 1
            || SSL_SESSION_set_protocol_version(raw, TLS1_3_VERSION) != 1
        {
            return ptr::null_mut();
        }
        std::mem::forget(session);
        raw
    }
}

/// Called for each identity that the host offers, until one has a session.
unsafe extern "C" fn find_key(
    ssl: *mut SSL,
    identity: *const u8,
    length: usize,
    found: *mut *mut SSL_SESSION,
) -> c_int {
    // SAFETY: OpenSSL passes its live handshake, `length` bytes and a place for the answer.
    unsafe {
        let ssl = SslRef::from_ptr(ssl);
        let Some(Keys { psk, suite, .. }) = keys(ssl) else { return 0 };
        let ours = psk.identity().as_str().as_bytes();
        let is_ours = length == ours.len() && slice::from_raw_parts(identity, length) == ours;
        *found = if is_ours { session(ssl, psk, *suite) } else { ptr::null_mut() };
    }
    1
}

unsafe extern "C" fn offer_key(
    ssl: *mut SSL,
    _hash: *const EVP_MD,
    identity: *mut *const u8,
    length: *mut usize,
    offered: *mut *mut SSL_SESSION,
) -> c_int {
    // SAFETY: OpenSSL passes its live handshake and places for the answers. The identity lives as
    // long as the handshake that holds the key.
    unsafe {
        let ssl = SslRef::from_ptr(ssl);
        let Some(Keys { psk, suite, .. }) = keys(ssl) else { return 0 };
        let ours = psk.identity().as_str();
        (*identity, *length, *offered) = (ours.as_ptr(), ours.len(), session(ssl, psk, *suite));
        c_int::from(!(*offered).is_null())
    }
}
