use crate::harness::{OPEN_SUBSYSTEM, PORT, Scratch};

#[test]
fn a_bad_flag_or_path_gets_one_line_that_names_it() {
    let scratch = Scratch::new();
    scratch.disk("empty.img", 0);
    scratch.disk("a.img", 1 << 20);
    for (arguments, cause) in [
        ("--frobnicate", "--frobnicate"),
        ("--listen 127.0.0.1:4420", "names no transport"),
        ("--listen loop://127.0.0.1:1", "use tcp or rdma"),
        ("--listen tcp://0.0.0.0:0", "--allow-any-host"),
        ("--allow-host a --allow-any-host", "cannot be used with"),
        ("--config server.toml", "cannot be used with"),
        ("--nqn nqn.2014-08.org.nvmexpress.discovery", "kept for discovery"),
        ("--block-size 1000", "not 1000"),
        ("--cores 3-1", "\"3-1\" is not a core"),
        ("--cores 60000", "core 60000"),
        ("--state-dir a.img/state", "a.img/state"),
        ("memory:lots", "\"lots\" is not a size"),
        ("memory:100", "less than one block"),
        ("rbd:image", "an RBD image is named POOL/IMAGE"),
        ("missing.img", "missing.img: No such file"),
        ("empty.img", "empty.img"),
        (".", "directory"),
        ("a.img a.img", "same backend"),
    ] {
        let message = scratch.refusal(&format!("--listen tcp://127.0.0.1:0 {arguments}"));
        assert!(message.contains(cause), "{arguments}: {message}");
    }
}

#[test]
fn what_another_server_has_is_refused() {
    let scratch = Scratch::new();
    scratch.disk("a.img", 1 << 20);
    let first = scratch.serve("--listen tcp://127.0.0.1:0 a.img");
    for (arguments, cause) in [
        ("--listen tcp://127.0.0.1:0".to_owned(), "in use by another server"),
        ("--listen tcp://127.0.0.1:0 --state-dir other a.img".to_owned(), "a.img"),
        (format!("--listen {} --state-dir other", first.address), "Address already in use"),
    ] {
        let message = scratch.refusal(&arguments);
        assert!(message.contains(cause), "{arguments}: {message}");
    }
}

#[test]
fn a_bad_file_gets_one_line_that_names_the_cause_and_no_secret() {
    let scratch = Scratch::new();
    assert!(scratch.refusal("--config none.toml").contains("cannot read none.toml"));
    let subsystem = |rest: &str| format!("{PORT}{OPEN_SUBSYSTEM}{rest}");
    let namespace =
        |rest: &str| subsystem(&format!("[[subsystem.namespace]]\nbackend = 'null:1G'\n{rest}"));
    for (text, cause) in [
        (String::new(), "no [[port]]"),
        ("\0\0\0".to_owned(), "line 1"),
        ("[[port]]\n".to_owned(), "line 1: [[port]] needs `listen`"),
        (format!("{PORT}listne = 1"), "line 3: unknown setting `listne`"),
        (format!("{PORT}tos = 256"), "line 3"),
        (format!("{PORT}ana = {{ 1 = 'fast' }}"), "\"fast\" is not an ANA state"),
        (format!("{PORT}ana = {{ 129 = 'change' }}"), "not 129"),
        (format!("{PORT}subsystems = ['typo']"), "no subsystem typo"),
        (format!("limits.queue_depth = 1\n{PORT}"), "queue depth"),
        (format!("[limits]\npoll_microseconds = 10001\n{PORT}"), "line 2: the poll time"),
        (subsystem("hosts = ['a']"), "both `hosts` and `allow_any_host`"),
        (subsystem("cntlid = [1, 2, 3]"), "first and the last"),
        (subsystem("cntlid = [9, 1]"), "9 to 1"),
        (subsystem("serial = 'more than twenty characters'"), "serial is longer than 20"),
        (subsystem("[[subsystem.controller]]\ncntlid = 0\nhost = 'a'"), "static controller 0"),
        (namespace("nsid = 0"), "from 1 to 4294967294"),
        (namespace("uuid = 'xyz'"), "line 8"),
        (namespace("direct = true"), "only for files"),
        (format!("{PORT}[[host]]\nnqn = 'a'\ntls_key = 'SECRET"), "line 5"),
    ] {
        scratch.write("server.toml", &text);
        let message = scratch.refusal("--config server.toml");
        assert!(message.contains(cause) && !message.contains("SECRET"), "{text}\n{message}");
    }
}
