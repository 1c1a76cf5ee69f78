//! From facts to findings, from the bottom of the stack up. Nothing here reads or sends anything.

mod card;
mod errors;
mod flow;
mod gid;
mod link;
mod path;
mod port;
mod software;
mod target;

use super::facts::Facts;
use super::finding::{Finding, Findings};

pub(super) fn all(facts: &Facts) -> Vec<Finding> {
    let mut findings = Findings::default();
    let stages = [
        software::judge,
        card::judge,
        link::judge,
        port::judge,
        path::judge,
        target::judge,
        errors::judge,
    ];
    for stage in stages {
        stage(facts, &mut findings);
    }
    findings.0
}
