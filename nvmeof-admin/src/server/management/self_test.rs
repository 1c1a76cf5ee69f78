//! Device Self-test. It checks that the pool answers and that the namespaces are up, and reads no
//! data. It has ended when its command completes.

use std::collections::HashMap;
use std::io;

use nvmeof_target::extension::{LogId, Status, SubmissionEntry};
use tokio::sync::watch;

use super::extension::{Managed, refusal};
use crate::{Nqn, Nsid};

pub(super) const LOG: LogId = LogId(0x06);

/// The codes in the command.
const SHORT: u8 = 0x1;
const EXTENDED: u8 = 0x2;
const ABORT: u8 = 0xf;
/// The results in the log.
const PASSED: u8 = 0x0;
const FAILED_IN_UNKNOWN_SEGMENT: u8 = 0x6;
const UNUSED: u8 = 0xf;

const HEADER_SIZE: usize = 4;
const RESULT_SIZE: usize = 28;
const RESULTS: usize = 20;

/// The first byte of each result since the start, the newest first.
#[derive(Default)]
pub(super) struct SelfTests(watch::Sender<HashMap<Nqn, Vec<u8>>>);

impl SelfTests {
    pub(super) fn log(&self, nqn: &Nqn) -> Vec<u8> {
        let (all, mut log) = (self.0.borrow(), vec![0; HEADER_SIZE + RESULTS * RESULT_SIZE]);
        let mut results = all.get(nqn).into_iter().flatten().copied();
        for entry in log[HEADER_SIZE..].chunks_mut(RESULT_SIZE) {
            entry[0] = results.next().unwrap_or(UNUSED);
        }
        log
    }
}

impl Managed {
    pub(super) async fn self_test(&self, entry: &SubmissionEntry) -> io::Result<u64> {
        let code = match entry.cdw10() as u8 & 0xf {
            code @ (SHORT | EXTENDED) => code,
            ABORT => return Ok(0),
            _ => return Err(refusal(Status::INVALID_FIELD)),
        };
        let pool = self.manager.pools.take_turn(&self.settings.pool).await;
        let mut passed = match pool {
            Ok(pool) => pool.run(nvmeof_volumes::Pool::capacity).await.is_ok(),
            Err(_) => false,
        };
        let served = self.manager.status(&self.nqn).into_iter().flat_map(|it| it.namespaces);
        let mut tested = served.filter(|it| [it.nsid, Nsid::BROADCAST].contains(&entry.nsid()));
        passed &= tested.all(|it| it.down.is_none());
        self.manager.self_tests.0.send_modify(|all| {
            let results = all.entry(self.nqn.clone()).or_default();
            results.insert(0, code << 4 | if passed { PASSED } else { FAILED_IN_UNKNOWN_SEGMENT });
            results.truncate(RESULTS);
        });
        Ok(0)
    }
}
