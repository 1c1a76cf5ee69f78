//! Entries and commands, pinned to literal values in both directions.

use nvme_proto::admin::*;
use nvme_proto::feature::FeatureId;
use nvme_proto::identify::{Cns, CommandSetId};
use nvme_proto::log::LogId;
use nvme_proto::nvm::*;
use nvme_proto::pcie::*;
use nvme_proto::protection::ProtectionType;
use nvme_proto::zoned::*;
use nvme_proto::*;
use zerocopy::{IntoBytes, transmute};

const NSID: Nsid = Nsid(0x0403_0201);

/// An entry whose dwords from 10 on are `dwords`, built without the crate's setters.
fn entry(opcode: u8, nsid: Nsid, dwords: &[u32]) -> SubmissionEntry {
    let mut bytes = [0; 64];
    bytes[..2].copy_from_slice(&[opcode, 0x40]);
    bytes[4..8].copy_from_slice(&nsid.0.to_le_bytes());
    for (slot, dword) in bytes[40..].chunks_mut(4).zip(dwords) {
        slot.copy_from_slice(&dword.to_le_bytes());
    }
    transmute!(bytes)
}

#[track_caller]
fn pin_nvm(command: NvmCommand, opcode: u8, dwords: &[u32], data_length: u64) {
    let wire = entry(opcode, NSID, dwords);
    assert_eq!(command.emit(), wire);
    assert_eq!(NvmCommand::parse(&wire), Ok(command));
    assert_eq!((command.nsid(), command.data_length(4096)), (NSID, data_length));
}

#[track_caller]
fn pin_admin(command: AdminCommand, wire: SubmissionEntry, data_length: Option<u64>) {
    assert_eq!(command.emit(), wire);
    assert_eq!(AdminCommand::parse(&wire), Ok(command));
    assert_eq!(command.data_length(), data_length);
}

#[test]
fn submission_entry() {
    let mut entry = SubmissionEntry::new(Opcode::COMPARE);
    entry.set_fuse(Fuse::First);
    entry.set_command_id(CommandId(0xbeef));
    entry.set_nsid(NSID);
    entry.set_cdw2(2);
    entry.set_cdw3(3);
    entry.set_sgl(Sgl::InCapsule { offset: 0x10, length: 0x200 }.emit());
    entry.set_cdw10(10);
    entry.set_cdw15(0x0f00_0000);
    #[rustfmt::skip]
    assert_eq!(entry.as_bytes(), [
        0x05, 0x41, 0xef, 0xbe, 1, 2, 3, 4, 2, 0, 0, 0, 3, 0, 0, 0,
        0, 0, 0, 0, 0, 0, 0, 0, 0x10, 0, 0, 0, 0, 0, 0, 0,
        0, 2, 0, 0, 0, 0, 0, 0x01, 10, 0, 0, 0, 0, 0, 0, 0,
        0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x0f,
    ]);
    assert_eq!((entry.fuse(), entry.psdt()), (Fuse::First, Psdt::Sgl));
    entry.set_fuse(Fuse::Second);
    entry.set_psdt(Psdt::SglMetadataSegment);
    assert_eq!(entry.as_bytes()[1], 0x82);
}

#[test]
fn a_fabrics_command_takes_its_direction_from_its_type() {
    assert_eq!(entry(0x02, Nsid(1), &[]).direction(), Direction::ControllerToHost);
    let mut entry = SubmissionEntry::new(Opcode::FABRICS);
    for (kind, direction) in
        [(1, Direction::HostToController), (4, Direction::None), (6, Direction::ControllerToHost)]
    {
        entry.set_fabrics_type(kind);
        assert_eq!((entry.as_bytes()[4], entry.direction()), (kind, direction));
    }
}

#[test]
fn completion_entry() {
    let status = Status::ANA_INACCESSIBLE.with_do_not_retry().with_more();
    let mut entry = CompletionEntry::new(CommandId(0x0e0d), status);
    entry.set_result(0x0807_0605_ffff_ffff);
    entry.set_dword0(0x0403_0201);
    entry.set_sq_head(0x0a09);
    entry.set_sq_id(QueueId(0x0c0b));
    assert_eq!(entry.as_bytes(), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 0x04, 0xc6]);
    assert_eq!(entry.status(), status);
    assert!(
        status.is_path_error() && status.do_not_retry() && status.more() && !status.is_success()
    );
    assert!(Status::SUCCESS.with_more().is_success());
    assert_eq!(Status(0x7ff).to_string(), "Unknown Status (status 0x7ff)");
}

#[test]
fn sgl_descriptors() {
    let keyed = |length, invalidate| Sgl::Keyed {
        address: 0x0807_0605_0403_0201,
        length,
        key: 0x0f0e_0d0c,
        invalidate,
    };
    let cases: [(Sgl, [u8; 16]); 3] = [
        (
            Sgl::Transport { length: 0x0403_0201 },
            [0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 0, 0, 0, 0x5a],
        ),
        (keyed(0x0b_0a09, false), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0x40]),
        (keyed(0x0b_0a09, true), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0x4f]),
    ];
    for (sgl, bytes) in cases {
        assert_eq!(sgl.emit().as_bytes(), bytes);
        assert_eq!(Sgl::parse(&transmute!(bytes)), Ok(sgl));
    }
    assert_eq!(keyed(1 << 28, false).emit(), keyed(Sgl::MAX_KEYED_LENGTH, false).emit());
    assert_eq!(Sgl::parse(&SglDescriptor::default()), Ok(Sgl::Transport { length: 0 }));
    for identifier in [0x00, 0x10, 0x20, 0x31, 0x41, 0x50] {
        let bytes: [u8; 16] = [0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, identifier];
        assert_eq!(Sgl::parse(&transmute!(bytes)), Err(Status(0x4011)));
    }
}

#[test]
fn block_commands() {
    let io = BlockCommand::new(NSID, Lba(0x2_0000_0001), BlockCount::new(8).unwrap());
    pin_nvm(NvmCommand::Read(io), 0x02, &[1, 2, 7], 32768);
    let mut forced = io;
    forced.fua = true;
    pin_nvm(NvmCommand::Write(forced), 0x01, &[1, 2, 0x4000_0007], 32768);
    let mut largest = io;
    largest.blocks = BlockCount::MAX;
    largest.limited_retry = true;
    pin_nvm(NvmCommand::Compare(largest), 0x05, &[1, 2, 0x8000_ffff], 256 << 20);
    let protection = ProtectionInfo::ACTION | ProtectionInfo::CHECK_REFERENCE_TAG;
    let mut protected = io;
    protected.protection = protection;
    pin_nvm(NvmCommand::Verify(protected), 0x0c, &[1, 2, 0x2400_0007], 0);
    let mut zeroes = WriteZeroes::new(io);
    zeroes.deallocate = true;
    pin_nvm(NvmCommand::WriteZeroes(zeroes), 0x08, &[1, 2, 0x0200_0007], 0);
    pin_nvm(NvmCommand::Flush(Flush::new(NSID)), 0x00, &[], 0);
}

#[test]
fn counts_that_the_wire_cannot_hold_are_refused() {
    assert_eq!([0, 65537].map(BlockCount::new), [None; 2]);
    assert_eq!([0, 257].map(RangeCount::new), [None; 2]);
    assert_eq!([1, 256].map(RangeCount::new), [Some(RangeCount::ONE), Some(RangeCount::MAX)]);
}

#[test]
fn range_commands() {
    let attributes = DatasetAttributes::DEALLOCATE;
    let discard = DatasetManagement::new(NSID, RangeCount::MAX, attributes);
    pin_nvm(NvmCommand::DatasetManagement(discard), 0x09, &[0xff, 4], 4096);
    let mut copy = CopyCommand::new(NSID, Lba(0x6_0000_0005), RangeCount::new(3).unwrap());
    copy.fua = true;
    copy.read_protection = ProtectionInfo::ACTION;
    copy.write_protection = ProtectionInfo::CHECK_REFERENCE_TAG;
    pin_nvm(NvmCommand::Copy(copy), 0x19, &[5, 6, 0x4400_8002], 96);
}

#[test]
fn reservation_commands() {
    let mut register = ReservationRegister::new(NSID, RegisterAction::Replace);
    register.ignore_existing_key = true;
    register.persist = PersistChange::Enable;
    pin_nvm(NvmCommand::ReservationRegister(register), 0x0d, &[0xc000_000a], 16);
    for (code, &reservation_type) in (1..).zip(ReservationType::ALL) {
        let action = AcquireAction::PreemptAndAbort;
        let acquire = ReservationAcquire::new(NSID, action, reservation_type);
        pin_nvm(NvmCommand::ReservationAcquire(acquire), 0x11, &[code << 8 | 2], 16);
        let release = ReservationRelease::new(NSID, ReleaseAction::Release(reservation_type));
        pin_nvm(NvmCommand::ReservationRelease(release), 0x15, &[code << 8], 8);
    }
    let clear = ReservationRelease::new(NSID, ReleaseAction::Clear);
    pin_nvm(NvmCommand::ReservationRelease(clear), 0x15, &[1], 8);
    let mut report = ReservationReport::new(NSID, 16 << 30);
    report.extended = true;
    pin_nvm(NvmCommand::ReservationReport(report), 0x0e, &[u32::MAX, 1], 16 << 30);
}

#[test]
fn admin_commands() {
    let mut identify = Identify::new(Cns::COMMAND_SET_NAMESPACE, NSID);
    identify.controller_id = ControllerId(0x1234);
    identify.specific_id = 0x5678;
    identify.csi = CommandSetId::ZONED;
    identify.uuid_index = 3;
    let wire = entry(0x06, NSID, &[0x1234_0005, 0x0200_5678, 0, 0, 3]);
    pin_admin(AdminCommand::Identify(identify), wire, Some(4096));

    let mut log = GetLogPage::new(LogId::DISCOVERY, NSID, 0x8_0400);
    log.offset = 0x9_0000_0001;
    log.offset_is_index = true;
    log.retain_event = true;
    log.specific_parameter = 0x41;
    log.specific_id = 0xabcd;
    log.csi = CommandSetId::ZONED;
    log.uuid_index = 5;
    let wire = entry(0x02, NSID, &[0x00ff_c170, 0xabcd_0002, 1, 9, 0x0280_0005]);
    pin_admin(AdminCommand::GetLogPage(log), wire, Some(0x8_0400));

    let abort = Abort::new(QueueId(2), CommandId(0x77));
    pin_admin(AdminCommand::Abort(abort), entry(0x08, Nsid::NONE, &[0x0077_0002]), Some(0));
    pin_admin(AdminCommand::AsyncEventRequest, entry(0x0c, Nsid::NONE, &[]), Some(0));
    pin_admin(AdminCommand::KeepAlive, entry(0x18, Nsid::NONE, &[]), Some(0));
}

#[test]
fn feature_commands() {
    let mut get = GetFeatures::new(FeatureId::HOST_IDENTIFIER);
    get.value = 1;
    pin_admin(AdminCommand::GetFeatures(get), entry(0x0a, Nsid::NONE, &[0x81, 1]), Some(16));
    get.select = Select::Capabilities;
    pin_admin(AdminCommand::GetFeatures(get), entry(0x0a, Nsid::NONE, &[0x381, 1]), Some(0));
    for (id, length) in [(0x07, Some(0)), (0x16, Some(512)), (0x81, Some(8)), (0xc0, None)] {
        let mut set = SetFeatures::new(FeatureId(id), 2);
        set.save = true;
        let wire = entry(0x09, Nsid::NONE, &[0x8000_0000 | u32::from(id), 2]);
        pin_admin(AdminCommand::SetFeatures(set), wire, length);
    }
}

#[test]
fn a_log_length_is_rounded_up_to_dwords() {
    for (asked, sent) in [(0, 4), (5, 8), (u64::MAX, 16 << 30)] {
        let command = |length| AdminCommand::GetLogPage(GetLogPage::new(LogId::ANA, NSID, length));
        assert_eq!(AdminCommand::parse(&command(asked).emit()), Ok(command(sent)));
        assert_eq!(command(asked).data_length(), Some(sent));
    }
}

#[test]
fn errors_point_at_the_guilty_field() {
    let blame = |error: CommandError| (error.status.0, error.offset);
    let nvm = |opcode, dwords: &[u32]| {
        blame(NvmCommand::parse(&entry(opcode, NSID, dwords)).unwrap_err())
    };
    assert_eq!(nvm(0x7f, &[]), (0x4001, 0));
    assert_eq!(nvm(0x19, &[0, 0, 0x100]), (0x4002, 49), "copy format");
    assert_eq!(nvm(0x0d, &[3]), (0x4002, 40), "register action");
    assert_eq!(nvm(0x0d, &[1 << 30]), (0x4002, 43), "persistence");
    assert_eq!(nvm(0x11, &[0x103]), (0x4002, 40), "acquire action");
    assert_eq!(nvm(0x15, &[0x102]), (0x4002, 40), "release action");
    for opcode in [0x11, 0x15] {
        assert_eq!(nvm(opcode, &[0x108]), (0x4002, 40), "ignore existing key");
        assert_eq!(nvm(opcode, &[0x000]), (0x4002, 41), "no type");
        assert_eq!(nvm(opcode, &[0x700]), (0x4002, 41), "reserved type");
    }
    let admin = |opcode, dwords: &[u32]| {
        blame(AdminCommand::parse(&entry(opcode, NSID, dwords)).unwrap_err())
    };
    assert_eq!(admin(0x01, &[]), (0x4001, 0));
    assert_eq!(admin(0x02, &[2, 0, 2]), (0x4002, 48), "log offset");
    assert_eq!(admin(0x0a, &[0x401]), (0x4002, 41), "select");
}

macro_rules! pin {
    ($type:ty: $command:expr, $wire:expr) => {
        assert_eq!($command.emit(), $wire);
        assert_eq!(<$type>::parse(&$wire), Ok($command));
        assert_eq!(<$type>::parse(&entry(0xff, NSID, &[])), Err(CommandError::INVALID_OPCODE));
    };
}

#[test]
fn tags_and_directives() {
    let mut io = BlockCommand::new(NSID, Lba(1), BlockCount::ONE);
    (io.directive_type, io.directive_specific, io.access_hints) = (2, 0xabcd, 0x47);
    (io.reference_tag, io.application_tag, io.application_tag_mask) = (9, 0x1234, 0xff00);
    pin_nvm(NvmCommand::Write(io), 0x01, &[1, 0, 0x20_0000, 0xabcd_0047, 9, 0xff00_1234], 4096);
}

#[test]
fn a_changed_field_replaces_the_one_that_was_parsed() {
    let Ok(NvmCommand::WriteZeroes(mut zeroes)) =
        NvmCommand::parse(&entry(0x08, NSID, &[7, 7, 0x4300_0007]))
    else {
        panic!("it is a Write Zeroes");
    };
    (zeroes.io.lba, zeroes.io.fua) = (Lba(8), false);
    assert_eq!(NvmCommand::Write(zeroes.io).emit(), entry(0x01, NSID, &[8, 0, 0x0100_0007]));
}

#[test]
fn zoned_commands() {
    let mut send = ZoneManagementSend::new(NSID, Lba(0x2_0000_0001), SendAction::Reset);
    send.select_all = true;
    pin!(ZoneManagementSend: send, entry(0x79, NSID, &[1, 2, 0, 0x104]));
    let mut receive = ZoneManagementReceive::new(NSID, Lba(5), 4096);
    (receive.filter, receive.partial) = (ZoneFilter::Full, true);
    pin!(ZoneManagementReceive: receive, entry(0x7a, NSID, &[5, 0, 1023, 0x1_0500]));
    let mut append = ZoneAppend::new(BlockCommand::new(NSID, Lba(64), BlockCount::MAX));
    append.remap_reference_tag = true;
    pin!(ZoneAppend: append, entry(0x7d, NSID, &[64, 0, 0x0200_ffff]));
}

#[test]
fn management_commands() {
    let mut create = NamespaceManagement::new(ManagementAction::Create, Nsid::NONE);
    create.csi = CommandSetId::ZONED;
    pin!(NamespaceManagement: create, entry(0x0d, Nsid::NONE, &[0, 0x0200_0000]));
    let detach = NamespaceAttachment::new(AttachmentAction::Detach, NSID);
    pin!(NamespaceAttachment: detach, entry(0x15, NSID, &[1]));
    let mut format = FormatNvm::new(NSID, 0x23);
    (format.protection, format.secure_erase) = (ProtectionType::TYPE_1, SecureErase::UserData);
    assert_eq!(format.format_index(), 0x23);
    pin!(FormatNvm: format, entry(0x80, NSID, &[0x2223]));
    let mut sanitize = Sanitize::new(SanitizeAction::Overwrite);
    (sanitize.overwrite_passes, sanitize.no_deallocate, sanitize.overwrite_pattern) = (2, true, 7);
    pin!(Sanitize: sanitize, entry(0x84, Nsid::NONE, &[0x223, 7]));
    let mut status = GetLbaStatus::new(NSID, LbaStatusAction::Allocated, Lba(3), 24);
    status.range_length = 9;
    pin!(GetLbaStatus: status, entry(0x86, NSID, &[3, 0, 5, 0x0200_0009]));
    let spoil = WriteUncorrectable::new(NSID, Lba(3), BlockCount::MAX);
    pin!(WriteUncorrectable: spoil, entry(0x04, NSID, &[3, 0, 0xffff]));
    let mut copy = CopyCommand::new(NSID, Lba(5), RangeCount::ONE);
    (copy.format, copy.application_tag_mask) = (CopyFormat::CROSS_NAMESPACE, 0xffff);
    pin!(CopyCommand: copy, entry(0x19, NSID, &[5, 0, 0x200, 0, 0, 0xffff_0000]));
}

#[test]
fn pcie_entries() {
    let wire = |opcode, dwords: &[u32]| {
        let mut entry = entry(opcode, Nsid::NONE, dwords);
        entry.as_mut_bytes()[1] = 0;
        entry
    };
    let (id, size) = (QueueId(3), QueueSize::new(256).unwrap());
    let mut completions = CreateCompletionQueue::new(id, size);
    (completions.interrupts, completions.vector) = (true, 5);
    pin!(CreateCompletionQueue: completions, wire(0x05, &[0xff_0003, 0x5_0003]));
    let submissions = CreateSubmissionQueue::new(id, size, QueueId(2));
    pin!(CreateSubmissionQueue: submissions, wire(0x01, &[0xff_0003, 0x2_0001]));
    pin!(DeleteSubmissionQueue: DeleteSubmissionQueue::new(id), wire(0x00, &[3]));
    pin!(DeleteCompletionQueue: DeleteCompletionQueue::new(id), wire(0x04, &[3]));

    let mut read = SubmissionEntry::new(Opcode::READ);
    read.set_metadata(1);
    read.set_prps([2, 3]);
    let bytes = read.as_bytes();
    assert_eq!(([bytes[1], bytes[16], bytes[24], bytes[32]], read.prps()), ([0, 1, 2, 3], [2, 3]));

    let mut completion = CompletionEntry::default();
    completion.set_phase(true);
    completion.set_status(Status::INVALID_FIELD);
    assert_eq!((completion.as_bytes()[14], completion.phase()), (5, true));

    let capabilities = register::Capabilities(1 << 32);
    assert_eq!(capabilities.submission_doorbell(id), 0x1030);
    assert_eq!(capabilities.completion_doorbell(id), 0x1038);
}
