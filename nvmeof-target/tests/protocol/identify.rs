//! Identify, at the offsets that the standard gives.

use nvmeof_target::{Nsid, Uuid};

use crate::harness::*;

fn check(data: &[u8], fields: &[(&str, usize, usize, u64)]) {
    for &(name, offset, size, expected) in fields {
        assert_eq!(number(data, offset, size), expected, "{name}");
    }
}

#[test]
fn an_io_controller_has_what_hosts_check() {
    in_real_time(async {
        let mut plan = Plan::tcp();
        (plan.subsystem().serial, plan.subsystem().model) = (Some("S1".into()), Some("M 2".into()));
        let rig = plan.start().await;
        let data = rig.admin().await.ok(identify(1, 0)).await.data;
        assert_eq!(&data[4..28], b"S1                  M 2 ");
        assert_eq!(text(&data[64..72]), env!("CARGO_PKG_VERSION"));
        assert_eq!(&data[768..794], b"nqn.2026-12.example:disks\0");
        let fields = [
            ("CMIC", 76, 1, 0b1011),
            ("MDTS", 77, 1, 8),
            ("CNTLID", 78, 2, 1),
            ("VER", 80, 4, 0x2_0000),
            ("OAES", 92, 4, 0x10_0900),
            ("CTRATT", 96, 4, 0x01),
            ("CNTRLTYPE", 111, 1, 1),
            ("OACS", 256, 2, 0x200),
            ("ACL", 258, 1, 3),
            ("AERL", 259, 1, 3),
            ("FRMW", 260, 1, 3),
            ("LPA", 261, 1, 0x27),
            ("ELPE", 262, 1, 63),
            ("KAS", 320, 2, 10),
            ("ANACAP", 343, 1, 0x1f),
            ("ANAGRPMAX", 344, 4, 129),
            ("NANAGRPID", 348, 4, 129),
            ("CQT", 386, 2, 5100),
            ("SQES and CQES", 512, 2, 0x4466),
            ("MAXCMD", 514, 2, 256),
            ("NN", 516, 4, 2048),
            ("ONCS", 520, 2, 0x7ff),
            ("FUSES", 522, 2, 1),
            ("VWC", 525, 1, 7),
            ("AWUPF", 528, 2, 0),
            ("NWPC", 531, 1, 1),
            ("OCFS", 534, 2, 0b101),
            ("SGLS", 536, 4, 0x30_0001),
            ("MNAN", 540, 4, 2048),
            ("IOCCSZ", 1792, 4, 1028),
            ("IORCSZ", 1796, 4, 1),
            ("ICDOFF", 1800, 2, 0),
            ("MSDBD", 1803, 1, 1),
            ("OFCS", 1804, 2, 1),
            ("CCRL", 1807, 1, 16),
        ];
        check(&data, &fields);
    });
}

#[test]
fn a_discovery_controller_has_what_hosts_check_and_no_namespaces() {
    in_real_time(async {
        let rig = Plan::tcp().start().await;
        let mut admin =
            rig.port(0).enabled(Connect { subsystem: DISCOVERY, ..Connect::admin() }).await;
        let data = admin.ok(identify(1, 0)).await.data;
        assert_eq!(text(&data[768..1024]), DISCOVERY);
        let fields = [
            ("OAES", 92, 4, 1 << 31),
            ("CNTRLTYPE", 111, 1, 2),
            ("LPA", 261, 1, 4),
            ("MAXCMD", 514, 2, 256),
            ("NN", 516, 4, 0),
            ("SGLS", 536, 4, 0x30_0001),
            ("ICDOFF", 1800, 2, 0),
        ];
        check(&data, &fields);
        for cns in (0..=255).filter(|&cns| cns != 1) {
            assert_eq!(admin.status(identify(cns, 1)).await, 0x4002, "CNS {cns:#x}");
        }
    });
}

#[test]
fn a_namespace_is_described_alike_in_every_structure() {
    simulate(async {
        let mut plan = Plan::memory();
        let second = &mut plan.subsystem().namespaces[1];
        (second.uuid, second.block_size) = (Some(Uuid::from_bytes([0x5a; 16])), Some(4096));
        let rig = plan.start().await;
        let mut admin = rig.admin().await;

        let data = admin.ok(identify(0, 2)).await.data;
        let fields = [
            ("NSZE", 0, 8, 4096),
            ("NCAP", 8, 8, 4096),
            ("NLBAF and FLBAS", 25, 2, 0),
            ("NMIC", 30, 1, 1),
            ("DLFEAT", 33, 1, 0b1001),
            ("MSSRL", 74, 2, 0xffff),
            ("MCL", 76, 4, 0x4_0000),
            ("MSRC", 80, 1, 255),
            ("ANAGRPID", 92, 4, 1),
            ("LBAF0", 128, 4, 12 << 16),
        ];
        check(&data, &fields);
        assert_eq!(data[104..120], [0x5a; 16]);

        let independent = admin.ok(identify(8, 2)).await.data;
        check(&independent, &[("NMIC", 1, 1, 1), ("ANAGRPID", 4, 4, 1), ("NSTAT", 14, 1, 1)]);
        let mut descriptors =
            [&[2, 16, 0, 0][..], &[0x5a; 16], &[3, 16, 0, 0], &[0x5a; 16], &[4, 1, 0, 0]].concat();
        descriptors.resize(4096, 0);
        assert_eq!(admin.ok(identify(3, 2)).await.data, descriptors);
        assert_eq!(admin.ok(identify(5, 2)).await.data, [0; 4096]);

        // ESXi shows no disk whose NGUID is zero.
        let nguid = admin.ok(identify(0, 1)).await.data[104..120].to_vec();
        assert_ne!(nguid, [0; 16]);
        assert_eq!(admin.ok(identify(3, 1)).await.data[4..20], nguid);
    });
}

#[test]
fn the_active_list_ascends_from_the_id_that_is_given() {
    simulate(async {
        let mut plan = Plan::memory();
        plan.subsystem().namespaces[0].nsid = Some(Nsid(2048));
        let rig = plan.start().await;
        let mut admin = rig.admin().await;
        for cns in [2, 7] {
            for (after, expected) in [(0, [2, 2048, 0]), (2, [2048, 0, 0]), (2048, [0; 3])] {
                let data = admin.ok(identify(cns, after)).await.data;
                assert_eq!([0, 4, 8].map(|at| number(&data, at, 4)), expected);
            }
            assert_eq!(admin.status(identify(cns, ALL - 1)).await, 0x400b);
        }
    });
}

#[test]
fn inactive_ids_read_as_zeros_and_invalid_ones_are_refused() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        for cns in [0, 5, 8] {
            assert_eq!(admin.ok(identify(cns, 3)).await.data, [0; 4096]);
        }
        assert_eq!(admin.status(identify(3, 3)).await, 0x400b);
        for cns in [0, 3, 5, 8] {
            for nsid in [0, 2049, ALL] {
                assert_eq!(admin.status(identify(cns, nsid)).await, 0x400b);
            }
        }
    });
}

#[test]
fn every_other_cns_and_command_set_is_refused() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        for cns in 0..=255 {
            let expected = if matches!(cns, 0..=3 | 5..=8 | 0x1c) { 0 } else { 0x4002 };
            assert_eq!(admin.status(identify(cns, 1)).await, expected, "CNS {cns:#x}");
        }
        for cns in 5..=7 {
            assert_eq!(admin.status(identify(cns, 1).dword(11, 2 << 24)).await, 0x4002);
        }
        assert_eq!(admin.ok(identify(6, 0)).await.data[..4], [0, 13, 0, 0]);
        assert_eq!(number(&admin.ok(identify(0x1c, 0)).await.data, 0, 8), 1);
        assert_eq!(admin.status(identify(1, 0).length(4092)).await, 0x400f);
        assert_eq!(admin.ok(identify(1, 0).length(8192)).await.data[4096..], [0; 4096]);
    });
}
