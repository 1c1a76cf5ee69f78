//! The imports, from their input to a host that uses the result.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output, Stdio};

use nvmeof_host::ConnectOptions;
use serde_json::{Value, json};

use crate::harness::{HOST, KEY, PORT, Scratch};

const LAB: &str = include_str!("../import/lab.json");
/// What SPDK 26.05 saved, with its disks and keys in `/tmp/spdk-lab`.
const SPDK: &str = include_str!("../import/spdk.json");
/// The lab's file is not on this machine.
const LAB_BLOCKS: &str = "--block-size /srv/scratch.img=1024";
const UUID: &str = "91fdba0d-f87b-4c25-b80f-db7be1418b9e";

fn import(scratch: &Scratch, arguments: &str, out: impl Into<Stdio>) -> (Output, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_reference-server"))
        .arg("import-nvmetcli")
        .args(arguments.split_whitespace())
        .current_dir(scratch.path(""))
        .stdout(out)
        .output()
        .expect("the server was built");
    let messages = String::from_utf8_lossy(&output.stderr).into_owned();
    (output, messages)
}

#[tokio::test]
async fn a_host_finds_the_disk_that_the_kernel_served() {
    let scratch = Scratch::new();
    scratch.disk("disk", 1 << 20);
    let saved = json!({
        "ports": [{
            "portid": 1, "subsystems": ["testnqn"],
            "addr": {"trtype": "tcp", "adrfam": "ipv4", "traddr": "127.0.0.1", "trsvcid": "0"},
        }],
        "subsystems": [
            {"nqn": "unlinked", "attr": {"allow_any_host": "1"}},
            {
                "nqn": "testnqn", "allowed_hosts": [HOST],
                "namespaces": [
                    {"nsid": 9, "enable": 1, "device": {"path": scratch.path("disk"), "uuid": UUID}},
                ],
            },
        ],
    });
    scratch.write("saved.json", saved.to_string());
    let (output, messages) = import(&scratch, "saved.json -o server.toml", Stdio::null());
    assert!(output.status.success(), "{messages}");

    let mut server = scratch.serve("--config server.toml");
    let (_controller, namespace) = server.open(9).await;
    let block = rustix::fs::statvfs(scratch.path("disk")).unwrap().f_bsize.min(4096);
    assert_eq!(u64::from(namespace.info().block_size), block);
    assert_eq!(
        namespace.info().identifiers.uuid,
        Some(UUID.parse::<nvmeof_target::Uuid>().unwrap().into_bytes())
    );
    assert_eq!(namespace.info().identifiers.nguid, None);
    assert!(server.connect_as("stranger").await.is_err());
    server.nqn = "unlinked".parse().unwrap();
    assert!(server.connect_as(HOST).await.is_err());
}

#[test]
fn keys_are_written_only_where_others_cannot_read_them() {
    let scratch = Scratch::new();
    scratch.write("lab.json", LAB);
    for name in ["replaced", "redirected"] {
        scratch.write(name, "old");
        fs::set_permissions(scratch.path(name), fs::Permissions::from_mode(0o644)).unwrap();
    }
    let (_, messages) =
        import(&scratch, &format!("lab.json -o replaced {LAB_BLOCKS}"), Stdio::null());
    assert!(messages.contains("error: replaced exists; --force"), "{messages}");
    assert_eq!(fs::read(scratch.path("replaced")).unwrap(), b"old");

    for (name, arguments, out) in [
        ("new", "lab.json -o new", Stdio::null()),
        ("replaced", "lab.json -o replaced --force", Stdio::null()),
        ("redirected", "lab.json", File::create(scratch.path("redirected")).unwrap().into()),
    ] {
        let (output, messages) = import(&scratch, &format!("{arguments} {LAB_BLOCKS}"), out);
        assert!(output.status.success() && !messages.contains("DHHC"), "{messages}");
        let text = fs::read_to_string(scratch.path(name)).unwrap();
        assert!(text.contains("DHHC-1:00:") && text.contains("block_size = 1024"), "{text}");
        assert_eq!(fs::metadata(scratch.path(name)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_failed_import_writes_nothing() {
    let scratch = Scratch::new();
    scratch.write("warning.json", r#"{"ports": [{"portid": 1, "addr": {"trtype": "fc"}}]}"#);
    scratch.write("lab.json", LAB);
    scratch.write("bad-key.json", LAB.replace("AAECAwQF", "c2VjcmV0"));
    for (arguments, cause) in [
        ("warning.json --strict", "there are warnings"),
        ("lab.json", "cannot tell the block size that the kernel's target gave /srv/scratch.img"),
        ("lab.json --block-size /srv/typo.img=512", "no namespace's device_path"),
        (&format!("bad-key.json {LAB_BLOCKS}"), "the server would refuse the result"),
        ("absent.json", "absent.json: No such file"),
        ("/dev/zero", "larger than 16 MiB"),
        (".", "not nvmet's configfs tree"),
    ] {
        let (output, messages) = import(&scratch, arguments, Stdio::piped());
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{arguments}");
        assert!(messages.contains(cause) && !messages.contains("c2VjcmV0"), "{messages}");
    }
}

#[test]
fn a_file_of_the_wrong_kind_is_named_by_every_command() {
    let scratch = Scratch::new();
    scratch.write("lab.json", LAB);
    scratch.write("spdk.json", SPDK);
    scratch.write("a.toml", PORT);
    scratch.write("host.json", r#"[{"hostnqn": "nqn.2026-12.example:host", "subsystems": []}]"#);
    scratch.write("a.key", KEY);
    scratch.write("vm.img", b"QFI\xfb");
    scratch.disk("vm.img", 1 << 30);
    let readers = ["check", "serve --config", "status --config", "adopt --moved --config"];
    for (file, own, kind) in [
        ("lab.json", &["import-nvmetcli"][..], "of the kernel's target, not"),
        ("spdk.json", &["import-spdk"], "convert it with `import-spdk`"),
        ("a.toml", &readers, "it is a configuration of this server"),
        ("host.json", &[], "of a host, for nvme-cli"),
        ("a.key", &[], "it is a key"),
        ("vm.img", &[], "it is a qcow2 image"),
    ] {
        let commands = readers.into_iter().chain(["import-nvmetcli", "import-spdk"]);
        for command in commands.filter(|it| !own.contains(it)) {
            let message = scratch.fail(&format!("{command} {file}"));
            assert!(message.contains(kind), "{command} {file}: {message}");
        }
    }
    assert!(
        scratch
            .refusal("--listen tcp://127.0.0.1:0 a.toml")
            .contains("not a disk; give it to `serve --config`")
    );
}

/// `spdk-seen.json` is what `nvmeof identify` printed against the SPDK that saved the file.
#[tokio::test]
async fn each_host_sees_the_disks_and_identifiers_that_spdk_showed_it() {
    let scratch = Scratch::new();
    for (name, mebibytes) in [("a.img", 8), ("b.img", 4), ("c.img", 2)] {
        scratch.disk(name, mebibytes << 20);
    }
    scratch.write("host.key", KEY);
    scratch.write("tls.key", "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:");
    let saved = SPDK.replace("/tmp/spdk-lab/", &scratch.path("").to_string_lossy());
    scratch.write("saved.json", saved.replace("\"14430\"", "\"0\"").replace("\"14431\"", "\"0\""));
    scratch.run("import-spdk saved.json -o server.toml");

    let mut server = scratch.serve("--config server.toml");
    let seen: Vec<Value> = serde_json::from_str(include_str!("../import/spdk-seen.json")).unwrap();
    assert_eq!(seen.len(), 3);
    let hex = |bytes: &[u8]| bytes.iter().map(|it| format!("{it:02x}")).collect::<String>();
    for from_spdk in seen {
        let [host, nqn] = ["host", "nqn"].map(|it| from_spdk[it].as_str().unwrap());
        let mut options = ConnectOptions::new(host.parse().unwrap());
        server.nqn = nqn.parse().unwrap();
        if host.ends_with("keyed") {
            assert!(server.connect_as(host).await.is_err());
            options.dhchap_key = KEY.parse().ok();
        }
        let (controller, mut namespaces) =
            (server.connect_with(options).await.unwrap(), Vec::new());
        for nsid in controller.namespaces().await.unwrap() {
            let it = controller.namespace_info(nsid).await.unwrap();
            namespaces.push(json!({
                "nsid": nsid.0, "blocks": it.blocks, "block_size": it.block_size,
                "uuid": it.identifiers.uuid.map(|id| nvmeof_target::Uuid::from_bytes(id).to_string()),
                "nguid": it.identifiers.nguid.map(|id| hex(&id)),
                "eui64": it.identifiers.eui64.map(|id| hex(&id)),
            }));
        }
        let [serial, model] =
            [controller.identity().sn.to_string(), controller.identity().mn.to_string()];
        let from_us = json!({ "host": host, "nqn": nqn, "serial": serial, "model": model, "namespaces": namespaces });
        assert_eq!(from_us, from_spdk);
    }
    server.nqn = "nqn.2026-12.example:data".parse().unwrap();
    assert!(server.connect_as("stranger").await.is_err());
    server.nqn = "nqn.2026-12.example:secret".parse().unwrap();
    assert!(server.connect_as("nqn.2026-12.example:private").await.is_err());
}
