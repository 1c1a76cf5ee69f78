//! The handshake, which leaves the socket at the first byte after it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::mem;

use nvmeof_fabrics::psk::{ClientHello, Identity, Offer, Psk, Suite};
use nvmeof_fabrics::tcp::Side;
use nvmeof_transport::Error;
use nvmeof_transport::target::TlsSource;
use openssl::ssl::{self, ErrorCode, SslStream};

use super::protection::{APPLICATION_DATA, HEADER_LEN, Protection, record_len};
use super::{ALERT, HANDSHAKE, HANDSHAKE_FAILURE, Records, library, refuse};
use crate::socket::Socket;

/// The most that a peer may send in a handshake. There are no certificates, so it needs a quarter.
const MAX_INPUT: usize = 16 << 10;
const CHANGE_CIPHER_SPEC: u8 = 20;
/// Also the answer to an unknown identity, so that a stranger cannot list the hosts that have keys.
const DECRYPT_ERROR: u8 = 51;
const MESSAGE_HEADER_LEN: usize = 4;

/// Answers a host whose first byte is that of a handshake.
///
/// OpenSSL hears of the host only once its ClientHello has shown that it was made with a key.
pub(crate) async fn accept(
    socket: &mut Socket,
    source: &dyn TlsSource,
) -> Result<(Records, Identity), Error> {
    let mut pipe = Pipe::default();
    let hello = read_hello(socket, &mut pipe).await?;
    let (key, suite) = match choose_key(&hello, source) {
        Ok(choice) => choice,
        Err((alert, cause)) => {
            refuse(socket, alert).await;
            return Err(Error::Tls(format!("TLS was refused: {cause}")));
        }
    };
    drop(hello);
    Ok((run(socket, Side::Controller, &key, suite, pipe).await?, key.identity().clone()))
}

pub(crate) async fn connect(
    socket: &mut Socket,
    key: &Psk,
    suite: Suite,
) -> Result<Records, Error> {
    run(socket, Side::Host, key, suite, Pipe::default()).await.map_err(|error| match error {
        Error::Closed | Error::Reset => Error::Tls(
            "the target hung up in the TLS handshake: it has TLS off, or has another key".into(),
        ),
        error => error,
    })
}

/// The first message, which may span records. Those are left in `pipe` too.
async fn read_hello(socket: &mut Socket, pipe: &mut Pipe) -> Result<Vec<u8>, Error> {
    let mut hello = Vec::new();
    loop {
        let record = pipe.receive(socket).await?;
        if record[0] != HANDSHAKE {
            return Err(Error::Tls("the host's ClientHello breaks off".to_owned()));
        }
        hello.extend_from_slice(&record[HEADER_LEN..]);
        if let Some(&[_, high, middle, low]) = hello.first_chunk::<MESSAGE_HEADER_LEN>()
            && hello.len() - MESSAGE_HEADER_LEN
                >= u32::from_be_bytes([0, high, middle, low]) as usize
        {
            return Ok(hello);
        }
    }
}

/// The first key that both sides have, or the alert and the cause for the first that was offered.
fn choose_key(hello: &[u8], source: &dyn TlsSource) -> Result<(Psk, Suite), (u8, String)> {
    let hello =
        ClientHello::parse(hello).map_err(|error| (HANDSHAKE_FAILURE, error.to_string()))?;
    let mut first_cause = None;
    for offer in hello.offers() {
        match key_for(&hello, offer, source) {
            Ok(choice) => return Ok(choice),
            Err(cause) => _ = first_cause.get_or_insert(cause),
        }
    }
    Err((DECRYPT_ERROR, first_cause.unwrap_or_default()))
}

fn key_for(
    hello: &ClientHello,
    offer: &Offer,
    source: &dyn TlsSource,
) -> Result<(Psk, Suite), String> {
    let identity = Identity::parse(offer.identity()).map_err(|error| error.to_string())?;
    let host = identity.host();
    let mut keys = source.keys(&identity)?.into_iter();
    match keys.find_map(|key| offer.suite_for(&key).map(|suite| (key, suite))) {
        None => Err(format!("{host} does not have the TLS key that is set for it")),
        Some((_, suite)) if !hello.has_suite(suite) => {
            Err(format!("{host} uses its key for {suite}, and does not offer that"))
        }
        Some(choice) => Ok(choice),
    }
}

async fn run(
    socket: &mut Socket,
    side: Side,
    key: &Psk,
    suite: Suite,
    pipe: Pipe,
) -> Result<Records, Error> {
    let stream = library::handshake(side, key, suite).and_then(|ssl| SslStream::new(ssl, pipe));
    let mut stream = stream.map_err(io::Error::from)?;
    loop {
        let step = stream.do_handshake();
        let sent = socket.write_all(&mem::take(&mut stream.get_mut().outgoing)).await;
        match step {
            Ok(()) => break sent?,
            Err(error) if error.code() == ErrorCode::WANT_READ => sent?,
            Err(error) => return Err(failure(side, &error)),
        }
        stream.get_mut().receive(socket).await?;
    }
    let [from_host, from_target] = library::secrets(stream.ssl())
        .ok_or_else(|| Error::Tls("the TLS handshake did not use the key".to_owned()))?;
    let (theirs, ours) =
        if side == Side::Host { (from_target, from_host) } else { (from_host, from_target) };
    Ok(Records::new(Protection::new(theirs)?, Protection::new(ours)?))
}

fn failure(side: Side, error: &ssl::Error) -> Error {
    let first = error.ssl_error().and_then(|stack| stack.errors().first());
    let reason = first.and_then(|error| error.reason()).unwrap_or("no reason is known");
    Error::Tls(if side == Side::Host && reason.contains("alert") {
        format!("the target refused TLS ({reason}): it has TLS off, or has another key")
    } else {
        format!("the TLS handshake failed: {reason}")
    })
}

/// What OpenSSL takes for the socket. It is fed one record at a time, and so never reads too far.
#[derive(Default)]
struct Pipe {
    incoming: VecDeque<u8>,
    outgoing: Vec<u8>,
    received: usize,
}

impl Pipe {
    /// Reads a record for OpenSSL, and gives a copy of it.
    async fn receive(&mut self, socket: &mut Socket) -> Result<Vec<u8>, Error> {
        let mut header = [0; HEADER_LEN];
        socket.read_exact(&mut header).await?;
        if !matches!(header, [CHANGE_CIPHER_SPEC | ALERT | HANDSHAKE | APPLICATION_DATA, 3, ..]) {
            return Err(Error::Tls("the peer does not speak TLS".to_owned()));
        }
        self.received += record_len(&header);
        if self.received > MAX_INPUT {
            return Err(Error::Tls("the peer's TLS handshake is too long".to_owned()));
        }
        let mut record = header.to_vec();
        record.resize(record_len(&header), 0);
        socket.read_exact(&mut record[HEADER_LEN..]).await?;
        self.incoming.reserve_exact(record.len());
        self.incoming.extend(&record);
        Ok(record)
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.incoming.is_empty() {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.incoming.read(buffer)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
