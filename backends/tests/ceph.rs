//! Images on a real Ceph cluster. `interop/ceph/run` starts one and runs this.
#![allow(clippy::unwrap_used)]

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nvmeof_backends::{Backend, BlockIo, Buffer, Rbd, RbdOptions};

const OBJECT: u64 = 4 << 20;

fn tool(line: &str) -> String {
    let mut words = line.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Has the OSDs count as full, and so all pools, until it is dropped. A quota would need a manager.
struct Full;

impl Full {
    fn new() -> Self {
        let full = Self;
        Self::set_ratios([0.00001; 3], true);
        full
    }

    fn set_ratios(ratios: [f32; 3], is_full: bool) {
        for (name, ratio) in ["nearfull", "backfillfull", "full"].into_iter().zip(ratios) {
            tool(&format!("ceph osd set-{name}-ratio {ratio}"));
        }
        let deadline = Instant::now() + Duration::from_secs(120);
        let has_flag = |pool: &&str| pool.split([' ', ',']).any(|word| word == "full");
        while tool("ceph osd pool ls detail").lines().filter(has_flag).count()
            != 2 * usize::from(is_full)
        {
            assert!(Instant::now() < deadline, "the pools did not follow their OSDs");
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

impl Drop for Full {
    fn drop(&mut self) {
        Self::set_ratios([0.85, 0.9, 0.95], false);
    }
}

/// Reads the first block, and writes one at `offset`, as the owner.
async fn read_and_write(image: &Rbd, offset: u64) -> (u8, Result<(), ErrorKind>) {
    let work = async {
        let _tenure = image.sharing().unwrap().enter().await.unwrap();
        let disk = image.open().await.unwrap();
        let written = disk.write(offset, Buffer::copy_of(&[7; 4096])).await;
        (disk.read(0, Buffer::zeroed(4096)).await.unwrap()[0], written.map_err(|it| it.kind()))
    };
    tokio::time::timeout(Duration::from_secs(60), work).await.unwrap()
}

/// Writes to one new object after another until a write ends as `expected`, and returns its offset.
/// The OSDs hear of a change some time after the monitor shows it, and even a full one lets an
/// object be overwritten.
async fn write_until(image: &Rbd, first: u64, expected: Result<(), ErrorKind>) -> u64 {
    for offset in (first..).step_by(OBJECT as usize).take(120) {
        let (read, written) = read_and_write(image, offset).await;
        assert_eq!(read, 7);
        if written == expected {
            return offset;
        }
        assert!(matches!(written, Ok(()) | Err(ErrorKind::StorageFull)), "{written:?}");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    panic!("no write ended as {expected:?}");
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_full_pool_refuses_writes_and_serves_reads_on_every_gateway() {
    let file = std::env::var_os("CEPH_CONF").expect("run this with interop/ceph/run");
    // This fills the cluster, so it must never find one that somebody needs.
    assert!(
        Path::new(&file).with_file_name("setup.log").exists(),
        "CEPH_CONF is not that of a lab"
    );
    tool("rbd create rbd/full --size 1024 --data-pool data");
    let open =
        |gateway| Rbd::open(&"rbd/full".parse().unwrap(), &RbdOptions::new(gateway)).unwrap();
    let first = open("first");
    assert_eq!(read_and_write(&first, 0).await, (7, Ok(())));

    let full = Full::new();
    let refused = write_until(&first, OBJECT, Err(ErrorKind::StorageFull)).await;
    let second = open("second");
    for gateway in [&second, &first] {
        assert_eq!(read_and_write(gateway, refused).await, (7, Err(ErrorKind::StorageFull)));
        assert_eq!(gateway.failure(), None);
    }
    drop(full);
    write_until(&second, refused, Ok(())).await;
}
