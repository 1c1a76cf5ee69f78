//! The metrics endpoint of a running server. `packaging/test-monitoring` adds a real Prometheus.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use nvme_proto::Lba;

use crate::harness::{HOST, OPEN_SUBSYSTEM, PORT, Scratch, Server};

const DISK: &str = "[[subsystem.namespace]]\nbackend = 'memory:1MiB'\nnsid = 3\n";

/// An address that is free. Each test has its own IP address, so nothing takes the port meanwhile.
pub(crate) fn free_address(ip: &str) -> SocketAddr {
    TcpListener::bind((ip, 0)).and_then(|it| it.local_addr()).expect("loopback works")
}

fn configure(scratch: &Scratch, metrics: Option<SocketAddr>) {
    let setting = metrics.map(|address| format!("metrics = '{address}'\n")).unwrap_or_default();
    scratch.write("server.toml", [&setting, PORT, OPEN_SUBSYSTEM, DISK].concat());
}

fn serve(scratch: &Scratch, metrics: SocketAddr) -> Server {
    configure(scratch, Some(metrics));
    scratch.serve("--config server.toml")
}

/// The answer, which is empty if there is none.
fn ask(address: SocketAddr, request: &str) -> String {
    let mut answer = String::new();
    _ = TcpStream::connect(address).and_then(|mut stream| {
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        stream.write_all(request.as_bytes())?;
        stream.read_to_string(&mut answer)
    });
    answer
}

pub(crate) fn scrape(address: SocketAddr) -> String {
    ask(address, "GET /metrics HTTP/1.0\r\n\r\n")
}

#[tokio::test]
async fn io_is_counted_for_each_host_under_its_own_name() {
    let (scratch, address) = (Scratch::new(), free_address("127.0.94.1"));
    let server = serve(&scratch, address);
    let odd = server.connect_as("a\"} 1 \\\u{202e}").await.unwrap();
    let queue = odd.open_queue(8).await.unwrap();
    let disk = queue.namespace(nvmeof_target::Nsid(3)).await.unwrap();
    disk.write(Lba(0), &[1; 1024]).await.unwrap();
    let (_controller, disk) = server.open(3).await;
    for _ in 0..2 {
        disk.read(Lba(0), 8).await.unwrap();
    }
    let _idle = server.connect_as("idle").await.unwrap();

    let page = scrape(address);
    let (disk, odd) = (r#"subsystem="disks",nsid="3""#, r#"host="a\"} 1 \\\\u{202e}""#);
    for series in [
        format!(r#"nvmeof_io_commands_total{{{disk},host="{HOST}",op="read"}} 2"#),
        format!(r#"nvmeof_io_bytes_total{{{disk},host="{HOST}",op="read"}} 8192"#),
        format!(r#"nvmeof_io_latency_seconds_count{{{disk},host="{HOST}",op="read"}} 2"#),
        format!(r#"nvmeof_io_bytes_total{{{disk},{odd},op="write"}} 1024"#),
        format!(r#"nvmeof_namespace_size_bytes{{{disk}}} 1048576"#),
        format!(r#"nvmeof_io_queues{{subsystem="disks",host="{HOST}",transport="tcp"}} 1"#),
        r#"nvmeof_controllers{subsystem="disks",host="",transport="tcp"} 1"#.to_owned(),
        format!(r#"nvmeof_port_connections{{port="{}"}} 5"#, server.address),
    ] {
        assert!(page.lines().any(|line| line == series), "no {series} in {page}");
    }
    assert!(!page.contains("idle"), "a mere Connect made a series: {page}");
}

#[test]
fn idle_and_rude_clients_keep_nobody_out() {
    let (scratch, address) = (Scratch::new(), free_address("127.0.94.2"));
    let server = serve(&scratch, address);
    let mut idle: Vec<_> = (0..100).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert!(scrape(address).contains("nvmeof_uptime_seconds"));
    idle[0].set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0, "the oldest was closed");

    assert!(ask(address, "GET / HTTP/1.0\r\n\r\n").starts_with("HTTP/1.0 404"));
    assert!(ask(address, "PUT /metrics HTTP/1.0\r\n\r\n").starts_with("HTTP/1.0 405"));
    let endless = format!("GET /metrics HTTP/1.0\r\nX: {}\r\n\r\n", "x".repeat(1 << 20));
    assert!(!ask(address, &endless).contains("nvmeof_"));
    assert!(server.terminate().success());
}

#[test]
fn the_endpoint_follows_reloads() {
    let (scratch, first) = (Scratch::new(), free_address("127.0.94.3"));
    let (mut server, second) = (serve(&scratch, first), free_address("127.0.94.4"));
    let taken = TcpListener::bind("127.0.94.5:0").unwrap();
    let mut reload = |address| {
        configure(&scratch, address);
        server.reload()
    };
    assert!(reload(taken.local_addr().ok()).contains("cannot serve metrics"));
    assert!(scrape(first).contains("200 OK"));
    assert!(reload(Some(second)).contains("configuration applied"));
    assert!(scrape(second).contains("200 OK") && scrape(first).is_empty());
    assert!(reload(None).contains("configuration applied"));
    assert_eq!(scrape(second), "");
}
