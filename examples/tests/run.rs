//! Each example runs, and prints what it should.

use std::process::Command;

fn output_of(program: &str) -> String {
    let output = Command::new(program).output().expect("the example was built");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
fn embedded_target() {
    let printed = output_of(env!("CARGO_BIN_EXE_embedded-target"));
    let end = "namespace 2 has 2048 blocks\nnamespace 1 still starts with 42\n";
    assert!(printed.ends_with(end), "{printed}");
}

#[test]
fn custom_backend() {
    let printed = output_of(env!("CARGO_BIN_EXE_custom-backend"));
    assert_eq!(printed, "the two blocks start with 0 and 7\n");
}
