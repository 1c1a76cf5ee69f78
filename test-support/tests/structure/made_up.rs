//! Each rule fails on a small crate that breaks it, and passes on one that does not.

use std::fs;

use crate::rules;
use crate::source::Crate;

/// Applies `rule` to the crate in `ours/`, and drops the temporary folder from what it says.
fn check(files: &[(&str, &str)], rule: impl Fn(&Crate) -> Vec<String>) -> Vec<String> {
    let temporary = tempfile::tempdir().unwrap();
    let top = temporary.path().canonicalize().unwrap();
    let folder = top.join("ours");
    for (name, text) in files {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), text).unwrap();
    }
    let violations = rule(&Crate::read(&folder, &folder.join("lib.rs")));
    let shorten = |text: String| {
        text.replace(&format!("{}/", folder.display()), "").replace(top.to_str().unwrap(), "..")
    };
    violations.into_iter().map(shorten).collect()
}

/// The cycles of a crate in which `a` imports `b`, and `b` has the given text.
fn cycles_with(b: &str) -> Vec<String> {
    let root = "#[macro_use] mod a; mod b; mod c {}
        pub use a::{A, A as Renamed}; pub use self::a::inner::*; type Alias = Option<a::A>;";
    let a = "use crate::b::B; pub mod inner; macro_rules! from_a { () => {} }";
    let files = [("lib.rs", root), ("a.rs", a), ("a/inner.rs", "struct Globbed;"), ("b/mod.rs", b)];
    check(&files, rules::cycles)
}

#[test]
fn a_cycle_is_seen_however_the_import_is_written() {
    for b in [
        "use crate::a::A;",
        "use crate::{c, a::{self}};",
        "use super::a;",
        "use super::*;",
        "mod deep { use super::super::a::A; }",
        "fn f() { crate::a::f() }",
        "fn f(_: Vec<crate::a::A>) {}",
        "use crate::A;",
        "use crate::Renamed;",
        "use crate::Globbed;",
        "use crate::Alias;",
        "fn f() { assert!(matches!(x, crate::A::One)) }",
        "macro_rules! m { () => { use $crate::{a, c}; } }",
        "from_a!();",
        "#[command(value_parser = crate::a::parse)] struct S;",
        "#[cfg(not(test))] use crate::a;",
        "#[cfg(any(test, unix))] use crate::a;",
        "struct S { #[cfg(test)] one: u8, two: crate::A }",
    ] {
        let expected = "an import cycle:\n  a.rs:1: `a` imports `b`\n  b/mod.rs:1: `b` imports `a`";
        assert_eq!(cycles_with(b), [expected], "{b}");
    }
}

#[test]
fn tests_visibilities_and_local_names_make_no_cycle() {
    for b in [
        "use crate::c;",
        "#[cfg(test)] mod tests { use crate::a; }",
        "#[cfg(all(unix, test))] use crate::a;",
        "impl B { #[cfg(test)] fn f(_: crate::A) {} }",
        "fn f(&self) { #[cfg(test)] crate::a::f(); self.g() }",
        "pub(super) struct B; m! { pub(crate) struct C; }",
        "mod a {} use a::A; mod deep { use super::a; }",
        "/// See [`crate::a`].\nstruct B;",
    ] {
        assert_eq!(cycles_with(b), [""; 0], "{b}");
    }
}

#[test]
fn a_long_cycle_is_reported_once() {
    let root = "mod a { use crate::b; }\nmod b { use crate::c; }\nmod c { use crate::a; }";
    let expected = "an import cycle:
  lib.rs:1: `a` imports `b`
  lib.rs:2: `b` imports `c`
  lib.rs:3: `c` imports `a`";
    assert_eq!(check(&[("lib.rs", root)], rules::cycles), [expected]);
}

#[test]
fn layers_are_ordered_and_the_table_is_complete() {
    let files = [("lib.rs", "mod low {} mod high { use crate::low; } #[cfg(test)] mod tests {}")];
    let with = |table: &[&[&str]]| check(&files, |it| rules::layers(it, table));
    assert_eq!(with(&[&["low"], &["high"]]), [""; 0]);
    assert_eq!(with(&[&["low", "high"]]), [""; 0]);
    assert_eq!(with(&[&["high"], &["low"]]), ["lib.rs:1: `high` imports `low`, a later layer"]);
    assert_eq!(with(&[&["low"]]), ["the module `high` is not in the table of layers"]);
    let stale = "the table of layers has `gone`, which is no module";
    assert_eq!(with(&[&["low"], &["high", "gone"]]), [stale]);
}

#[test]
fn hidden_items_are_counted() {
    let root = "#[doc(hidden)] pub mod a {}
        impl S { #[cfg_attr(unix, doc(hidden))] pub fn f() {} }
        m! { #[doc(hidden)] pub struct T; }
        #[cfg(test)] mod tests { #[doc(hidden)] struct U; }";
    let with = |limit| check(&[("lib.rs", root)], |it| rules::hidden_items([it], limit));
    assert_eq!(with(3), [""; 0]);
    let expected = |line| format!("lib.rs:{line}: one of 3 hidden items, where 2 are allowed");
    assert_eq!(with(2), [1, 2, 3].map(expected));
}

#[test]
fn thread_locals_are_found() {
    let root = "thread_local! { static A: u8 = 0; }
        fn f() { std::thread_local!(static B: u8 = 0); }
        macro_rules! m { () => { thread_local! { static C: u8 = 0; } } }
        #[cfg(test)] thread_local! { static D: u8 = 0; }";
    let expected = [1, 2, 3].map(|line| format!("lib.rs:{line}: a thread-local"));
    assert_eq!(check(&[("lib.rs", root)], rules::thread_locals), expected);
}

#[test]
fn a_file_from_outside_the_crate_is_found() {
    let root = r#"#[path = "deep/../own.rs"] mod own;
        #[cfg(test)] #[path = "../theirs/crc.rs"] mod crc;
        include!("../theirs/crc.rs");"#;
    let files = [("lib.rs", root), ("deep/../own.rs", ""), ("../theirs/crc.rs", "")];
    let expected =
        [2, 3].map(|line| format!("lib.rs:{line}: ../theirs/crc.rs is outside the crate"));
    assert_eq!(check(&files, rules::foreign_files), expected);
}
