//! `nvmeof keygen` and the flags for keys, against `nvmeof-target` on loopback.
#![allow(clippy::unwrap_used)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use nvmeof_backends::Memory;
use nvmeof_target::security::{ConfiguredKey, DhchapKey, HostConfig};
use nvmeof_target::{
    Config, Hosts, NamespaceConfig, Options, PortConfig, SubsystemConfig, Target, TlsPolicy,
    Workers,
};
use nvmeof_tcp::Tcp;

const HOST: &str = "nqn.2026-12.example:host";

/// Whether it succeeded, and its standard output and error.
fn nvmeof(directory: &Path, line: &str) -> (bool, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nvmeof"));
    let output = command.current_dir(directory).args(line.split_whitespace()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.success(), text(output.stdout), text(output.stderr))
}

fn keygen(line: &str) -> String {
    nvmeof(Path::new("."), &format!("keygen {line}")).1.trim().to_owned()
}

#[test]
fn keys_are_new_and_as_long_as_their_hash() {
    for (line, prefix, length) in [
        ("dhchap", "DHHC-1:01:", 48),
        ("dhchap --hash sha512", "DHHC-1:03:", 92),
        ("tls", "NVMeTLSkey-1:01:", 48),
        ("tls --hash sha384", "NVMeTLSkey-1:02:", 72),
    ] {
        let key = keygen(line);
        assert_eq!(key.strip_prefix(prefix).unwrap().len(), length + 1);
        assert_ne!(key, keygen(line));
    }
    assert!(nvmeof(Path::new("."), "keygen tls --hash sha512").2.contains("no cipher suite"));
}

#[test]
fn errors_name_the_fault_and_never_the_key() {
    let key = keygen("tls");
    let secret = &key[20..50];
    for (flags, cause) in [
        (format!("--tls-key {}", &key[..60]), "checksum"),
        (format!("--dhchap-key {key}"), "starts with"),
        (format!("--tls-key={secret}"), "starts with"),
        (format!("--tls-key-file {key}"), "cannot read"),
        (format!("--tls {key}"), "unexpected"),
        (format!("--tls-key {key} --concat"), "cannot be used with"),
        ("--tls-key-file /dev/zero".to_owned(), "too long"),
        ("--tls".to_owned(), "--tls needs"),
        ("--concat".to_owned(), "need --dhchap-key"),
    ] {
        let line = format!("identify tcp://127.0.0.1:0 {flags}");
        let (succeeded, _, error) = nvmeof(Path::new("."), &line);
        assert!(!succeeded && error.contains(cause) && !error.contains(secret), "{flags}: {error}");
    }
    let (_, _, error) =
        nvmeof(Path::new("."), &format!("discover rdma://127.0.0.1:0 --tls-key {key}"));
    assert!(error.contains("has no TLS"), "{error}");
}

#[test]
fn keys_from_files_carry_verified_data() {
    let directory = tempfile::tempdir().unwrap();
    let run = |line: &str| nvmeof(directory.path(), line);
    let [host_key, controller_key, tls_key] =
        [("dhchap", "host"), ("dhchap", "controller"), ("tls", "tls")].map(|(kind, file)| {
            assert_eq!(run(&format!("keygen {kind} -o {file}")), (true, "".into(), "".into()));
            fs::read_to_string(directory.path().join(file)).unwrap()
        });
    assert!(run("keygen tls -o tls").2.contains("exists"));

    let mut host = HostConfig::new(HOST.parse().unwrap());
    host.dhchap_key = Some(host_key.parse::<DhchapKey>().unwrap());
    host.dhchap_ctrl_key = Some(controller_key.parse().unwrap());
    host.tls_key = Some(tls_key.parse::<ConfiguredKey>().unwrap());
    let mut port = PortConfig::new(Arc::new(Tcp::default()), "tcp://127.0.0.1:0".parse().unwrap());
    port.tls = TlsPolicy::Required;
    let disk = NamespaceConfig::new(Arc::new(Memory::new(1 << 20).unwrap()));
    let subsystem = SubsystemConfig::new("nqn.2026-12.example:disks".parse().unwrap(), Hosts::Any);
    let mut config =
        Config::default().with_port(port).with_subsystem(subsystem.with_namespace(disk));
    config.hosts.push(host);
    let mut options = Options::default();
    options.workers = Workers::Threads(1);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let target = runtime.block_on(Target::start(options, config)).unwrap();

    let keys = "--dhchap-key-file host --dhchap-ctrl-key-file controller";
    let remote = format!("{} --host-nqn {HOST} {keys}", target.ports()[0].address);
    let load = "--pattern randrw --block-size 64k --time 100ms --verify --allow-writes";
    for channel in ["--tls-key-file tls --host-traddr 127.0.0.2", "--concat --host-iface lo"] {
        let (succeeded, output, error) = run(&format!("bench {remote} {load} {channel}"));
        assert!(succeeded && output.contains("no fault") && error.is_empty(), "{error}");
    }
    assert!(run(&format!("identify {remote}")).2.contains("requires TLS"));

    fs::set_permissions(directory.path().join("tls"), Permissions::from_mode(0o640)).unwrap();
    let (succeeded, _, error) = run(&format!("identify {remote} --tls-key-file tls"));
    assert_eq!(
        (succeeded, &*error),
        (true, "nvmeof: warning: other users can read tls; chmod 600 it\n")
    );
}
