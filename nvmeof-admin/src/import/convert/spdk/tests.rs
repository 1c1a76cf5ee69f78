use serde_json::{Value, json};

use crate::import::convert::{Machine, Severity, Storage};

const UUID: &str = "91fdba0d-f87b-4c25-b80f-db7be1418b9e";
const NGUID: &str = "91fdba0df87b4c25b80fdb7be1418b9e";
const KEYS: [&str; 2] = [
    "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:",
    "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:",
];

struct Lab;

impl Machine for Lab {
    fn storage(&self, path: &str) -> Storage {
        if path.starts_with("/dev/") { Storage::Device } else { Storage::File(Some(4096)) }
    }

    fn stable_path(&self, path: &str) -> Option<String> {
        Some(path.replace("/dev/", "/dev/disk/by-id/"))
    }

    fn key(&self, path: &str) -> Result<String, String> {
        match path {
            "/dhchap" => Ok(KEYS[0].to_owned()),
            "/tls" => Ok(KEYS[1].to_owned()),
            "/other" => Ok("another key".to_owned()),
            _ => Err("it is not there".to_owned()),
        }
    }

    fn buffers_devices(&self) -> bool {
        true
    }
}

/// The file and the warnings for the subsystem `a` on one port, and then `calls`.
fn import(calls: &[(&str, Value)], backend: Option<&str>) -> Result<(Value, Vec<String>), String> {
    let at = json!({ "trtype": "TCP", "traddr": "192.0.2.1", "trsvcid": "4420" });
    let first = [
        ("nvmf_create_subsystem", json!({ "nqn": "a" })),
        ("nvmf_subsystem_add_listener", json!({ "nqn": "a", "listen_address": at })),
    ];
    let call = |(method, params): &(&str, Value)| json!({ "method": method, "params": params });
    let batch = Value::from_iter(calls.iter().map(call));
    let config = Value::from_iter(first.iter().map(call).chain([batch]));
    let saved = json!({ "subsystems": [{ "subsystem": "nvmf", "config": config }] });
    let backends = Vec::from_iter(backend.map(|it| ("D0n1".to_owned(), it.parse().unwrap())));
    let saved = format!("\u{feff}{saved:#}").replace('\n', "\r\n");
    let imported = super::json(saved.as_bytes(), &backends, &Lab).map_err(|it| it.to_string())?;
    imported.disks.check_block_sizes("SPDK").map_err(|it| it.to_string())?;
    crate::check::text(&imported.text).unwrap();
    let warnings = imported.findings.iter().filter(|it| it.severity == Severity::Warning);
    Ok((toml::from_str(&imported.text).unwrap(), warnings.map(ToString::to_string).collect()))
}

/// The calls for one namespace on the bdev `D0n1`.
fn disk(method: &'static str, mut bdev: Value, mut namespace: Value) -> Vec<(&'static str, Value)> {
    bdev["name"] = json!(if method == "bdev_nvme_attach_controller" { "D0" } else { "D0n1" });
    namespace["bdev_name"] = json!("D0n1");
    vec![(method, bdev), ("nvmf_subsystem_add_ns", json!({ "nqn": "a", "namespace": namespace }))]
}

#[test]
fn identifiers_and_blocks_are_those_that_spdk_shows() {
    let (ids, saved) =
        (json!({ "uuid": UUID, "nguid": NGUID }), ("nvmf_set_max_subsystems", json!({})));
    let file = json!({ "filename": "/a.img", "block_size": 512, "uuid": UUID });
    let image = json!({ "pool_name": "p", "rbd_name": "i", "block_size": 4096 });
    for (calls, backend, wanted) in [
        // A file that a person wrote, and then one from a version that had no NGUID by default.
        (
            disk("bdev_aio_create", file.clone(), json!({})),
            None,
            json!(["/a.img", 512, NGUID, null]),
        ),
        (
            [disk("bdev_uring_create", file, json!({ "uuid": UUID })), vec![saved]].concat(),
            None,
            json!(["/a.img", 512, "none", null]),
        ),
        (
            disk("bdev_aio_create", json!({ "filename": "/dev/sdb" }), ids.clone()),
            None,
            json!(["/dev/disk/by-id/sdb", null, NGUID, null]),
        ),
        (disk("bdev_rbd_create", image, ids.clone()), None, json!(["rbd:p/i", 4096, NGUID, 2])),
        (
            disk("bdev_nvme_attach_controller", json!({}), ids),
            Some("/dev/nvme0n1"),
            json!(["/dev/disk/by-id/nvme0n1", null, NGUID, null]),
        ),
    ] {
        let (file, warnings) = import(&calls, backend).unwrap();
        let it = &file["subsystem"][0]["namespace"][0];
        assert_eq!(json!([it["backend"], it["block_size"], it["nguid"], it["ana_group"]]), wanted);
        assert_eq!((&it["nsid"], &it["uuid"], warnings), (&json!(1), &json!(UUID), vec![]));
    }
}

#[test]
fn a_disk_that_cannot_be_served_as_it_was_is_named() {
    let ids = || json!({ "uuid": UUID, "nguid": NGUID });
    for (method, bdev, reason) in [
        ("bdev_raid_create", json!({}), "only SPDK can read"),
        ("bdev_nvme_attach_controller", json!({}), "--backend D0n1=PATH"),
        ("bdev_aio_create", json!({ "filename": "null:1G" }), "is not absolute"),
        ("bdev_aio_create", json!({ "filename": "/a", "block_size": 8192 }), "a block size is"),
        ("bdev_null_create", json!({ "num_blocks": 8, "md_size": 8 }), "metadata"),
    ] {
        let (file, warnings) = import(&disk(method, bdev, ids()), None).unwrap();
        assert!(matches!(&warnings[..], [only] if only.contains(reason)), "{warnings:?}");
        assert_eq!(file["subsystem"][0]["namespace"], Value::Null);
    }
    let copied = import(&disk("bdev_raid_create", json!({}), ids()), Some("/copy.img"));
    assert!(copied.unwrap_err().contains("cannot tell the block size that SPDK gave /copy.img"));
    assert!(import(&[], Some("/a")).unwrap_err().contains("no namespace's bdev_name"));

    let nameless = disk("bdev_null_create", json!({ "num_blocks": 8, "later": 1 }), json!({}));
    let warnings = import(&[nameless, vec![("nvmf_later", json!({}))]].concat(), None).unwrap().1;
    for wanted in ["later is unknown", "will drop the disk", "nvmf_later: this call is unknown"] {
        assert!(warnings.iter().any(|it| it.contains(wanted)), "{warnings:?}");
    }
}

#[test]
fn a_bdev_is_served_only_if_it_is_certain_which_bytes_it_means() {
    let with = |setting: &str, value, backend| {
        let mut image = json!({ "pool_name": "p", "rbd_name": "i", "block_size": 512 });
        image[setting] = value;
        let calls = disk("bdev_rbd_create", image, json!({ "uuid": UUID, "nguid": NGUID }));
        let (file, warnings) = import(&calls, backend).unwrap();
        (file["subsystem"][0]["namespace"][0]["backend"].clone(), warnings.concat())
    };
    assert_eq!(with("namespace_name", json!("n"), None), (json!("rbd:p/n/i"), String::new()));
    assert_eq!(with("namespace_name", json!(""), None), (json!("rbd:p/i"), String::new()));
    for (setting, value, reason) in [
        ("encryption_format", json!(["luks2"]), "encryption_format may change"),
        ("passphrase", json!(["secret"]), "passphrase may change"),
        ("config", json!({ "key": "secret" }), "config_key may change"),
        ("later", json!(1), "later may change"),
        ("rbd_name", json!("n/i"), "has / or @"),
        ("rbd_name", json!("i@s"), "has / or @"),
    ] {
        let (backend, warnings) = with(setting, value.clone(), None);
        assert_eq!(backend, Value::Null, "{setting}");
        assert!(warnings.contains(reason) && !warnings.contains("secret"), "{warnings}");
        assert_eq!(with(setting, value, Some("/copy.img")).0, "/copy.img");
    }
    let file = disk("bdev_aio_create", json!({ "filename": "/dev/sdb", "offset": 8 }), json!({}));
    assert_eq!(import(&file, None).unwrap().0["subsystem"][0]["namespace"], Value::Null);
}

#[test]
fn no_host_gets_in_with_less_than_it_needed() {
    let host = |nqn, setting: &str, key| {
        ("nvmf_subsystem_add_host", json!({ "nqn": nqn, "host": "h", setting: key }))
    };
    let ring = |path| ("keyring_file_add_key", json!({ "name": "k", "path": path }));
    let only = ("nvmf_set_config", json!({ "dhchap_dhgroups": ["null", "ffdhe4096"] }));
    let (file, _) = import(&[ring("/dhchap"), host("a", "dhchap_key", "k"), only], None).unwrap();
    assert_eq!(
        [&file["host"][0]["dhchap_key"], &file["host"][0]["dhchap_group"]],
        [KEYS[0], "ffdhe4096"]
    );

    let (file, warnings) = import(&[host("a", "psk", "/tls")], None).unwrap();
    assert!(file["host"][0]["tls_key"] == KEYS[1] && warnings[0].contains("only key is for TLS"));
    assert!(import(&[host("a", "psk", "k")], None).unwrap_err().contains("is in no file"));
    let unreadable = import(&[ring("/gone"), host("a", "dhchap_key", "k")], None);
    assert!(unreadable.unwrap_err().contains("from /gone: it is not there"));

    let second =
        |is_open| ("nvmf_create_subsystem", json!({ "nqn": "b", "allow_any_host": is_open }));
    let two_keys = |is_open| {
        [host("a", "dhchap_key", "/dhchap"), second(is_open), host("b", "dhchap_key", "/other")]
    };
    let (file, warnings) = import(&two_keys(false), None).unwrap();
    assert_eq!(
        json!([file["subsystem"][0]["hosts"], file["subsystem"][1]["hosts"]]),
        json!([["h"], []])
    );
    assert!(warnings[0].contains("it is left out of subsystem b"), "{warnings:?}");
    assert!(import(&two_keys(true), None).unwrap_err().contains("only one set"));
}
