//! What follows from the description of each setting: its flag, and its row on the reference page.

use std::collections::BTreeSet;

use nvmeof_admin::file::sections;
use nvmeof_admin::schema::{Host, Kind, Patch, Settings};
use serde_json::json;

use crate::admin::start;
use crate::harness::{KEY, Scratch};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");

/// The names in the first column of the page's table that has `header` in its corner, or else in
/// the second cell of the row that starts with it.
fn documented<'a>(page: &'a str, header: &str) -> BTreeSet<&'a str> {
    let cell = |line: &'a str, index| line.split('|').nth(index).unwrap_or_default();
    let corner = if header.is_empty() { "Setting ".to_owned() } else { format!("`{header}`") };
    let lines = page.lines().skip_while(|line| !cell(line, 1).contains(&corner));
    let cells = match &Vec::from_iter(lines.take_while(|line| line.starts_with('|')))[..] {
        [_, rule, rows @ ..] if rule.starts_with("|-") => {
            rows.iter().map(|it| cell(it, 1)).collect()
        }
        [row, ..] => vec![cell(row, 2)],
        [] => Vec::new(),
    };
    let names = cells.into_iter().flat_map(|cell| cell.split('`').skip(1).step_by(2));
    names.filter(|name| !name.starts_with('[')).collect()
}

#[test]
fn the_reference_page_has_every_setting_under_its_table_and_no_other() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    for (header, settings) in sections() {
        let (mut documented, mut wanted) = (documented(&page, &header), BTreeSet::new());
        for setting in settings {
            match setting.kind {
                // It is checked under a header of its own.
                Kind::Table(_) | Kind::List(Kind::Table(_)) => documented.remove(setting.name),
                _ => wanted.insert(setting.name),
            };
        }
        assert_eq!(documented, wanted, "{header:?} in docs/configuration.md");
    }
}

#[test]
fn each_kind_of_flag_reaches_the_file_and_the_listing() {
    let (scratch, _server) = start("");
    scratch.admin("namespace add disks null:1M --read-only --write-cache=false --host a --host b");
    let disk = &scratch.admin_json("namespace list disks")[0];
    let found = json!([disk["read_only"], disk["write_cache"], disk["hosts"]]);
    assert_eq!(found, json!([true, false, ["a", "b"]]));
    for (flags, served) in [
        ("--subsystem disks", json!(["disks"])),
        ("--discovery-only --retry-oversized", json!([])),
        ("--all-subsystems", json!(null)),
    ] {
        scratch.admin(&format!("port add tcp://127.0.0.1:0 {flags}"));
        assert_eq!(scratch.admin_json("port list")[0]["subsystems"], served);
    }
    assert_eq!(scratch.admin_json("port list")[0]["retry_oversized"], true);
    scratch.write("a.key", KEY);
    scratch.admin("host add a --dhchap-key-file a.key --dhchap-discovery=false");
    let lines = format!("dhchap_key_file = {:?}\ndhchap_discovery = false", scratch.path("a.key"));
    assert!(scratch.read("a.toml").contains(&lines), "{}", scratch.read("a.toml"));
}

#[test]
fn rate_limits_are_set_by_flags_and_need_no_key() {
    let (scratch, _server) = start("");
    scratch.admin("namespace add disks null:1M --max-iops 2000 --max-bandwidth 1MiB");
    scratch.admin("host add a --max-iops 50 --max-bandwidth 4k");
    for (list, limits) in [("namespace list disks", [2000, 1 << 20]), ("host list", [50, 4096])] {
        let listed = &scratch.admin_json(list)[0];
        assert_eq!(json!([listed["max_iops"], listed["max_bandwidth"]]), json!(limits));
    }
}

#[test]
fn a_bad_flag_has_exit_status_2() {
    let scratch = Scratch::new();
    for (command, cause) in [
        ("namespace add a null:1M --ana-group 129", "from 1 to 128"),
        ("namespace add a null:1M --engine thread", "did you mean `threads`?"),
        ("namespace add a null:1M --read-only=maybe", "true or false"),
        ("namespace add a rbd:image", "POOL/IMAGE"),
        ("subsystem add a --cntlid 1", "2 values"),
        ("port add tcp://127.0.0.1:0 --tos 256", "from 0 to 255"),
        ("port add tcp://127.0.0.1:0 --subsystem a --discovery-only", "cannot be used with"),
        ("port ana tcp://127.0.0.1:0 change --group 0", "1..=128"),
        ("host add a --tls-key k --tls-key-file f", "cannot be used with"),
    ] {
        let output = scratch.command(&format!("{command} --state-dir state")).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(cause), "{command}: {message}");
    }
}

#[test]
fn settings_that_are_built_keep_their_keys_and_never_show_them() {
    let host = Patch::<Host>::default().nqn("a".parse().unwrap()).dhchap_key(Some(KEY.into()));
    let settings = Patch::<Settings>::default().hosts(vec![host.build().unwrap()]).build().unwrap();
    assert_eq!(settings.hosts[0].dhchap_key, Some(KEY.into()));
    let shown = format!("{} {settings:?} {host:?}", json!(settings));
    assert!(!shown.contains(&KEY[10..30]), "{shown}");
}
