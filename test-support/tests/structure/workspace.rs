//! The crates of this checkout, as cargo lists them.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::source::Crate;

/// Each kind includes those after it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Kind {
    /// Integration tests too.
    Any,
    /// Libraries and programs.
    Product,
    /// Those that go to crates.io.
    Published,
}

pub(crate) fn crates(kind: Kind) -> impl Iterator<Item = &'static Crate> {
    static ALL: LazyLock<Vec<(Kind, Crate)>> =
        LazyLock::new(|| ["Cargo.toml", "fuzz/Cargo.toml"].into_iter().flat_map(read).collect());
    ALL.iter().filter(move |(its_kind, _)| *its_kind >= kind).map(|(_, it)| it)
}

fn read(manifest: &str) -> Vec<(Kind, Crate)> {
    let output = Command::new(env!("CARGO"))
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap())
        .args(["metadata", "--no-deps", "--format-version=1", "--manifest-path", manifest])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();

    let mut crates = Vec::new();
    for package in metadata["packages"].as_array().unwrap() {
        let folder = Path::new(package["manifest_path"].as_str().unwrap()).parent().unwrap();
        for target in package["targets"].as_array().unwrap() {
            let kind = match target["kind"][0].as_str().unwrap() {
                "test" | "bench" | "example" => Kind::Any,
                _ if package["publish"] == json!([]) => Kind::Product,
                _ => Kind::Published,
            };
            let root = Path::new(target["src_path"].as_str().unwrap());
            crates.push((kind, Crate::read(folder, root)));
        }
    }
    crates
}
