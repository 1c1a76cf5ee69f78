//! Reading a discovery log that is large, changing or absurd.

use std::sync::Arc;

use nvme_proto::admin::AdminCommand;
use nvmeof_discovery::{AddressSubtype, Entry, Header, Log};
use nvmeof_host::{Error, discover};

use crate::mock::{Answer, Mock, options, run, subsystem};

/// Larger than one transfer, and different in every generation.
fn log(generation: u64) -> Log {
    let entry = |port| Entry::ip(AddressSubtype::TCP, ([192, 0, 2, 1], port).into(), subsystem());
    Log { generation, entries: (0..300).map(|index| entry(index + generation as u16)).collect() }
}

/// Discovers from a target whose page is `page(n)` at the nth read.
async fn discover_from(page: impl Fn(u64) -> Vec<u8> + 'static) -> Result<Log, Error> {
    let (mock, mut reads) = (Mock::new().await, 0);
    mock.script(move |seen| {
        let AdminCommand::GetLogPage(request) = seen.admin()? else { return None };
        reads += 1;
        Some(Answer::Data(page(reads).split_off(request.offset as usize)))
    });
    discover(Arc::new(mock.fabric.clone()), mock.address, &options()).await
}

#[test]
fn a_torn_log_is_read_again() {
    for change in 1..=5 {
        run(async {
            let found = discover_from(move |read| log((read >= change).into()).emit()).await;
            assert!(found.unwrap() == log(1));
        });
    }
}

#[test]
fn a_log_that_never_settles_is_an_error() {
    run(async {
        let error = discover_from(|read| log(read).emit()).await.unwrap_err();
        assert!(error.to_string().contains("changed during each of 10 reads"), "{error}");
    });
}

#[test]
fn an_absurd_size_is_refused() {
    run(async {
        let header = Header { generation: 1, entry_count: u64::MAX, ..Header::default() };
        let error = discover_from(move |_| header.emit().to_vec()).await.unwrap_err();
        assert!(error.to_string().contains("the limit is 32768"), "{error}");
    });
}
