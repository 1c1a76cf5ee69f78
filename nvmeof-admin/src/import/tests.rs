use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use super::convert::{self, Imported, Machine, Severity, Storage};
use super::this_machine::inode_block_size;

const LAB: &str = include_str!("../../tests/import/lab.json");
const DATASETS: &str = "/subsystems/1";
/// Its namespace 1, on a device, and its namespace 7, in a file.
const DEVICE: &str = "/subsystems/1/namespaces/1";
const FILE: &str = "/subsystems/1/namespaces/0";
const TCP_PORT: &str = "/ports/1";
const STABLE: &str = "/dev/disk/by-id/ata-WD_S1";

struct Lab {
    buffers_devices: bool,
    binds_ipv6_only: bool,
}

impl Machine for Lab {
    fn storage(&self, path: &str) -> Storage {
        match path {
            "/dev/vdb" | "/dev/vdc" | "/dev/sdb" | "/dev/loop0" | STABLE => Storage::Device,
            "/srv/scratch.img" => Storage::File(Some(1024)),
            "/nfs/disk.img" => Storage::File(inode_block_size(0x6969, 1 << 20)),
            "/zfs/disk.img" => Storage::File(inode_block_size(0x2fc1_2fc1, 128 << 10)),
            "/fuse/disk.img" | "/fuse/given.img" => {
                Storage::File(inode_block_size(0x6573_5546, 4096))
            }
            _ => Storage::Unknown,
        }
    }

    fn stable_path(&self, path: &str) -> Option<String> {
        match path {
            "/dev/sdb" => Some(STABLE.to_owned()),
            "/dev/loop0" => None,
            _ => Some(path.to_owned()),
        }
    }

    fn given_block_size(&self, path: &str) -> Option<u64> {
        path.ends_with("/given.img").then_some(2048)
    }

    fn buffers_devices(&self) -> bool {
        self.buffers_devices
    }

    fn binds_ipv6_only(&self) -> bool {
        self.binds_ipv6_only
    }
}

const MACHINE: &Lab = &Lab { buffers_devices: true, binds_ipv6_only: false };

/// The lab with one member of the object at `at` set.
fn changed(at: &str, member: &str, value: Value) -> Value {
    let mut lab: Value = serde_json::from_str(LAB).unwrap();
    *member.split('.').fold(lab.pointer_mut(at).unwrap(), |it, name| &mut it[name]) = value;
    lab
}

fn import(tree: Value) -> (toml::Table, Vec<String>) {
    let Imported { text, findings, .. } = convert::tree(tree, MACHINE).unwrap();
    let warnings = findings.into_iter().filter(|it| it.severity == Severity::Warning);
    (text.parse().unwrap(), warnings.map(|it| it.text).collect())
}

fn namespaces(file: &toml::Table) -> &[toml::Value] {
    file["subsystem"][0]["namespace"].as_array().unwrap()
}

#[test]
fn a_saved_lab_becomes_this_file() {
    let wanted = include_str!("../../tests/import/lab.toml");
    assert_eq!(convert::json(LAB.as_bytes(), MACHINE).unwrap().text, wanted);
    assert!(super::fuzz::import(LAB.as_bytes()), "the server takes it");
    let from_windows = format!("\u{feff}{}", LAB.replace('\n', "\r\n"));
    assert_eq!(convert::json(from_windows.as_bytes(), MACHINE).unwrap().text, wanted);
}

#[test]
fn blocks_are_those_that_the_kernel_chose() {
    let size = |tree, index: usize| {
        namespaces(&import(tree).0)[index].get("block_size").and_then(toml::Value::as_integer)
    };
    for (path, wanted) in [
        ("/nfs/disk.img", Some(4096)),
        ("/zfs/disk.img", Some(512)),
        ("/fuse/given.img", Some(2048)),
        ("/absent/given.img", Some(2048)),
        ("/dev/absent", None),
    ] {
        assert_eq!(size(changed(FILE, "device.path", json!(path)), 1), wanted, "{path}");
    }
    let buffered = changed(DEVICE, "buffered_io", json!("1"));
    assert_eq!(size(buffered.clone(), 0), Some(4096));
    assert_eq!(namespaces(&import(buffered.clone()).0)[0]["direct"].as_bool(), Some(false));
    let old = convert::tree(buffered, &Lab { buffers_devices: false, ..*MACHINE }).unwrap().text;
    assert!(!old.contains("4096") && !old.contains("direct"), "{old}");
}

#[test]
fn a_block_size_that_cannot_be_known_is_asked_for() {
    for (path, is_buffered, reason) in [
        ("/fuse/disk.img", 0, "is on a file system that does not show it"),
        ("/absent.img", 0, "cannot be looked at"),
        ("/dev/shm/absent.img", 0, "cannot be looked at"),
        ("/dev/absent", 1, "cannot be looked at"),
    ] {
        let mut lab = changed(FILE, "device.path", json!(path));
        lab.pointer_mut(FILE).unwrap()["buffered_io"] = json!(is_buffered);
        let imported = convert::tree(lab.clone(), MACHINE).unwrap();
        let question =
            imported.disks.check_block_sizes("the kernel's target").unwrap_err().to_string();
        for wanted in [path, reason, "namespace 7", "--block-size PATH=BYTES"] {
            assert!(question.contains(wanted), "{question}");
        }

        // One that is not served stops nothing, but cannot be put in force without an answer.
        lab.pointer_mut(FILE).unwrap()["enable"] = json!(0);
        let imported = convert::tree(lab, MACHINE).unwrap();
        imported.disks.check_block_sizes("the kernel's target").unwrap();
        assert!(imported.text.contains("# block_size = \"unknown\""));
        crate::check::text(&imported.text).unwrap();
        crate::check::text(&imported.text.replacen(
            "nsid = 1\n",
            "nsid = 1\nblock_size = \"unknown\"\n",
            1,
        ))
        .unwrap_err();
    }
}

#[test]
fn a_device_is_written_by_a_path_that_lasts() {
    for (path, wanted, note) in [
        ("/dev/sdb", STABLE, "/dev/sdb is written as /dev/disk/by-id/ata-WD_S1"),
        ("/dev/loop0", "/dev/loop0", "/dev/loop0 has no link that lasts"),
    ] {
        let text =
            convert::tree(changed(DEVICE, "device.path", json!(path)), MACHINE).unwrap().text;
        assert!(text.contains(&format!("backend = \"{wanted}\"")) && text.contains(note), "{text}");
    }
    let mut twice = changed(DEVICE, "device.path", json!("/dev/sdb"));
    twice.pointer_mut(FILE).unwrap()["device"]["path"] = json!(STABLE);
    assert!(import(twice).1[0].contains("the same device_path"));
}

#[test]
fn a_namespace_that_cannot_be_served_is_named_and_spares_the_others() {
    for (member, value, reason) in [
        ("nsid", json!(u32::MAX), "an nsid is from 1 to 4294967294"),
        ("ana_grpid", json!(129), "128 is the last ANA group"),
        ("device.path", json!("null:1G"), "is not absolute"),
        ("device.path", json!("(null)"), "is not absolute"),
        ("device.path", json!("/dev/vdb"), "the same device_path as namespace 1"),
        ("device.uuid", json!("91fdba0df87b4c25b80fdb7be1418b9e"), "the same device_uuid"),
    ] {
        let (file, warnings) = import(changed(FILE, member, value));
        assert!(matches!(&warnings[..], [only] if only.contains(reason)), "{warnings:?}");
        assert_eq!(namespaces(&file).len(), 1);
    }
}

#[test]
fn what_hosts_would_notice_is_a_warning() {
    for (at, member, value, wanted) in [
        (FILE, "device.uuid", Value::Null, "it has no device_uuid"),
        (FILE, "device.path", json!("/absent"), "/absent is no file or device here"),
        (FILE, "resv.enable", json!("1"), "must register again"),
        (FILE, "device.eui64", json!("secret"), "device_eui64 is unknown"),
        ("", "later", json!([1]), "later is unknown"),
        (TCP_PORT, "addr.trtype", json!("fc"), "port 1: it is left out"),
        (TCP_PORT, "addr.adrfam", json!("ib"), "not ipv4 or ipv6"),
        (TCP_PORT, "addr.traddr", json!("fe80::1%"), "not an IP address and port"),
        (TCP_PORT, "addr.trsvcid", json!(""), "not an IP address and port"),
        (TCP_PORT, "subsystems", json!(["gone"]), "it cannot serve gone"),
        (DATASETS, "passthru", json!([{"enable": 1}]), "passthru is not supported"),
    ] {
        let (_, warnings) = import(changed(at, member, value));
        assert!(warnings.iter().any(|it| it.contains(wanted)), "{member}: {warnings:?}");
        assert!(!warnings.concat().contains("secret"));
    }
}

#[test]
fn nothing_is_opened_wider_than_it_was() {
    let (file, _) = import(changed(DATASETS, "attr.allow_any_host", json!("1")));
    assert_eq!(file["subsystem"][0].get("allow_any_host"), None);

    let (file, _) = import(changed(FILE, "enable", Value::Null));
    assert_eq!(namespaces(&file).len(), 1);

    let (file, _) = import(changed(TCP_PORT, "subsystems", json!([])));
    assert_eq!(file["port"][1]["subsystems"], toml::Value::Array(vec![]));

    let (file, warnings) = import(changed("", "ports", json!([])));
    assert_eq!(file["port"][0]["subsystems"], toml::Value::Array(vec![]));
    assert!(warnings[0].contains("no port is carried"));

    for (treq, tls) in [("not specified", "required"), ("not required", "optional")] {
        let mut lab = changed(TCP_PORT, "addr.tsas", json!("tls1.3"));
        lab["ports"][1]["addr"]["treq"] = json!(treq);
        let (file, warnings) = import(lab);
        assert_eq!(file["port"][0]["tls"].as_str(), Some(tls));
        assert!(warnings[0].contains("keyring"));
    }
}

#[test]
fn the_ipv6_wildcard_keeps_its_ipv4_hosts() {
    let mut lab = changed(TCP_PORT, "addr.traddr", json!("::"));
    lab["ports"][1]["addr"]["adrfam"] = json!("ipv6");
    // A port that was never linked does not keep the address.
    let addr = json!({"trtype": "tcp", "adrfam": "ipv4", "traddr": "0.0.0.0", "trsvcid": "4420"});
    lab["ports"].as_array_mut().unwrap().push(json!({"portid": 99, "addr": addr}));
    let (file, _) = import(lab);
    assert_eq!(file["port"][0]["listen"].as_str(), Some("tcp://[::]:4420"));
    assert_eq!(file["port"][2]["listen"].as_str(), Some("tcp://0.0.0.0:4420"));
    assert_eq!(file["port"][2]["subsystems"], file["port"][0]["subsystems"]);
}

#[test]
fn the_ipv6_wildcard_gains_no_ipv4_hosts_where_it_had_none() {
    let mut lab = changed(TCP_PORT, "addr.traddr", json!("::"));
    lab["ports"][1]["addr"]["adrfam"] = json!("ipv6");
    let text = convert::tree(lab, &Lab { binds_ipv6_only: true, ..*MACHINE }).unwrap().text;
    assert!(text.contains("tcp://[::]:4420") && !text.contains("0.0.0.0"), "{text}");
}

#[test]
fn a_file_that_lags_behind_the_running_target_draws_a_warning() {
    let live = convert::json(LAB.as_bytes(), MACHINE).unwrap();
    assert!(super::staleness(&live, &live).is_none());
    for (saved, wanted) in [
        (changed("", "hosts", json!([])), "has keys that this file lacks"),
        (changed(DEVICE, "device.path", json!("/dev/vdc")), "running with another disk"),
    ] {
        let finding = super::staleness(&convert::tree(saved, MACHINE).unwrap(), &live).unwrap();
        assert!(
            finding.severity == Severity::Warning && finding.text.contains(wanted),
            "{finding}"
        );
    }
}

#[test]
fn a_queue_limit_is_carried_if_all_subsystems_have_it() {
    let mut lab = changed(DATASETS, "attr.qid_max", json!("4"));
    assert_eq!(import(lab.clone()).0.get("limits"), None);
    lab["subsystems"][0]["attr"]["qid_max"] = json!(4);
    assert_eq!(import(lab).0["limits"]["io_queues"].as_integer(), Some(4));
}

#[test]
fn text_from_the_input_stays_text() {
    let path = "/a\"\n[[subsystem]]\r\u{1b}[2J'''\u{7f}\\";
    for enable in [0, 1] {
        let mut lab = changed(FILE, "device.path", json!(path));
        lab.pointer_mut(FILE).unwrap()["enable"] = json!(enable);
        lab[path] = json!(1);
        let (file, warnings) = import(lab);
        assert_eq!(file["subsystem"].as_array().unwrap().len(), 2);
        let backend = namespaces(&file).get(1).and_then(|it| it["backend"].as_str());
        assert_eq!(backend, (enable == 1).then_some(path));
        assert!(!warnings.concat().contains(char::is_control));
    }
}

#[test]
fn bad_input_is_refused_with_its_place() {
    let refusal = |json: &str| convert::json(json.as_bytes(), MACHINE).err().unwrap().to_string();
    assert!(refusal("{\n\"ports\": [,]}").contains("line 2"));
    assert!(refusal("{}").contains("not from nvmetcli"));
    for (at, member, value, wanted) in [
        (DATASETS, "nqn", Value::Null, "subsystems[1]: it has no nqn"),
        (DATASETS, "nqn", json!("testnqn"), "subsystem testnqn: it is listed twice"),
        (DATASETS, "allowed_hosts", json!("one"), "allowed_hosts is not a list"),
        (DATASETS, "attr.allow_any_host", json!("maybe"), "neither 0 nor 1"),
        (FILE, "device.nguid", json!("12"), "device_nguid is not 32 hexadecimal digits"),
        (TCP_PORT, "addr.tsas", json!("tls2"), "port 1: addr_tsas \"tls2\" is unknown"),
    ] {
        let refusal = refusal(&changed(at, member, value).to_string());
        assert!(refusal.contains(wanted), "{refusal}");
    }
}

#[test]
fn a_configfs_tree_reads_like_its_json() {
    let root = tempfile::tempdir().unwrap();
    let path = |name: &str| root.path().join("nvmet").join(name);
    for (name, value) in [
        ("hosts/h/dhchap_key", ""),
        ("ports/3/addr_trtype", "tcp"),
        ("ports/3/addr_traddr", "192.0.2.1"),
        ("ports/3/addr_trsvcid", "4420"),
        ("ports/3/ana_groups/1/ana_state", "change"),
        ("subsystems/s/attr_serial", "S1                  "),
        ("subsystems/s/passthru/enable", "0"),
        ("subsystems/s/namespaces/2/enable", "1"),
        ("subsystems/s/namespaces/2/p2pmem", "0"),
        ("subsystems/s/namespaces/2/device_path", "/dev/vdb"),
        ("subsystems/s/namespaces/2/revalidate_size", "1"),
    ] {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        fs::write(path(name), format!("{value}\n")).unwrap();
    }
    let write_only = fs::Permissions::from_mode(0o200);
    fs::set_permissions(path("subsystems/s/namespaces/2/revalidate_size"), write_only).unwrap();
    for (link, to) in
        [("ports/3/subsystems/s", "subsystems/s"), ("subsystems/s/allowed_hosts/h", "hosts/h")]
    {
        fs::create_dir(path(link).parent().unwrap()).unwrap();
        symlink(path(to), path(link)).unwrap();
    }
    let saved = json!({
        "ports": [{
            "portid": 3, "subsystems": ["s"],
            "addr": {"trtype": "tcp", "traddr": "192.0.2.1", "trsvcid": "4420"},
            "ana_groups": [{"grpid": 1, "ana": {"state": "change"}}],
        }],
        "subsystems": [{
            "nqn": "s", "allowed_hosts": ["h"], "attr": {"serial": "S1"},
            "namespaces": [{"nsid": 2, "enable": 1, "device": {"path": "/dev/vdb"}}],
        }],
    });
    let live = convert::tree(super::configfs::read(root.path()).unwrap(), MACHINE).unwrap();
    assert_eq!(live.text, convert::tree(saved, MACHINE).unwrap().text);
    assert!(live.text.contains("ana = { 1 = \"change\" }"));
    assert!(super::configfs::read(&path("hosts")).is_err());
}
