//! TLS between our two sides, and against OpenSSL's own record layer.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use nvme_proto::QueueId;
use nvmeof_fabrics::psk::{ConfiguredKey, Derivation, Identity, IdentityVersion, Psk};
use nvmeof_tcp::Tcp;
use nvmeof_transport::host::{self, Connector, QueueOptions};
use nvmeof_transport::target::{Fabric, ListenOptions, Listener, TlsPolicy, TlsSource};
use nvmeof_transport::{Address, Error, Pool, async_trait, conformance};
use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslStream, SslVersion};
use tokio::io::AsyncWriteExt;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::peer::*;
use crate::setup::*;

const LOOPBACK: &str = "tcp://127.0.0.1:0";

#[derive(Debug)]
pub(crate) struct Source(Mutex<TlsPolicy>, ConfiguredKey);

impl TlsSource for Source {
    fn policy(&self) -> TlsPolicy {
        *self.0.lock().unwrap()
    }

    fn keys(&self, identity: &Identity) -> Result<Vec<Psk>, String> {
        let is_known = identity.host().as_str() == "host";
        is_known.then(|| self.1.candidates(identity)).ok_or("no such host".to_owned())
    }
}

pub(crate) fn key(length: usize) -> ConfiguredKey {
    ConfiguredKey::new(&noise(1, length)).unwrap()
}

fn derive(key: &ConfiguredKey, host: &str, version: IdentityVersion, how: Derivation) -> Psk {
    key.derive(&host.parse().unwrap(), &"subsystem".parse().unwrap(), version, how).unwrap()
}

pub(crate) fn psk(key: &ConfiguredKey) -> Psk {
    derive(key, "host", IdentityVersion::V0, Derivation::Compat)
}

pub(crate) async fn listen(key: &ConfiguredKey) -> (Box<dyn Listener>, Arc<Source>) {
    let source = Arc::new(Source(TlsPolicy::Required.into(), key.clone()));
    let mut options = ListenOptions::default();
    options.tls = Some(source.clone());
    (Tcp::default().listen(LOOPBACK.parse().unwrap(), &options).await.unwrap(), source)
}

async fn establish(listener: &mut dyn Listener) -> Result<Target, Error> {
    soon(listener.accept().await?.establish(&Pool::new(MIB))).await.map(Target)
}

pub(crate) async fn connect(
    listener: &mut dyn Listener,
    key: Option<Psk>,
) -> (Result<Host, Error>, Result<Target, Error>) {
    connect_with(&Tcp::default(), listener, key).await
}

pub(crate) async fn connect_with(
    tcp: &Tcp,
    listener: &mut dyn Listener,
    key: Option<Psk>,
) -> (Result<Host, Error>, Result<Target, Error>) {
    let mut options = QueueOptions::new(QueueId(1), DEPTH);
    options.tls = key;
    let (host, target) =
        tokio::join!(tcp.connect(listener.address(), &options), establish(listener));
    (host.map(Host), target)
}

/// TCP with TLS on every connection.
#[derive(Debug)]
struct Secured(Tcp, ConfiguredKey);

#[async_trait]
impl Fabric for Secured {
    async fn listen(&self, at: Address, with: &ListenOptions) -> Result<Box<dyn Listener>, Error> {
        let mut options = with.clone();
        options.tls = Some(Arc::new(Source(TlsPolicy::Required.into(), self.1.clone())));
        self.0.listen(at, &options).await
    }
}

#[async_trait]
impl Connector for Secured {
    async fn connect(
        &self,
        to: Address,
        with: &QueueOptions,
    ) -> Result<Box<dyn host::Queue>, Error> {
        let mut options = with.clone();
        options.tls = Some(psk(&self.1));
        self.0.connect(to, &options).await
    }
}

#[tokio::test]
async fn it_conforms() {
    let fabric = Secured(Tcp::default().with_header_digest(true), key(32));
    conformance::run(&fabric, &fabric, LOOPBACK.parse().unwrap()).await;
}

#[tokio::test]
async fn one_key_serves_each_version_and_derivation() {
    for key in [key(32), key(48)] {
        let (mut listener, _) = listen(&key).await;
        for version in [IdentityVersion::V0, IdentityVersion::V1] {
            for &derivation in Derivation::ALL {
                let offered = derive(&key, "host", version, derivation);
                let (host, target) = connect(&mut *listener, Some(offered.clone())).await;
                host.unwrap();
                assert_eq!(target.unwrap().0.info().tls.as_ref(), Some(offered.identity()));
            }
        }
    }
}

#[tokio::test]
async fn both_sides_name_the_cause_of_a_refusal() {
    use TlsPolicy::*;
    let (mut listener, source) = listen(&key(32)).await;
    let other = ConfiguredKey::new(&noise(2, 32)).unwrap();
    let stranger = derive(&key(32), "stranger", IdentityVersion::V1, Derivation::Rfc);
    for (policy, key, at_host, at_target) in [
        (Required, None, "requires TLS", "plain text"),
        (Off, Some(psk(&key(32))), "TLS off", "off on this port"),
        (Optional, Some(psk(&other)), "decrypt error", "host does not have the TLS key"),
        (Required, Some(stranger), "decrypt error", "no such host"),
    ] {
        *source.0.lock().unwrap() = policy;
        let (Err(Error::Tls(host)), Err(Error::Tls(target))) = connect(&mut *listener, key).await
        else {
            panic!("no refusal for {at_target}");
        };
        assert!(host.contains(at_host) && target.contains(at_target), "{host}; {target}");
    }
    *source.0.lock().unwrap() = Optional;
    assert_eq!(connect(&mut *listener, None).await.1.unwrap().0.info().tls, None);
}

#[tokio::test]
async fn a_bad_start_is_refused_with_its_cause() {
    let (mut listener, _) = listen(&key(32)).await;
    let no_extensions = [&[22, 3, 1, 0, 45, 1, 0, 0, 41][..], &[3; 34], &[0, 0, 2, 0x13, 1, 1, 0]];
    for (bytes, cause) in [
        (vec![22, 9, 9, 0, 0], "does not speak TLS"),
        (vec![22, 3, 1, 0xff, 0xff], "too long"),
        ([22, 3, 1, 0, 0].repeat(3277), "too long"),
        (vec![22, 3, 1, 0, 1, 1, 23, 3, 3, 0, 0], "breaks off"),
        (vec![22, 3, 1, 0, 5, 1, 0, 0, 1, 3], "not a well-formed"),
        (no_extensions.concat(), "no TLS 1.3 pre-shared key"),
    ] {
        let mut peer = tokio::net::TcpStream::connect(listener.address().socket()).await.unwrap();
        peer.write_all(&bytes).await.unwrap();
        let error = establish(&mut *listener).await.err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// OpenSSL's older callbacks, which run any key with SHA-256, as tlshd does.
fn openssl(key: &Psk) -> SslContextBuilder {
    let mut context = SslContext::builder(SslMethod::tls()).unwrap();
    context.set_min_proto_version(Some(SslVersion::TLS1_3)).unwrap();
    let (client, server) = (key.clone(), key.clone());
    context.set_psk_client_callback(move |_, _, identity, secret| {
        let text = format!("{}\0", client.identity());
        identity[..text.len()].copy_from_slice(text.as_bytes());
        secret[..client.expose().len()].copy_from_slice(client.expose());
        Ok(client.expose().len())
    });
    context.set_psk_server_callback(move |_, _, secret| {
        secret[..server.expose().len()].copy_from_slice(server.expose());
        Ok(server.expose().len())
    });
    context
}

fn expect(stream: &mut impl Read, expected: &[u8]) {
    let mut received = vec![0; expected.len()];
    stream.read_exact(&mut received).unwrap();
    assert!(received == expected);
}

/// Our target, and an OpenSSL host that runs `script` after the ICResp.
async fn openssl_host(
    script: impl FnOnce(SslStream<TcpStream>) + Send + 'static,
) -> (Target, JoinHandle<()>) {
    let (mut listener, _) = listen(&key(32)).await;
    let address = listener.address().socket();
    let host = spawn_blocking(move || {
        // It prefers the suite that does not fit its key, and a group that makes the target retry.
        let mut context = openssl(&psk(&key(32)));
        context.set_ciphersuites("TLS_AES_256_GCM_SHA384:TLS_AES_128_GCM_SHA256").unwrap();
        context.set_groups_list("P-521:ffdhe3072").unwrap();
        let ssl = Ssl::new(&context.build()).unwrap();
        let mut stream = ssl.connect(TcpStream::connect(address).unwrap()).unwrap();
        stream.write_all(&PLAIN.ic_request()).unwrap();
        expect(&mut stream, &PLAIN.ic_response(MIB as u32));
        script(stream);
    });
    (establish(&mut *listener).await.unwrap(), host)
}

#[tokio::test]
async fn the_target_and_openssl_understand_each_others_records() {
    let (mut target, host) = openssl_host(|mut stream| {
        for byte in PLAIN.write_by_r2t(1, 300_000) {
            stream.write_all(&[byte]).unwrap();
        }
        expect(&mut stream, &PLAIN.r2t(1, 0, 0, 300_000));
        stream.write_all(&PLAIN.h2c_data(LAST, 1, 0, 0, &noise(3, 300_000))).unwrap();
        expect(&mut stream, &PLAIN.c2h_data(LAST, 1, 0, &noise(4, 300_000)));
        expect(&mut stream, &PLAIN.response(1, 0));
        stream.shutdown().unwrap();
        assert_eq!(
            stream.ssl_read(&mut [0]).unwrap_err().code(),
            openssl::ssl::ErrorCode::ZERO_RETURN
        );
    })
    .await;
    let tag = target.solicit().await;
    assert!(target.data().await.1.unwrap() == noise(3, 300_000));
    target.succeed(tag, 1, payload(&noise(4, 300_000)));
    target.flush().await;
    assert!(matches!(target.event().await, Err(Error::Closed)));
    target.close().await;
    host.await.unwrap();
}

#[tokio::test]
async fn nothing_is_taken_from_or_after_a_bad_record() {
    for (record, cause) in [
        ([&[23, 3, 3, 0, 89][..], &[1; 89]].concat(), "forged"),
        (vec![23, 3, 3, 0, 0], "forged"),
        (vec![23, 3, 3, 0x41, 1], "too long"),
        (vec![21, 3, 3, 0, 2, 1, 0], "cannot follow"),
    ] {
        let (mut target, host) = openssl_host(move |mut stream| {
            stream.write_all(&PLAIN.read(1, 8)).unwrap();
            stream.get_mut().write_all(&record).unwrap();
            _ = stream.write_all(&PLAIN.read(2, 8));
            assert!(stream.read(&mut [0]).is_err(), "the end was not an orderly one");
        })
        .await;
        target.command().await.1.unwrap();
        for _ in 0..2 {
            let error = target.event().await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        target.close().await;
        host.await.unwrap();
    }
}

#[tokio::test]
async fn the_host_passes_over_tickets() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("tcp://{}", listener.local_addr().unwrap()).parse().unwrap();
    let target = spawn_blocking(move || {
        let mut context = openssl(&psk(&key(32)));
        context.set_num_tickets(2).unwrap();
        let ssl = Ssl::new(&context.build()).unwrap();
        let mut stream = ssl.accept(listener.accept().unwrap().0).unwrap();
        expect(&mut stream, &PLAIN.ic_request());
        stream.write_all(&PLAIN.ic_response(4096)).unwrap();
    });
    let fabric = Secured(Tcp::default(), key(32));
    soon(fabric.connect(address, &QueueOptions::new(QueueId(1), 2))).await.unwrap();
    target.await.unwrap();
}

const TLSHD_SUITES: &str = "TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256";

#[tokio::test]
async fn the_target_takes_a_long_key_as_tlshd_uses_it() {
    let (mut listener, _) = listen(&key(48)).await;
    let address = listener.address().socket();
    let host = spawn_blocking(move || {
        let mut context = openssl(&psk(&key(48)));
        context.set_ciphersuites(TLSHD_SUITES).unwrap();
        let ssl = Ssl::new(&context.build()).unwrap();
        let mut stream = ssl.connect(TcpStream::connect(address).unwrap()).unwrap();
        stream.write_all(&PLAIN.ic_request()).unwrap();
        expect(&mut stream, &PLAIN.ic_response(MIB as u32));
    });
    let _target = establish(&mut *listener).await.unwrap();
    host.await.unwrap();
}

#[tokio::test]
async fn the_host_offers_a_long_key_again_as_tlshd_uses_it() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("tcp://{}", listener.local_addr().unwrap()).parse().unwrap();
    let target = spawn_blocking(move || {
        let mut context = openssl(&psk(&key(48)));
        context.set_ciphersuites(TLSHD_SUITES).unwrap();
        let context = context.build();
        let accept = || Ssl::new(&context).unwrap().accept(listener.accept().unwrap().0).ok();
        assert!(accept().is_none(), "the standard suite comes first");
        let mut stream = accept().unwrap();
        expect(&mut stream, &PLAIN.ic_request());
        stream.write_all(&PLAIN.ic_response(4096)).unwrap();
    });
    let fabric = Secured(Tcp::default(), key(48));
    soon(fabric.connect(address, &QueueOptions::new(QueueId(1), 2))).await.unwrap();
    target.await.unwrap();
}
