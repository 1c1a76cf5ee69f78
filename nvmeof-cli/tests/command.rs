//! The `nvmeof` command against `nvmeof-target` on loopback.
#![allow(clippy::unwrap_used)]

use std::io;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};

use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, Memory, async_trait};
use nvmeof_target::security::HostConfig;
use nvmeof_target::{
    Config, Hosts, NamespaceConfig, Options, PortConfig, SubsystemConfig, Target, Workers,
};
use nvmeof_tcp::Tcp;
use nvmeof_transport::target::TlsPolicy;
use serde_json::Value;
use tokio::runtime::Runtime;

const NQN: &str = "nqn.2026-12.example:disks";
const SIZE: usize = 1 << 20;

struct Server {
    url: String,
    _target: Target,
    _runtime: Runtime,
}

fn subsystem(nqn: &str, backend: impl Backend) -> SubsystemConfig {
    let namespace = NamespaceConfig::new(Arc::new(backend));
    SubsystemConfig::new(nqn.parse().unwrap(), Hosts::Any).with_namespace(namespace)
}

fn memory(nqn: &str) -> SubsystemConfig {
    subsystem(nqn, Memory::new(SIZE as u64).unwrap())
}

impl Server {
    fn start(subsystems: impl IntoIterator<Item = SubsystemConfig>) -> Self {
        Self::start_with(subsystems, |_| {})
    }

    fn start_with(
        subsystems: impl IntoIterator<Item = SubsystemConfig>,
        adjust: impl FnOnce(&mut Config),
    ) -> Self {
        let port = PortConfig::new(Arc::new(Tcp::default()), "tcp://127.0.0.1:0".parse().unwrap());
        let mut config =
            subsystems.into_iter().fold(Config::default().with_port(port), Config::with_subsystem);
        adjust(&mut config);
        let mut options = Options::default();
        options.workers = Workers::Threads(2);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let target = runtime.block_on(Target::start(options, config)).unwrap();
        Self { url: target.ports()[0].address.to_string(), _target: target, _runtime: runtime }
    }

    fn run(&self, line: &str) -> Output {
        nvmeof(&format!("{line} {}", self.url))
    }

    fn text(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }
}

fn nvmeof(line: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_nvmeof")).args(line.split_whitespace()).output().unwrap()
}

#[track_caller]
fn assert_fails(output: &Output, cause: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{output:?}");
    assert!(message.contains(cause) && message.lines().count() == 1, "{message}");
}

#[test]
fn discover_and_identify_show_the_target() {
    let server = Server::start([memory(NQN)]);
    let log = server.json("discover");
    let entry =
        log["entries"].as_array().unwrap().iter().find(|entry| entry["type"] == "nvm").unwrap();
    assert_eq!((&entry["nqn"], &entry["url"]), (&NQN.into(), &server.url.as_str().into()));
    assert_eq!(log["host_nqn"], server.json("discover")["host_nqn"]);

    let identity = server.json("identify --header-digest --data-digest");
    assert_eq!(
        (&identity["nqn"], &identity["namespaces"][0]["size_bytes"]),
        (&NQN.into(), &SIZE.into())
    );
    assert!(server.text("identify").contains("1 MiB (2048 blocks of 512 bytes)"));
}

#[test]
fn a_name_from_the_target_is_escaped() {
    let server = Server::start([memory("nqn.2026-12.example:\u{202e}x")]);
    for line in ["discover", "identify", "discover --json", "bench --time 10ms"] {
        let text = server.text(line);
        assert!(text.is_ascii() && text.contains("202e"), "{text}");
    }
}

#[test]
fn every_pattern_runs_verified_and_adds_up() {
    let server = Server::start([memory(NQN)]);
    assert_fails(&server.run("bench --verify --time 10ms"), "holds nothing that --verify wrote");
    for (flags, reads, writes) in [
        ("write --block-size 128k", false, true),
        ("randwrite --block-size 512 --header-digest --data-digest", false, true),
        ("randrw --queues 3 --depth 200 --disable-sqflow", true, true),
        ("read --block-size 1m --depth 2", true, false),
        ("randread --size 64k", true, false),
    ] {
        let result =
            server.json(&format!("bench --time 200ms --verify --allow-writes --pattern {flags}"));
        let number = |name: &str| result[name].as_f64().unwrap();
        assert_eq!((number("reads") > 0.0, number("writes") > 0.0), (reads, writes), "{result}");
        assert!((number("iops") * number("seconds") - number("ios")).abs() < 1.0);
        let read_back = if writes { number("size_bytes") / number("block_size") } else { 0.0 };
        assert_eq!(number("verified_reads"), number("reads") + read_back);
        let latency =
            ["min", "p50", "p99", "max"].map(|name| result["latency_us"][name].as_f64().unwrap());
        assert!(latency[0] > 0.0 && latency.is_sorted());
    }
}

#[test]
fn nothing_is_written_unasked_or_beyond_the_span() {
    let disk = Faulty::new(|_, _, _| {});
    let server = Server::start([subsystem(NQN, disk.clone())]);
    assert_fails(&server.run("bench --pattern randrw"), "--allow-writes");
    server.text("bench --time 20ms --allow-writes");
    assert!(disk.bytes.lock().unwrap().iter().all(|&byte| byte == 0));
    server.text("bench --time 50ms --allow-writes --pattern randwrite --size 64k --queues 2");
    let bytes = disk.bytes.lock().unwrap();
    assert!(
        bytes[..64 << 10].iter().any(|&byte| byte != 0)
            && bytes[64 << 10..].iter().all(|&byte| byte == 0)
    );
}

#[test]
fn mistakes_get_one_line_that_names_them() {
    let (mut private, mut two) = (memory("nqn.private"), memory("nqn.two"));
    private.hosts = Hosts::Only(Default::default());
    two.namespaces.extend(memory(NQN).namespaces);
    two.namespaces[1].read_only = true;
    let server = Server::start([memory(NQN), private, two]);
    for (line, cause) in [
        ("identify", "choose one with --nqn"),
        ("identify --nqn nqn.missing", "no such subsystem"),
        ("identify --nqn nqn.private --host-nqn nqn.me", "does not admit the host nqn.me"),
        ("bench --nqn nqn.two", "choose one with --nsid"),
        ("bench --nqn nqn.two --nsid 3", "there is no namespace 3"),
        ("bench --nqn nqn.two --nsid 2 --pattern write --allow-writes", "read-only"),
        ("bench --nqn nqn.two --nsid 1 --block-size 1000", "multiple of 512"),
        ("bench --nqn nqn.two --nsid 1 --block-size 2m", "up to 1 MiB"),
        ("bench --nqn nqn.two --nsid 1 --size 2m", "--size is more than"),
        ("bench --nqn nqn.two --nsid 1 --size 4k --queues 2", "no room"),
        ("bench --nqn nqn.two --nsid 1 --queues 1000", "--queues is more than"),
        ("bench --depth 0", "--depth"),
        ("bench --time soon", "expected a time"),
        ("bench --pattern sideways", "randrw"),
    ] {
        assert_fails(&server.run(line), cause);
    }
    assert_fails(&nvmeof("discover 127.0.0.1"), "names no transport");
    assert_fails(&nvmeof("discover rdma://127.0.0.1 --data-digest"), "only tcp:// has digests");

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("discover --timeout 100ms tcp://{}", silent.local_addr().unwrap());
    assert_fails(&nvmeof(&line), "connecting took more than 100ms");
}

#[test]
fn no_error_repeats_a_key() {
    const SECRET: &str = "ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n";
    for key in [format!("DHHC-1:00:{SECRET}:"), format!("NVMeTLSkey-1:01:{SECRET}:"), SECRET.into()]
    {
        for line in [
            "KEY",
            "identify KEY",
            "identify tcp://127.0.0.1:0 KEY",
            "identify tcp://127.0.0.1:0 --dhchap-kye=KEY",
            "identify tcp://127.0.0.1:0 --dhchap-keyKEY",
            "identify tcp://127.0.0.1:0 --tls=KEY",
            "identify tcp://127.0.0.1:0 --tls-key-file KEY",
            "identify tcp://127.0.0.1:0 --host-nqn KEY",
            "bench tcp://127.0.0.1:0 --tls KEY",
            "bench tcp://127.0.0.1:0 --html /no/such/KEY",
            "doctor --timeout KEY",
            "keygen KEY",
        ] {
            let output = nvmeof(&line.replace("KEY", &key));
            assert_fails(&output, "nvmeof: ");
            assert!(
                !String::from_utf8_lossy(&output.stderr).contains(&SECRET[8..24]),
                "{output:?}"
            );
        }
    }
}

#[test]
fn targets_are_compared_at_each_point_and_reported() {
    let hostile = "nqn.2026-12.example:<script>&\u{202e}";
    let (first, second) = (Server::start([memory(NQN)]), Server::start([memory(hostile)]));
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("report.html");
    let flags = "--time 10ms --block-size 64k,4k --depth 1,8 --link-rate 10G";
    let report = second.json(&format!("bench {flags} --html {} {}", page.display(), first.url));

    let results = report["results"].as_array().unwrap();
    assert_eq!((results.len(), &report["rounds"]), (8, &3.into()));
    for (index, result) in results.iter().enumerate() {
        let number = |name: &str| result[name].as_f64().unwrap();
        assert_eq!(result["url"], *[&first.url, &second.url][index % 2]);
        assert_eq!(result["depth"], [1, 8][index / 2 % 2]);
        assert_eq!(result["block_size"], [4096, 65536][index / 4]);
        assert!([1.0, number("iops_min"), number("iops"), number("iops_max")].is_sorted());
        let share = result["link"]["utilization"].as_f64().unwrap();
        assert!((share * 1.177e9 / number("bytes_per_second") - 1.0).abs() < 0.001, "{result}");
    }

    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains(r"example:&lt;script&gt;&amp;\u{202e}"));
    assert_eq!(page.matches("<polyline").count(), 3 * 2 * 2);
    for stray in ["<script", "NaN", "http:", "https:", "src=", "href=", "url("] {
        assert!(!page.contains(stray), "{stray}");
    }
    let text = second.text(&format!("bench --time 10ms --rounds 1 {}", first.url));
    assert!(text.contains("vs A") && text.contains("the target is on this machine"), "{text}");
}

#[test]
fn a_comparison_that_cannot_finish_writes_nothing() {
    let (disk, mut read_only) = (Faulty::new(|_, _, _| {}), memory(NQN));
    read_only.namespaces[0].read_only = true;
    let (first, second) =
        (Server::start([subsystem(NQN, disk.clone())]), Server::start([read_only]));
    let line = "bench --time 10ms --pattern write --allow-writes";
    let cause = format!("{}: namespace 1 is read-only", second.url);
    assert_fails(&second.run(&format!("{line} {}", first.url)), &cause);
    assert_fails(&first.run(&format!("{line} --block-size 4k,2m")), "up to 1 MiB");
    assert_fails(&first.run(&format!("{line} --html /no/such/place")), "cannot write /no/such");
    assert!(disk.bytes.lock().unwrap().iter().all(|&byte| byte == 0));
}

/// Runs the doctor, and returns its exit status and the finding of one check.
fn diagnose(line: &str, check: &str) -> (i32, Value) {
    let output = nvmeof(&format!("doctor --json --sample 1ms {line}"));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let status = output.status.code().unwrap();
    assert_eq!(report["verdict"], ["healthy", "broken", "", "degraded"][status as usize]);
    let finding =
        report["findings"].as_array().unwrap().iter().find(|found| found["check"] == check);
    (status, finding.unwrap_or_else(|| panic!("no {check} in {report}")).clone())
}

#[test]
fn the_doctor_reads_from_a_target_and_writes_nothing() {
    let disk = Faulty::new(|_, _, _| panic!("the doctor wrote"));
    let server = Server::start([subsystem(NQN, disk)]);
    let (status, read) = diagnose(&server.url, "read");
    // The machine that runs this may deserve a warning.
    assert!(matches!(status, 0 | 3) && read["level"] == "ok", "{read}");
    assert!(read["message"].as_str().unwrap().contains("64 KiB"));
    assert_eq!(diagnose("", "module").1["subject"], "nvme_tcp");
    assert_fails(&nvmeof("doctor --nqn nqn.alone"), "--nqn is about a target");
}

#[test]
fn the_doctor_tells_failures_apart() {
    let mut private = memory(NQN);
    private.hosts = Hosts::Only(Default::default());
    let server = Server::start([private]);
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, silent) = (&server.url, silent.local_addr().unwrap());
    for (line, check, fix) in [
        (format!("{url} --host-nqn nqn.me"), "discovery", "add nqn.me to"),
        (format!("{url} --host-nqn nqn.me --nqn {NQN}"), "connect", "add nqn.me to"),
        (format!("{url} --nqn nqn.missing"), "connect", "nvmeof discover"),
        (format!("{url} --host-iface missing0"), "route", "--host-iface"),
        (format!("tcp://{silent} --timeout 100ms"), "discovery", "firewall"),
        ("tcp://127.0.0.1:0".to_owned(), "discovery", "start the target"),
    ] {
        let (status, finding) = diagnose(&line, check);
        assert_eq!((status, &finding["level"]), (1, &"failure".into()), "{line}: {finding}");
        assert!(finding["fix"].as_str().unwrap().contains(fix), "{line}: {finding}");
    }
}

#[test]
fn the_doctor_knows_a_missing_or_wrong_key_and_shows_the_protection() {
    let new = |kind| String::from_utf8(nvmeof(&format!("keygen {kind}")).stdout).unwrap();
    let (dhchap, tls) = (new("dhchap"), new("tls"));
    let server = Server::start_with([memory(NQN)], |config| {
        let mut host = HostConfig::new("nqn.me".parse().unwrap());
        (host.dhchap_key, host.tls_key) = (dhchap.trim().parse().ok(), tls.trim().parse().ok());
        config.hosts.push(host);
        config.ports[0].tls = TlsPolicy::Required;
    });
    let line = format!("{} --host-nqn nqn.me --nqn {NQN}", server.url);
    for keys in [
        String::new(),
        format!("--tls-key {}", new("tls")),
        format!("--tls-key {tls}"),
        format!("--tls-key {tls} --dhchap-key {}", new("dhchap")),
    ] {
        let (status, finding) = diagnose(&format!("{line} {keys}"), "connect");
        assert!(status == 1 && finding["fix"].as_str().unwrap().contains("key"), "{finding}");
    }
    let (_, finding) =
        diagnose(&format!("{line} --tls-key {tls} --dhchap-key {dhchap}"), "connect");
    let message = finding["message"].as_str().unwrap();
    assert!(message.contains("; TLS (") && message.contains("one-way DH-HMAC-CHAP"), "{finding}");
}

#[test]
fn man_pages_and_completions_are_generated() {
    let directory = tempfile::tempdir().unwrap();
    assert!(nvmeof(&format!("generate {}", directory.path().display())).status.success());
    for (file, word) in [
        ("man/nvmeof.1", "doctor"),
        ("man/nvmeof-bench.1", "sweep"),
        ("completions/nvmeof.bash", "--sample"),
        ("completions/_nvmeof", "--sample"),
        ("completions/nvmeof.fish", "sample"),
    ] {
        assert!(
            std::fs::read_to_string(directory.path().join(file)).unwrap().contains(word),
            "{file}"
        );
    }
    assert!(!directory.path().join("man/nvmeof-generate.1").exists());
}

/// Changes the data of a write, given the disk's contents and the offset.
type Fault = fn(&[u8], usize, &mut [u8]);

#[derive(Clone, Debug)]
struct Faulty {
    bytes: Arc<Mutex<Vec<u8>>>,
    fault: Fault,
}

impl Faulty {
    fn new(fault: Fault) -> Self {
        Self { bytes: Arc::new(Mutex::new(vec![0; SIZE])), fault }
    }
}

#[async_trait(?Send)]
impl Backend for Faulty {
    fn size(&self) -> u64 {
        SIZE as u64
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(self.clone()))
    }
}

impl BlockIo for Faulty {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        let length = buffer.len();
        buffer.copy_from_slice(&self.bytes.lock().unwrap()[offset as usize..][..length]);
        Ok(buffer)
    }

    async fn write(&self, offset: u64, mut data: Buffer) -> io::Result<()> {
        let mut bytes = self.bytes.lock().unwrap();
        (self.fault)(&bytes, offset as usize, &mut data);
        bytes[offset as usize..][..data.len()].copy_from_slice(&data);
        Ok(())
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn verify_catches_a_disk_that_corrupts_misplaces_or_loses_data() {
    let corrupt: Fault = |_, offset, data| data[1000] ^= u8::from(offset == 4096);
    let misplace: Fault = |_, offset, data| data.rotate_left(if offset == 4096 { 512 } else { 0 });
    let keep_first_write: Fault = |disk, offset, data| {
        if disk[offset] != 0 {
            data.copy_from_slice(&disk[offset..][..data.len()]);
        }
    };
    for (fault, cause) in [
        (corrupt, "block 9 is corrupt near byte 488"),
        (misplace, "block 8 is misplaced: it holds the data of block 9"),
        (keep_first_write, "is stale: it holds write 1 instead"),
    ] {
        let server = Server::start([subsystem(NQN, Faulty::new(fault))]);
        let line = "bench --pattern randwrite --queues 2 --time 20ms --verify --allow-writes";
        assert_fails(&server.run(line), cause);
    }
}
