//! Field offsets. The expected values are those of libnvme 1.3's structures.

use core::mem::offset_of;

use nvme_proto::admin::*;
use nvme_proto::feature::*;
use nvme_proto::identify::*;
use nvme_proto::log::*;
use nvme_proto::nvm::*;
use nvme_proto::zoned::*;

macro_rules! offsets {
    ($test:ident, $type:ty: $($field:ident = $offset:literal,)*) => {
        #[test]
        fn $test() {
            $(assert_eq!(offset_of!($type, $field), $offset, stringify!($field));)*
        }
    };
}

offsets! {
    identify_controller, IdentifyController:
    vid = 0, ssvid = 2, sn = 4, mn = 24, fr = 64, rab = 72, ieee = 73, cmic = 76, mdts = 77,
    cntlid = 78, ver = 80, rtd3r = 84, rtd3e = 88, oaes = 92, ctratt = 96, rrls = 100,
    cntrltype = 111, fguid = 112, crdt = 128, nvmsr = 253, vwci = 254, mec = 255, oacs = 256,
    acl = 258, aerl = 259, frmw = 260, lpa = 261, elpe = 262, npss = 263, avscc = 264,
    apsta = 265, wctemp = 266, cctemp = 268, mtfa = 270, hmpre = 272, hmmin = 276,
    tnvmcap = 280, unvmcap = 296, rpmbs = 312, edstt = 316, dsto = 318, fwug = 319, kas = 320,
    hctma = 322, mntmt = 324, mxtmt = 326, sanicap = 328, hmminds = 332, hmmaxd = 336,
    nsetidmax = 338, endgidmax = 340, anatt = 342, anacap = 343, anagrpmax = 344,
    nanagrpid = 348, pels = 352, domainid = 356, megcap = 368, cqt = 386,
    ciu = 135, cirn = 136, ccrl = 1807, sqes = 512, cqes = 513,
    maxcmd = 514, nn = 516, oncs = 520, fuses = 522, fna = 524, vwc = 525, awun = 526,
    awupf = 528, icsvscc = 530, nwpc = 531, acwu = 532, ocfs = 534, sgls = 536, mnan = 540,
    maxdna = 544, maxcna = 560, subnqn = 768, ioccsz = 1792, iorcsz = 1796, icdoff = 1800,
    fcatt = 1802, msdbd = 1803, ofcs = 1804, dctype = 1806, psd = 2048, vs = 3072,
}

offsets! {
    power_state, PowerState:
    mp = 0, flags = 3, enlat = 4, exlat = 8, rrt = 12, rrl = 13, rwt = 14, rwl = 15, idlp = 16,
    ips = 18, actp = 20, apws = 22,
}

offsets! {
    nvm_controller, NvmController:
    vsl = 0, wzsl = 1, wusl = 2, dmrl = 3, dmrsl = 4, dmsl = 8,
}

offsets! {
    identify_namespace, IdentifyNamespace:
    nsze = 0, ncap = 8, nuse = 16, nsfeat = 24, nlbaf = 25, flbas = 26, mc = 27, dpc = 28,
    dps = 29, nmic = 30, rescap = 31, fpi = 32, dlfeat = 33, nawun = 34, nawupf = 36,
    nacwu = 38, nabsn = 40, nabo = 42, nabspf = 44, noiob = 46, nvmcap = 48, npwg = 64,
    npwa = 66, npdg = 68, npda = 70, nows = 72, mssrl = 74, mcl = 76, msrc = 80, anagrpid = 92,
    nsattr = 99, nvmsetid = 100, endgid = 102, nguid = 104, eui64 = 120, lbaf = 128,
}

offsets! {
    lba_format, LbaFormat:
    ms = 0, lbads = 2, rp = 3,
}

offsets! {
    nvm_namespace, NvmNamespace:
    lbstm = 0, pic = 8, elbaf = 12,
}

offsets! {
    independent_namespace, IndependentNamespace:
    nsfeat = 0, nmic = 1, rescap = 2, fpi = 3, anagrpid = 4, nsattr = 8, nvmsetid = 10,
    endgid = 12, nstat = 14,
}

offsets! {
    error_entry, ErrorEntry:
    error_count = 0, sqid = 8, cmdid = 10, parameter_error_location = 14, lba = 16,
    nsid = 24, vs = 28, trtype = 29, command_specific = 32, transport_specific = 40,
}

offsets! {
    smart_log, SmartLog:
    critical_warning = 0, temperature = 1, available_spare = 3,
    available_spare_threshold = 4, percentage_used = 5, endurance_group_warning = 6,
    data_units_read = 32, data_units_written = 48, host_read_commands = 64,
    host_write_commands = 80, controller_busy_time = 96, power_cycles = 112,
    power_on_hours = 128, unsafe_shutdowns = 144, media_errors = 160,
    error_log_entries = 176, warning_temperature_time = 192,
    critical_temperature_time = 196, temperature_sensors = 200,
    thermal_transition_counts = 216, thermal_total_times = 224,
}

offsets! {
    cross_controller_reset_entry, CrossControllerResetEntry:
    icid = 0, ciu = 2, acid = 4, ccrs = 6, ccrf = 7,
}

offsets! {
    firmware_slot_log, FirmwareSlotLog:
    afi = 0, frs = 8,
}

offsets! {
    ana_header, AnaHeader:
    chgcnt = 0, ngrps = 8,
}

offsets! {
    ana_group_descriptor, AnaGroupDescriptor:
    grpid = 0, nnsids = 4, chgcnt = 8, state = 16,
}

offsets! {
    reservation_notification, ReservationNotification:
    log_page_count = 0, notification_type = 8, available_log_pages = 9, nsid = 12,
}

offsets! {
    command_effects_log, CommandEffectsLog:
    acs = 0, iocs = 1024,
}

offsets! {
    report_header, ReportHeader:
    generation = 0, rtype = 4, regctl = 5, ptpls = 9,
}

offsets! {
    registrant, Registrant:
    cntlid = 0, rcsts = 2, hostid = 8, rkey = 16,
}

offsets! {
    extended_registrant, ExtendedRegistrant:
    cntlid = 0, rcsts = 2, rkey = 8, hostid = 16,
}

offsets! {
    copy_range, CopyRange:
    slba = 8, nlb = 16, eilbrt = 24,
}

offsets! {
    dataset_range, DatasetRange:
    cattr = 0, nlb = 4, slba = 8,
}

offsets! { zoned_namespace, ZonedNamespace: ozcs = 2, mar = 4, mor = 8, frl = 16, lbafe = 2816, vs = 3840, }
offsets! { zone_descriptor, ZoneDescriptor: zt = 0, za = 2, zcap = 8, zslba = 16, wp = 24, }
offsets! { sanitize_log, SanitizeLog: sstat = 2, scdw10 = 4, eto = 8, etcend = 28, }
offsets! { lba_status, LbaStatusDescriptor: nlb = 8, status = 13, }
offsets! { cross_namespace_copy, CopyRange: snsid = 0, slba = 8, sopt = 22, eilbrt = 24, }
offsets! { copy_formats_enabled, HostBehavior: cdfe = 4, }
offsets! {
    new_namespace, NewNamespace:
    ncap = 8, flbas = 26, dps = 29, nmic = 30, anagrpid = 92, nvmsetid = 100, lbstm = 384,
}
