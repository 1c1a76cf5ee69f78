//! The rules for the structure of the workspace. Code under `#[cfg(test)]` is exempt, except from
//! the rule for `#[path]`.
#![allow(clippy::unwrap_used)]

mod made_up;
mod rules;
mod source;
mod workspace;

use workspace::{Kind, crates};

/// The top-level modules of `nvmeof-target`, one layer in each row. A module may import those in
/// its own row and in the rows before it.
const TARGET_LAYERS: &[&[&str]] = &[
    &["throttle", "completion", "state_dir"],
    &["config", "error"],
    &["model"],
    &["command"],
    &["queue"],
    &["worker"],
    &["control"],
    &["discovery", "extension", "handover", "security", "status"],
];

const MAX_HIDDEN_ITEMS: usize = 5;

#[track_caller]
fn assert_none(violations: impl IntoIterator<Item = String>) {
    let violations = Vec::from_iter(violations);
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

#[test]
fn no_crate_has_an_import_cycle() {
    assert_none(crates(Kind::Product).flat_map(rules::cycles));
}

#[test]
fn each_layer_of_the_target_imports_only_those_before_it() {
    let target = crates(Kind::Published).find(|it| it.root.ends_with("nvmeof-target/src/lib.rs"));
    assert_none(rules::layers(target.unwrap(), TARGET_LAYERS));
}

#[test]
fn few_items_are_hidden() {
    assert_none(rules::hidden_items(crates(Kind::Product), MAX_HIDDEN_ITEMS));
}

#[test]
fn no_published_crate_has_a_thread_local() {
    assert_none(crates(Kind::Published).flat_map(rules::thread_locals));
}

#[test]
fn no_crate_includes_a_source_file_of_another() {
    assert_none(crates(Kind::Any).flat_map(rules::foreign_files));
}
