//! A skip is seen on a developer's machine, and fails in CI.
#![allow(clippy::unwrap_used)]

use std::process::Command;

#[test]
fn a_skip_is_printed_and_fails_only_in_ci() {
    if std::env::var_os("IS_CHILD").is_some() {
        return test_support::skip("there is no such device");
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let elsewhere = child.env("IS_CHILD", "1").env_remove("CI").output().unwrap();
    assert!(elsewhere.status.success(), "{elsewhere:?}");
    let printed = String::from_utf8(elsewhere.stderr).unwrap();
    assert!(printed.contains("skip.rs:9:16: there is no such device"), "{printed}");

    let in_ci = child.env("CI", "1").output().unwrap();
    assert!(!in_ci.status.success(), "{in_ci:?}");
    assert!(format!("{in_ci:?}").contains("may not skip in CI: there is no such device"));
}
