use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::*;
use crate::file::Source;
use crate::{DhGroup, Hash};

const DHCHAP: &str = "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:";
const TLS: &str = "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:";

fn host(settings: &str, directory: &Path) -> Host {
    let text = format!("[[port]]\nlisten = 'tcp://[::1]'\n[[host]]\nnqn = 'host'\n{settings}");
    Source { path: directory.join("config.toml"), text }.parse().unwrap().hosts.remove(0)
}

fn convert(settings: &str, directory: &Path) -> Result<Config, String> {
    let mut config = Config::default();
    configure(&[host(settings, directory)], &mut config).map_err(|error| error.to_string())?;
    Ok(config)
}

fn write(path: &Path, text: &str, mode: u32) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn keys_come_pasted_or_from_files() {
    let directory = tempfile::tempdir().unwrap();
    write(&directory.path().join("tls"), &format!("{TLS}\r\n"), 0o600);
    write(&directory.path().join("ctrl"), &format!("\n {DHCHAP}\n\n"), 0o600);
    let settings = format!(
        "dhchap_key = ' {DHCHAP} '\ndhchap_ctrl_key_file = 'ctrl'\ntls_key_file = 'tls'\n\
         dhchap_hash = 'sha512'\ndhchap_group = 'null'"
    );
    let mut wanted = HostConfig::new("host".parse().unwrap());
    (wanted.dhchap_key, wanted.dhchap_ctrl_key) = (DHCHAP.parse().ok(), DHCHAP.parse().ok());
    wanted.tls_key = Some(TLS.parse().unwrap());
    (wanted.dhchap_hash, wanted.dhchap_group) = (Hash::Sha512, DhGroup::Null);
    assert_eq!(convert(&settings, directory.path()).unwrap().hosts, [wanted]);
}

#[test]
fn each_mistake_is_named_without_the_key() {
    let directory = tempfile::tempdir().unwrap();
    write(&directory.path().join("empty"), "\n", 0o600);
    write(&directory.path().join("two"), &format!("{DHCHAP}\n{DHCHAP}\n"), 0o600);
    write(&directory.path().join("large"), &DHCHAP.repeat(100), 0o600);
    for (settings, wanted) in [
        (format!("dhchap_key = '{TLS}'"), "dhchap_key: that is a TLS key"),
        (format!("tls_key = '{DHCHAP}'"), "tls_key: that is a DH-HMAC-CHAP key"),
        (format!("dhchap_key = '{}'", DHCHAP.replace("ia6", "ia7")), "checksum is wrong"),
        (format!("dhchap_key = '{}'", &DHCHAP[..41]), "cut short"),
        (format!("dhchap_key = '{}'", &DHCHAP[10..]), "starts with `DHHC-1:`"),
        (format!("dhchap_key_file = '{DHCHAP}'"), "dhchap_key_file takes a path"),
        (format!("tls_key = '{TLS}'\ntls_key_file = 'x'"), "not both"),
        (format!("tls_key = '{TLS}'\ndhchap_group = 'null'"), "dhchap_group needs a dhchap_key"),
        (format!("tls_key = '{TLS}'\nallow_without_key = true"), "both a key and"),
        ("dhchap_key_file = 'missing'".to_owned(), "missing: No such file"),
        ("dhchap_key_file = 'empty'".to_owned(), "it is empty"),
        ("dhchap_key_file = 'two'".to_owned(), "two: the key's"),
        ("dhchap_key_file = 'large'".to_owned(), "too large"),
        ("dhchap_key_file = '.'".to_owned(), "not a regular file"),
    ] {
        let message = convert(&settings, directory.path()).unwrap_err();
        assert!(message.contains(wanted), "{message}");
        assert!(!message.contains("zGodOr") && !message.contains("VRLbtn"), "{message}");
    }
}

#[test]
fn files_that_every_user_can_read_draw_a_warning() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, file) = (directory.path(), directory.path().join("config.toml"));
    let inline = format!("dhchap_key = '{DHCHAP}'\ndhchap_ctrl_key = '{DHCHAP}'");
    for (settings, modes, wanted) in [
        ("dhchap_key_file = 'key'", (0o644, 0o640), None),
        ("dhchap_key_file = 'key'", (0o600, 0o604), Some("can read the key in")),
        (&inline, (0o640, 0o644), None),
        (&inline, (0o644, 0o600), Some("can read this file")),
    ] {
        write(&file, "", modes.0);
        write(&directory.join("key"), DHCHAP, modes.1);
        let config = convert(settings, directory).unwrap();
        let found = doubts(&[host(settings, directory)], &file, &config);
        assert_eq!(found.len(), usize::from(wanted.is_some()), "{found:?}");
        assert!(found.iter().zip(wanted).all(|(doubt, wanted)| doubt.to_string().contains(wanted)));
    }
}
