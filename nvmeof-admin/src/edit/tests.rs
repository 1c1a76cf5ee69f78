use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::api::route::{Call, route};

const KEY: &str = "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:";

/// `request` is a method, a route and a body, with a space between them.
fn try_edit(text: &str, request: &str) -> Result<String, Refusal> {
    let mut words = request.splitn(3, ' ');
    let mut word = || words.next().unwrap_or_default();
    let (Call::Change(change), _) = route(word(), &format!("/v1/{}", word()), word().as_bytes())?
    else {
        panic!("{request} is no change");
    };
    let source = Source { path: "/etc/a.toml".into(), text: text.to_owned() };
    let mut settings = source.parse().unwrap();
    fuzz::number_by_position(&mut settings);
    apply(&source, &settings, &change).map(|edited| edited.text)
}

/// Checks the one place that `request` changes, and that repeating it changes nothing.
#[track_caller]
fn assert_edit(text: &str, request: &str, old: &str, new: &str) {
    assert_eq!(text.matches(old).count(), 1, "{old}");
    let edited = try_edit(text, request).unwrap();
    assert_eq!(edited, text.replace(old, new));
    assert_eq!(try_edit(&edited, request).unwrap(), edited);
}

const LAB: &str = "\
# The lab.
[[port]]
listen = 'TCP://127.0.0.1'  # the default port
subsystems = ['a', 'b']
ana = { 1 = 'optimized' }
# tos = 104

# Datasets.
[[subsystem]]
nqn = 'a'
# Printed on the case.
serial = 'A1'
hosts = [
  # Rack 1.
  'one', # Left.
  'two'  # Right.
]

  [[subsystem.namespace]]
  nsid = 1
  backend = 'a.img'

[[subsystem.controller]]
cntlid = 7
host = 'two'

# The big one.
[[subsystem.namespace]]
nsid = 5
backend = 'null:1T'

[[subsystem]]
nqn = 'b'
allow_any_host = true
";

#[test]
fn settings_change_in_place() {
    let port = "PUT ports/tcp/127.0.0.1:4420";
    let ana = "{ 1 = 'optimized' }";
    assert_edit(LAB, &format!(r#"{port}/ana {{"1":"change"}}"#), ana, r#"{ 1 = "change" }"#);
    let both = r#"{ 1 = 'optimized', 2 = "change" }"#;
    assert_edit(LAB, &format!(r#"{port}/ana {{"02":"change"}}"#), ana, both);
    assert_edit(LAB, &format!(r#"{port} {{"tos":8}}"#), "# tos", "tos = 8\n# tos");
    assert_edit(LAB, &format!(r#"{port} {{"subsystems":["b"]}}"#), "['a', 'b']", "['b']");
    assert_edit(LAB, r#"PUT subsystems/a {"serial":null}"#, "serial = 'A1'\n", "");
    let request = r#"POST subsystems/a/namespaces {"backend":"/etc/a.img","read_only":true}"#;
    assert_edit(LAB, request, "'a.img'\n", "'a.img'\n  read_only = true\n");
}

#[test]
fn comments_in_a_list_stay_with_their_items() {
    let last = "  'two'  # Right.\n";
    assert_edit(LAB, "PUT subsystems/a/hosts/new", last, "  'two',  # Right.\n  \"new\"\n");
    assert_edit(LAB, "DELETE subsystems/a/hosts/one", "  'one', # Left.\n", "");
    assert_edit(LAB, "DELETE hosts/two", &format!(", # Left.\n{last}"), " # Left.\n");
}

#[test]
fn a_new_table_follows_all_that_belongs_to_the_one_before() {
    let new = "# tos = 104\n\n[[port]]\nlisten = \"tcp://[::1]:1\"\n";
    assert_edit(LAB, "PUT ports/tcp/%5B::1%5D:1", "# tos = 104\n", new);
    let new = "'null:1T'\n\n[[subsystem.namespace]]\nnsid = 6\nbackend = \"b.img\"\n";
    assert_edit(LAB, r#"POST subsystems/a/namespaces {"backend":"b.img"}"#, "'null:1T'\n", new);
    let without_b = try_edit(LAB, "DELETE subsystems/b").unwrap();
    assert!(without_b.contains("subsystems = ['a']\n"));
    let new = "'null:1T'\n\n[[subsystem]]\nnqn = \"c\"\n";
    assert_edit(&without_b, "PUT subsystems/c", "'null:1T'\n", new);
}

#[test]
fn a_removed_table_leaves_the_comments_above_it() {
    let table = "[[subsystem.namespace]]\nnsid = 5\nbackend = 'null:1T'\n";
    assert_edit(LAB, "DELETE subsystems/a/namespaces/5", table, "");
}

#[test]
fn adding_and_then_removing_leaves_no_trace() {
    for (add, remove) in [
        ("PUT ports/tcp/127.0.0.2:1", "DELETE ports/tcp/127.0.0.2:1"),
        ("PUT subsystems/c", "DELETE subsystems/c"),
        (r#"PUT subsystems/b/namespaces/9 {"backend":"x"}"#, "DELETE subsystems/b/namespaces/9"),
        (r#"PUT hosts/new {"allow":["a"],"tls_key_file":"k"}"#, "DELETE hosts/new"),
        (r#"PUT hosts/new {"allow_without_key":true}"#, "DELETE hosts/new"),
    ] {
        let added = try_edit(LAB, add).unwrap();
        assert_ne!(added, LAB);
        assert_eq!(try_edit(&added, remove).unwrap(), LAB, "{add}");
    }
}

const INLINE: &str = "port = [{ listen = 'tcp://127.0.0.1', ana.1 = 'change' }]
subsystem = [{ nqn = 'a', namespace = [{ backend = 'a.img' }, { backend = 'b.img' }] }]
";

#[test]
fn no_disk_is_renumbered_and_a_request_that_is_met_writes_nothing() {
    let both = "{ backend = 'a.img' }, { backend = 'b.img' }";
    assert_edit(
        INLINE,
        "DELETE subsystems/a/namespaces/1",
        both,
        "{ backend = 'b.img', nsid = 2 }",
    );
    assert_eq!(try_edit(INLINE, "DELETE subsystems/a/namespaces/3").unwrap(), INLINE);
}

#[test]
fn a_key_replaces_its_file() {
    let text = format!("{LAB}[[host]]\nnqn = 'one'\ndhchap_key_file = 'k'\n");
    let request = format!(r#"PUT hosts/one {{"dhchap_key":"{KEY}\r\n"}}"#);
    assert_edit(&text, &request, "dhchap_key_file = 'k'", &format!("dhchap_key = \"{KEY}\""));
}

#[test]
fn what_would_not_do_as_asked_is_refused() {
    let memory = LAB.replace("'null:1T'", &format!("'memory:1T'\nuuid = '{}'", "7".repeat(32)));
    for (request, kind, cause) in [
        ("DELETE subsystems/a", Code::NeedsForce, "still has namespaces"),
        ("DELETE subsystems/a/namespaces/5", Code::NeedsForce, "its data would be lost"),
        ("DELETE subsystems/b/hosts/one", Code::Conflict, "b admits any host"),
        (r#"PUT subsystems/a/namespaces/5 {"backend":"memory:2T"}"#, Code::Conflict, "memory:1TiB"),
        (r#"PUT subsystems/a/namespaces/5 {"uuid":null}"#, Code::Conflict, "another uuid"),
        ("PUT subsystems/a/namespaces/6", Code::BadRequest, "needs a `backend`"),
        ("PUT subsystems/A/hosts/one", Code::NotFound, "did you mean `a`?"),
        (r#"PUT subsystems/a {"serail":null}"#, Code::BadRequest, "did you mean `serial`?"),
        (r#"PUT subsystems/a {"namespace":null}"#, Code::BadRequest, "cannot be set here"),
        (r#"PUT subsystems/a {"model":"a\nb"}"#, Code::BadRequest, "one line"),
        (r#"PUT ports/tcp/127.0.0.9/ana {"1":"change"}"#, Code::NotFound, "no port"),
        ("DELETE hosts/one?subsystem=a", Code::BadRequest, "no parameter subsystem"),
        (r#"DELETE hosts/one {"subsystem":"a"}"#, Code::BadRequest, "no body"),
        ("POST hosts/one", Code::WrongMethod, "GET or PUT or DELETE"),
    ] {
        let refusal = try_edit(&memory, request).unwrap_err();
        assert!(refusal.code == kind && refusal.message.contains(cause), "{request}: {refusal:?}");
    }
}

#[test]
fn a_wildcard_takes_the_place_of_a_port_that_it_covers_only_if_nothing_is_lost_or_that_is_asked() {
    let port = |listen, rest| format!("[[port]]\nlisten = \"tcp://{listen}:4420\"\n{rest}");
    let wildcard = "PUT ports/tcp/0.0.0.0:4420";
    let packaged = try_edit(&port("127.0.0.1", "subsystems = []\n"), wildcard).unwrap();
    assert_eq!(packaged.trim_start(), port("0.0.0.0", ""));
    for (old, new) in [("127.0.0.1", "0.0.0.0"), ("0.0.0.0", "192.0.2.1")] {
        let (text, request) = (port(old, ""), format!("PUT ports/tcp/{new}:4420"));
        assert!(try_edit(&text, &request).unwrap_err().message.contains("--replace"));
        let replaced = try_edit(&text, &format!(r#"{request} {{"replace":true}}"#)).unwrap();
        assert_eq!(replaced.trim_start(), port(new, ""));
    }
    for other in ["ports/tcp/0.0.0.0:4421", "ports/rdma/0.0.0.0:4420", "ports/tcp/%5B::%5D:4420"] {
        let both = try_edit(&port("127.0.0.1", ""), &format!("PUT {other}")).unwrap();
        assert_eq!(both.matches("[[port]]").count(), 2);
    }
}

const REQUESTS: &[&str] = &[
    r#"PUT ports/tcp/127.0.0.2 {"subsystems":["a"]}"#,
    r#"PUT ports/tcp/127.0.0.1 {"ana":null,"tos":1}"#,
    r#"PUT ports/tcp/127.0.0.1/ana {"1":null,"2":"change"}"#,
    "DELETE ports/tcp/127.0.0.1",
    "DELETE ports/tcp/127.0.0.2",
    r#"PUT subsystems/a {"hosts":["two","x"],"cntlid":[1,9],"serial":null}"#,
    r#"PUT subsystems/b {"allow_any_host":null,"allow":["one"]}"#,
    "PUT subsystems/c",
    "DELETE subsystems/a?force=true",
    "DELETE subsystems/b?force=true",
    r#"POST subsystems/a/namespaces {"backend":"c.img"}"#,
    r#"POST subsystems/b/namespaces {"backend":"memory:1M"}"#,
    r#"POST subsystems/c/namespaces {"backend":"null:1M","hosts":[]}"#,
    "DELETE subsystems/a/namespaces/1",
    "DELETE subsystems/a/namespaces/5",
    r#"PUT hosts/x {"allow":["a"],"dhchap_key":"DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:"}"#,
    "DELETE hosts/x",
    "DELETE hosts/one",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_run_of_requests_keeps_other_disks_and_the_form_of_the_file(
        start in select(&[LAB, INLINE][..]),
        requests in prop::collection::vec(select(REQUESTS), 8),
    ) {
        let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let mut text = start.to_owned();
        for request in requests {
            let mut words = request.splitn(3, ' ');
            let mut word = || words.next().unwrap_or_default();
            let input = format!("{} /v1/{}\n{}\n{text}", word(), word(), word());
            if fuzz::edit(input.as_bytes()) {
                let edited = try_edit(&text, request).unwrap();
                assert_eq!(try_edit(&from_windows(&text), request).unwrap(), from_windows(&edited));
                text = edited;
            }
        }
        for comment in ["# The lab.", "# tos = 104", "# Datasets."] {
            assert_eq!(text.matches(comment).count(), start.matches(comment).count(), "{text}");
        }
    }
}

#[test]
fn a_host_that_is_removed_loses_its_own_namespaces() {
    let text = "[[port]]\nlisten = 'tcp://127.0.0.1'\n[[subsystem]]\nnqn = 'a'\n\
        allow_any_host = true\n[[subsystem.namespace]]\nnsid = 1\nbackend = 'null:1M'\nhosts = ['one']\n";
    assert_edit(text, "DELETE hosts/one", "['one']", "[]");
}

#[test]
fn the_last_key_goes_only_if_the_name_is_opened_and_takes_its_exemption_along() {
    let keys = "tls_key_file = 'k'\ndhchap_discovery = false\n";
    let text = format!("{LAB}[[host]]\nnqn = 'one'\n{keys}");
    for body in [r#"{"tls_key":null}"#, r#"{"tls_key_file":null,"allow_without_key":false}"#] {
        let refusal = try_edit(&text, &format!("PUT hosts/one {body}")).unwrap_err();
        assert!(refusal.code == Code::Conflict && refusal.message.contains("no key left"));
    }
    let request = r#"PUT hosts/one {"tls_key":null,"allow_without_key":true}"#;
    assert_edit(&text, request, keys, "allow_without_key = true\n");
    let (open, request) =
        (try_edit(&text, request).unwrap(), r#"PUT hosts/one {"tls_key_file":"k"}"#);
    assert_edit(&open, request, "allow_without_key = true", "tls_key_file = \"k\"");
}

#[test]
fn a_loopback_port_gains_nothing_when_the_port_that_requires_tls_goes() {
    let strict = "[[port]]\nlisten = 'tcp://192.0.2.1'\ntls = 'required'\nsubsystems = ['a']\n";
    let text = format!(
        "[[port]]\nlisten = 'tcp://127.0.0.1'\n{strict}\
         [[subsystem]]\nnqn = 'a'\n[[subsystem]]\nnqn = 'b'\n"
    );
    assert_edit(&text, "DELETE ports/tcp/192.0.2.1", strict, "subsystems = [\"b\"]\n");
}
