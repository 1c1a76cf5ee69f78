//! Decodes captured bytes with the codec crates, which need no socket and no runtime.
//!
//! `commands.bin` is all that `nvmeof discover --header-digest --data-digest` sent to
//! `reference-server` on one connection, and `discovery-log.bin` is that server's log page.

use std::error::Error;

use nvme_proto::admin::AdminCommand;
use nvme_proto::{Opcode, SubmissionEntry};
use nvmeof_discovery::Log;
use nvmeof_fabrics::FabricsCommand;
use nvmeof_fabrics::tcp::{Codec, Header, Side};

fn main() -> Result<(), Box<dyn Error>> {
    print_pdus(include_bytes!("commands.bin"))?;

    let log = Log::parse(include_bytes!("discovery-log.bin"))?;
    println!("\ndiscovery log, generation {}", log.generation);
    for entry in &log.entries {
        let (transport, address, port) =
            (entry.transport_type(), &entry.address, &entry.service_id);
        println!("  {transport} {address} port {port}: {} ({})", entry.nqn, entry.subsystem_type);
    }
    Ok(())
}

/// Prints what a host sent on an admin queue, and checks its digests.
fn print_pdus(mut stream: &[u8]) -> Result<(), Box<dyn Error>> {
    let mut codec = Codec::new(Side::Controller, crc32c::crc32c);
    while !stream.is_empty() {
        let frame = codec.decode(stream)?.ok_or("the capture ends in a header")?;
        let pdu = stream.split_off(..frame.pdu_len()).ok_or("the capture ends in data")?;
        let (data, digest) = pdu[frame.data_offset..].split_at(frame.data_len);
        if frame.has_data_digest && codec.data_digest(data).is_none_or(|right| right != digest) {
            return Err("a data digest is wrong".into());
        }
        match frame.header {
            Header::IcRequest(request) => {
                println!("{request:?}");
                // The target's answer is not in this stream. It granted what was asked.
                codec.establish(&request, &request.respond(1 << 20))?;
            }
            Header::Command(entry) => print_command(&entry)?,
            other => println!("{other:?}"),
        }
    }
    Ok(())
}

fn print_command(entry: &SubmissionEntry) -> Result<(), Box<dyn Error>> {
    match entry.opcode() {
        Opcode::FABRICS => println!("{:?}", FabricsCommand::parse(entry)?),
        _ => println!("{:?}", AdminCommand::parse(entry)?),
    }
    Ok(())
}
