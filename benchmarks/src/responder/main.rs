//! The least that a program can do to answer NVMe/TCP reads and writes from memory.
//!
//! It is a yardstick, not a target: it checks nothing but digests, and a host that strays makes it
//! panic. Like the server it reads in batches, polls before it sleeps, sends straight from the disk
//! and asks for huge pages. Unlike the server, it receives large writes straight into the disk.

mod admin;
mod queue;

use std::io;
use std::net::TcpListener;
use std::sync::Mutex;

use memmap2::{Advice, MmapMut};

const DISK_SIZE: usize = 1 << 30;
const BLOCK_SIZE: usize = 512;
/// Every write comes in its capsule, so this is also the largest transfer.
const CAPSULE_DATA: usize = 128 << 10;

fn main() -> io::Result<()> {
    let disk = MmapMut::map_anon(DISK_SIZE)?;
    _ = disk.advise(Advice::HugePage);
    let (disk, listener) = (&Mutex::new(disk), TcpListener::bind("127.0.0.1:0")?);
    println!("ready on tcp://{}", listener.local_addr()?);
    std::thread::scope(|scope| {
        loop {
            let (socket, _) = listener.accept()?;
            scope.spawn(move || queue::Queue::accept(socket)?.serve(disk));
        }
    })
}
