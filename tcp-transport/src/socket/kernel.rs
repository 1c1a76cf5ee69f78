//! Every call on a socket.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{Domain, SockRef, TcpKeepalive, Type};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// Every queue of every host connects at once after a restart. The kernel lowers this to its limit.
const BACKLOG: i32 = 65535;
const QUIET_BEFORE_PROBES: Duration = Duration::from_secs(30);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// How long probes or data may go unanswered. NVMe's own keep-alive is optional.
#[cfg(target_os = "linux")]
const PEER_TIMEOUT: Duration = Duration::from_secs(60);

/// Opens a listening socket. The connections that it accepts inherit its options.
pub(crate) fn listen(address: SocketAddr, tos: Option<u8>) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        // Otherwise `[::]` would take the port from `0.0.0.0`.
        socket.set_only_v6(true)?;
    }
    set_tos(&socket, address, tos)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

fn set_tos(socket: &socket2::Socket, address: SocketAddr, tos: Option<u8>) -> io::Result<()> {
    match tos {
        Some(tos) if address.is_ipv6() => socket.set_tclass_v6(tos.into()),
        Some(tos) => socket.set_tos_v4(tos.into()),
        None => Ok(()),
    }
}

#[cfg(target_os = "linux")]
fn bind_device(socket: &TcpSocket, name: &str) -> io::Result<()> {
    // The kernel would take an empty name for none, and cut a long one short.
    if !(1..libc::IFNAMSIZ).contains(&name.len()) || name.contains('\0') {
        return Err(io::Error::from_raw_os_error(libc::ENODEV));
    }
    socket.bind_device(Some(name.as_bytes()))
}

#[cfg(not(target_os = "linux"))]
fn bind_device(_: &TcpSocket, _: &str) -> io::Result<()> {
    Err(io::Error::new(ErrorKind::Unsupported, "only Linux can choose one; give a source address"))
}

/// One connection. Unless it expects input, it makes no system call that would only say "try again".
pub(crate) struct Kernel {
    stream: TcpStream,
    expects_input: bool,
}

impl Kernel {
    pub(crate) async fn connect(
        address: SocketAddr,
        source: Option<SocketAddr>,
        interface: Option<&str>,
        tos: Option<u8>,
    ) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        set_tos(&SockRef::from(&socket), address, tos)?;
        let explain = |what: String, error: io::Error| {
            io::Error::new(error.kind(), format!("cannot connect {what}: {error}"))
        };
        if let Some(name) = interface {
            let bound = bind_device(&socket, name);
            bound.map_err(|error| explain(format!("through the interface {name}"), error))?;
        }
        if let Some(source) = source {
            socket.bind(source).map_err(|error| explain(format!("from {}", source.ip()), error))?;
        }
        Self::configure(socket.connect(address).await?)
    }

    /// Takes an accepted, non-blocking connection into this thread's runtime.
    pub(crate) fn adopt(stream: std::net::TcpStream) -> io::Result<Self> {
        Self::configure(TcpStream::from_std(stream)?)
    }

    /// Takes it from another thread's runtime into this one's.
    pub(crate) fn move_here(self) -> io::Result<Self> {
        Self::inherit(self.stream.into_std()?.into())
    }

    /// Takes a connection that has its options already into this thread's runtime.
    pub(crate) fn inherit(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self { stream: TcpStream::from_std(socket.into())?, expects_input: false })
    }

    pub(crate) fn duplicate(&self) -> io::Result<OwnedFd> {
        self.stream.as_fd().try_clone_to_owned()
    }

    fn configure(stream: TcpStream) -> io::Result<Self> {
        let socket = SockRef::from(&stream);
        socket.set_tcp_nodelay(true)?;
        let probes = TcpKeepalive::new().with_time(QUIET_BEFORE_PROBES);
        socket.set_tcp_keepalive(&probes.with_interval(PROBE_INTERVAL))?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(PEER_TIMEOUT))?;
        Ok(Self { stream, expects_input: false })
    }

    /// Limits how much the kernel takes that it cannot send yet. Zero is the system's own limit.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(crate) fn limit_unsent(&self, bytes: u32) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        SockRef::from(&self.stream).set_tcp_notsent_lowat(bytes)?;
        Ok(())
    }

    /// Sends an acknowledgement that the kernel is holding back. If that fails it only comes later.
    pub(crate) fn acknowledge_now(&self) {
        #[cfg(target_os = "linux")]
        let _ = SockRef::from(&self.stream).set_tcp_quickack(true);
    }

    /// Waits for the first byte, and leaves it unread.
    pub(crate) async fn peek(&self) -> io::Result<u8> {
        let mut first = [0];
        match self.stream.peek(&mut first).await? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(first[0]),
        }
    }

    /// Makes the next read ask the kernel, whether or not the runtime has heard of any input.
    pub(crate) fn expect_input(&mut self) {
        self.expects_input = true;
    }

    /// Waits until a read is worth trying. This also yields when the task has run for long.
    pub(crate) fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.expects_input { Poll::Ready(Ok(())) } else { self.stream.poll_read_ready(cx) }
    }

    /// Reads into `first` and then `second`, which is not empty. Zero bytes mean that there was
    /// nothing after all; the end of the stream is an error.
    pub(crate) fn try_read(&mut self, first: &mut [u8], second: &mut [u8]) -> io::Result<usize> {
        let room = first.len() + second.len();
        let mut read = |mut socket: &socket2::Socket| {
            let count = if first.is_empty() {
                socket.read(second)?
            } else {
                socket.read_vectored(&mut [IoSliceMut::new(first), IoSliceMut::new(second)])?
            };
            if count == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(count) }
        };
        let mut is_tried = false;
        let count = self.transfer(Interest::READABLE, room, |socket| {
            is_tried = true;
            read(socket)
        })?;
        if !mem::take(&mut self.expects_input) || is_tried {
            return Ok(count);
        }
        // The runtime has yet to hear of these bytes, so it will hear of any that this leaves.
        match read(&SockRef::from(&self.stream)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            result => result,
        }
    }

    /// Sends some of `slices`, which hold `length` bytes.
    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
        length: usize,
    ) -> Poll<io::Result<usize>> {
        // Trying comes before polling, which may yield although there is room. The caller would
        // then copy its loans for nothing.
        loop {
            let count = self.transfer(Interest::WRITABLE, length, |socket| match slices {
                [only] => socket.send_with_flags(only, libc::MSG_NOSIGNAL),
                _ => socket.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL),
            })?;
            if count > 0 {
                return Poll::Ready(Ok(count));
            }
            ready!(self.stream.poll_write_ready(cx))?;
        }
    }

    /// Ends our half of the stream, after what has been written.
    pub(crate) fn shut_down(&mut self) -> io::Result<()> {
        SockRef::from(&self.stream).shutdown(Shutdown::Write)
    }

    /// Runs `call` if the socket is ready, and says how many bytes it moved.
    ///
    /// Fewer than `wanted` show that the socket is drained or full, so tokio is told that the call
    /// would block. It forgets only readiness from before the call, and never that the peer has
    /// closed, so no wake-up is lost.
    #[inline]
    fn transfer(
        &self,
        interest: Interest,
        wanted: usize,
        call: impl FnOnce(&socket2::Socket) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut count = 0;
        let result = self.stream.try_io(interest, || {
            count = call(&SockRef::from(&self.stream))?;
            if count < wanted.min(MAX_TRANSFER) {
                Err(ErrorKind::WouldBlock.into())
            } else {
                Ok(())
            }
        });
        match result {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(count),
        }
    }
}

/// The kernel cuts a call short at about 2 GiB, however ready the socket is.
const MAX_TRANSFER: usize = 1 << 30;

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    #[tokio::test]
    async fn accepted_connections_have_their_options() {
        for address in ["127.0.0.1:0", "[::1]:0"] {
            let address: SocketAddr = address.parse().unwrap();
            let listener = listen(address, Some(104)).unwrap();
            let host = Kernel::connect(listener.local_addr().unwrap(), None, None, Some(104));
            let host = host.await.unwrap();
            let accepted = listener.accept().await.unwrap().0.into_std().unwrap();
            let accepted = Kernel::adopt(accepted).unwrap();
            let socket = SockRef::from(&accepted.stream);
            for end in [&socket, &SockRef::from(&host.stream)] {
                let tos = if address.is_ipv6() { end.tclass_v6() } else { end.tos_v4() };
                assert_eq!(tos.unwrap(), 104);
            }
            assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
            #[cfg(target_os = "linux")]
            assert_eq!(socket.tcp_user_timeout().unwrap(), Some(PEER_TIMEOUT));
        }
    }

    #[tokio::test]
    async fn a_short_read_clears_readiness_until_more_arrives() {
        let listener = listen("127.0.0.1:0".parse().unwrap(), None).unwrap();
        let mut peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut socket = Kernel::configure(listener.accept().await.unwrap().0).unwrap();
        for _ in 0..2 {
            io::Write::write_all(&mut peer, b"abc").unwrap();
            poll_fn(|cx| socket.poll_readable(cx)).await.unwrap();
            let (mut first, mut second) = ([0; 2], [0; 2]);
            assert_eq!(socket.try_read(&mut first, &mut second).unwrap(), 3);
            assert_eq!((&first, &second), (b"ab", b"c\0"));
            let mut cx = Context::from_waker(std::task::Waker::noop());
            assert!(socket.poll_readable(&mut cx).is_pending());
        }
    }

    #[tokio::test]
    async fn expected_input_is_read_before_the_runtime_hears_of_it_and_the_rest_is_not_lost() {
        let listener = listen("127.0.0.1:0".parse().unwrap(), None).unwrap();
        let mut peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut socket = Kernel::configure(listener.accept().await.unwrap().0).unwrap();
        let (mut cx, mut bytes) = (Context::from_waker(std::task::Waker::noop()), [0; 2]);
        // A new connection counts as ready until a read has found nothing.
        assert_eq!(socket.try_read(&mut [], &mut bytes).unwrap(), 0);
        io::Write::write_all(&mut peer, b"abc").unwrap();
        // Nothing here awaits, so the runtime cannot have looked.
        while socket.try_read(&mut [], &mut bytes).unwrap() == 0 {
            assert!(socket.poll_readable(&mut cx).is_pending());
            socket.expect_input();
            assert!(socket.poll_readable(&mut cx).is_ready());
        }
        assert_eq!(&bytes, b"ab");
        assert!(socket.poll_readable(&mut cx).is_pending(), "it holds for one read");
        let rest = poll_fn(|cx| socket.poll_readable(cx));
        tokio::time::timeout(Duration::from_secs(30), rest).await.unwrap().unwrap();
        assert_eq!((socket.try_read(&mut [], &mut bytes).unwrap(), bytes[0]), (1, b'c'));
    }

    /// The data and the end of the stream make one edge between them.
    #[tokio::test]
    async fn a_short_read_hides_no_end_that_was_queued_behind_it() {
        for (linger, end) in
            [(None, ErrorKind::UnexpectedEof), (Some(Duration::ZERO), ErrorKind::ConnectionReset)]
        {
            let listener = listen("127.0.0.1:0".parse().unwrap(), None).unwrap();
            let mut peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let mut socket = Kernel::configure(listener.accept().await.unwrap().0).unwrap();
            io::Write::write_all(&mut peer, b"abc").unwrap();
            SockRef::from(&peer).set_linger(linger).unwrap();
            drop(peer);
            for expected in [Ok(3), Err(end)] {
                let readable = poll_fn(|cx| socket.poll_readable(cx));
                let deadline = tokio::time::sleep(Duration::from_secs(30));
                tokio::select! {
                    biased;
                    () = deadline => panic!("the wake-up was lost"),
                    ready = readable => ready.unwrap(),
                }
                let read = socket.try_read(&mut [], &mut [0; 8]);
                assert_eq!(read.map_err(|error| error.kind()), expected);
            }
        }
    }
}
