//! The fuzz targets, with their seeds and what they share. fuzz/README.md says how to run them.

mod heap;
mod input;
mod parser;
mod rig;
pub mod targets;

use std::fs;
use std::path::Path;

/// One fuzz target.
pub struct Target {
    name: &'static str,
    /// Panics if an invariant breaks. Says whether the input got anywhere: whether it parsed, or
    /// whether one of its commands succeeded.
    run: fn(&[u8]) -> bool,
    /// Inputs that must get somewhere.
    seeds: fn() -> Vec<Vec<u8>>,
    /// The most heap that one input may need, in bytes.
    heap_limit: usize,
}

impl Target {
    /// Checks one input, and says whether it got anywhere.
    pub fn check(&self, bytes: &[u8]) -> bool {
        heap::limited(self.heap_limit, || (self.run)(bytes))
    }

    /// Puts the seeds, and the inputs of past findings, into the corpus.
    ///
    /// A seed that gets nowhere is an error, or a change to a format could leave the target
    /// fuzzing nothing but the first check.
    pub fn sow(&self) {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let corpus = root.join("corpus").join(self.name);
        fs::create_dir_all(&corpus).expect("the corpus is writable");
        for (index, seed) in (self.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{index}")), seed).expect("the corpus is writable");
            assert!(self.check(seed), "seed {index} of {} gets nowhere", self.name);
        }
        for file in fs::read_dir(root.join("findings").join(self.name)).into_iter().flatten() {
            let file = file.expect("the findings are readable");
            fs::copy(file.path(), corpus.join(file.file_name())).expect("the corpus is writable");
        }
    }
}
