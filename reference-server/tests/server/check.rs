use crate::harness::{HOST, KEY, OPEN_SUBSYSTEM, PORT, Scratch};

const CLEAN: &str = r#"cores = [0, 1]
metrics = "127.0.0.1:9420"
[limits]
worker_memory = "64MiB"
[[port]]
listen = "tcp://127.0.0.1:4420"
tls = "optional"
ana = { 1 = "non-optimized" }
[[host]]
nqn = "gpu-1"
dhchap_key = "KEY"
[[subsystem]]
nqn = "disks"
hosts = ["gpu-1"]
[[subsystem.namespace]]
backend = "memory:1GiB"
block_size = 4096
uuid = "91fdba0d-f87b-4c25-b80f-db7be1418b9e"
"#;

#[test]
fn files_as_people_save_them_mean_the_same() {
    let scratch = Scratch::new();
    let meaning = |text: &str| {
        scratch.write("a.toml", text.replace("KEY", KEY));
        scratch.run("check a.toml --json")
    };
    let clean = meaning(CLEAN);
    assert!(clean.contains("\"memory:1GiB\"") && clean.contains("\"dhchap_key\""), "{clean}");
    assert_eq!(meaning(&format!("\u{feff}{}", CLEAN.trim_end().replace('\n', " \r\n\t"))), clean);
    for (usual, other) in [
        ("1GiB", "1G"),
        ("memory:1GiB", " Memory : 1 GB "),
        ("\"64MiB\"", "67108864"),
        ("4096", "'4K'"),
        ("[0, 1]", "'0-1'"),
        ("127.0.0.1:9420", "http://127.0.0.1:9420/metrics"),
        ("tcp://127.0.0.1:4420", "TCP://127.0.0.1/"),
        ("optional", "Optional"),
        ("non-optimized", "NON_OPTIMIZED"),
        ("91fdba0d-f87b-4c25-b80f-db7be1418b9e", "{91FDBA0D-F87B-4C25-B80F-DB7BE1418B9E}"),
        ("\"KEY\"", "\"KEY\\n\""),
        ("\"KEY\"", "'''\r\nKEY\r\n'''"),
        ("[\"gpu-1\"]", "[\"gpu-1\\n\",]"),
    ] {
        assert!(CLEAN.contains(usual));
        assert_eq!(meaning(&CLEAN.replace(usual, other)), clean, "{other}");
    }
}

#[test]
fn an_error_has_its_line_its_cause_and_the_likely_fix() {
    let scratch = Scratch::new();
    scratch.disk("a.img", 1 << 20);
    scratch.disk("empty.img", 0);
    let last = "db7be1418b9e\"\n";
    let then = |more: &str| format!("{last}{more}");
    let disk = |more: &str| then(&format!("[[subsystem.namespace]]\n{more}"));
    for (right, wrong, line, cause) in [
        ("listen", "listne", 6, "setting `listne` in [[port]]; did you mean `listen`?"),
        ("block_size", "Block-Size", 17, "did you mean `block_size`?"),
        ("[[port]]", "[[ports]]", 5, "did you mean `port`?"),
        ("[[port]]", "[port]", 5, "`port` must be written as [[port]]"),
        ("[[subsystem.namespace]]", "[[namespace]]", 15, "did you mean `[[subsystem.namespace]]`?"),
        ("tls = \"optional\"", "state_dir = 'x'", 7, "belongs at the top of the file"),
        ("[[subsystem.namespace]]\n", "", 15, "it belongs in [[subsystem.namespace]]"),
        ("optional", "optinal", 7, "did you mean `optional`?"),
        ("non-optimized", "non-optimised", 8, "did you mean `non-optimized`?"),
        ("memory:", "memroy:", 16, "did you mean `memory:1GiB`?"),
        ("tls = \"optional\"", "subsystems = [\n'disks',\n'disk']", 9, "did you mean `disks`?"),
        ("[\"gpu-1\"]", "'gpu-1'", 14, "`hosts` must be a list"),
        ("tls = \"optional\"", "tos = '8'", 7, "from 0 to 255, without quotes"),
        ("\"optional\"", "optional", 7, "text must be in quotes"),
        ("\"optional\"", "“optional”", 7, "curly quotes"),
        ("tls =", "tls\u{a0}=", 7, "U+00A0"),
        ("cores", "```toml\ncores", 1, "Markdown"),
        ("KEY", "KEY\n", 11, "must end on the line"),
        ("KEY", "DHHC-1:00:AAAA:", 11, "dhchap_key"),
        ("4096", "4096\nblock_size = 512", 18, "`block_size` is set twice"),
        // From here on, the target's own rules.
        ("64MiB", "64", 4, "worker memory must be from"),
        ("4096", "4000", 17, "not 4000"),
        ("\"disks\"", "'disks'\nmodel = 'Ünïcode'", 14, "its model is"),
        ("tcp:", "rdma:", 7, "TLS"),
        (last, &then("[[port]]\nlisten = 'tcp://127.0.0.1'"), 20, "listed twice"),
        (last, &then("[[subsystem]]\nnqn = 'disks'"), 20, "listed twice"),
        (last, &then("[[host]]\nnqn = 'gpu-1'\ndhchap_key = 'KEY'"), 20, "twice"),
        (last, &disk("backend = 'a.img'\nnsid = 1"), 21, "two namespaces have nsid 1"),
        (
            last,
            &disk("backend = 'a.img'\nuuid = '91fdba0df87b4c25b80fdb7be1418b9e'"),
            21,
            "same uuid",
        ),
        (
            last,
            &disk("backend = 'a.img'\n[[subsystem.namespace]]\nbackend = './a.img'"),
            22,
            "same backend",
        ),
        (last, &disk("backend = 'b.img'"), 20, "b.img: No such file"),
        (last, &disk("backend = 'empty.img'"), 20, "less than one block"),
    ] {
        assert!(CLEAN.contains(right));
        scratch.write("a.toml", CLEAN.replacen(right, wrong, 1).replace("KEY", KEY));
        let message = scratch.fail("check a.toml");
        let start = format!("error: a.toml, line {line}: ");
        assert!(message.starts_with(&start) && message.contains(cause), "{wrong}: {message}");
    }
    scratch.write("a.toml", b"# one\n# caf\xe9\n");
    assert!(scratch.fail("check a.toml").contains("line 2: this is not UTF-8"));
}

#[test]
fn no_error_quotes_a_key_wherever_it_is_pasted() {
    let scratch = Scratch::new();
    let (bare, mut refused) = (KEY.split(':').nth(2).unwrap(), 0);
    for line in CLEAN.lines().filter(|line| line.contains(" = ")) {
        let (name, value) = line.split_once(" = ").unwrap();
        for wrong in [
            format!("{name} = '{KEY}x'"),
            format!("{name} = ['{bare}']"),
            format!("{name} = {KEY}"),
            format!("'{KEY}' = {value}"),
        ] {
            scratch.write("a.toml", CLEAN.replace(line, &wrong).replace("KEY", KEY));
            let output = scratch.command("check a.toml").output().unwrap();
            let message = String::from_utf8_lossy(&output.stderr);
            assert!(!message.contains(&bare[..12]), "{message}");
            refused += usize::from(!output.status.success());
        }
    }
    assert!(refused > 40, "{refused}");
    assert!(!scratch.fail(&format!("check a.toml {KEY}")).contains(bare));
}

#[test]
fn a_slip_that_would_let_a_host_in_without_its_key_gets_a_warning() {
    let scratch = Scratch::new();
    scratch.write("a.toml", CLEAN.replacen("gpu-1", "gpu1", 1).replace("KEY", KEY));
    let output = scratch.command("check a.toml").output().unwrap();
    let warning = "warning: a.toml, line 10: no subsystem admits gpu1; did you mean `gpu-1`?";
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains(warning));
}

#[tokio::test]
async fn it_is_safe_beside_a_live_server_and_leaves_no_trace() {
    let scratch = Scratch::new();
    scratch.disk("a.img", 1 << 20);
    let text = format!("{PORT}{OPEN_SUBSYSTEM}[[subsystem.namespace]]\nbackend = 'a.img'\n");
    scratch.write("a.toml", &text);
    let valid = "a.toml is valid: 1 port, 1 subsystem, 1 namespace\n";
    assert_eq!(scratch.run("check a.toml"), valid);
    assert_eq!(scratch.files(), ["a.img", "a.toml"]);
    assert_eq!(rustix::fs::listxattr(scratch.path("a.img"), &mut [0u8; 256][..]).unwrap_or(0), 0);

    let server = scratch.serve("--config a.toml");
    scratch.write("a.toml", text.replace("tcp://127.0.0.1:0", &server.address.to_string()));
    assert_eq!(scratch.run("check a.toml"), valid);
    assert!(server.connect_as(HOST).await.is_ok());
    scratch.write("a.toml", text.replace("a.img", "elsewhere.img"));
    assert_eq!(scratch.run("check a.toml --skip-disks"), valid);
}
