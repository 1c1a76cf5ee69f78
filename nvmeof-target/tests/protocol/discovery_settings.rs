//! Discovery's unique name, referrals, TLS fields, forms and registrations.

use nvmeof_target::discovery::Referral;
use nvmeof_target::security::HostConfig;
use nvmeof_target::{Config, Options, Part, StateDir, Target, TlsPolicy, Workers};

use crate::discovery::{DISCOVERY_CHANGED, discoverer, header, read_as_libnvme};
use crate::harness::*;

const UNIQUE: &str = "nqn.2026-12.example:discovery";
const TLS_KEY: &str = "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:";

/// The type, address and port of each entry of `size` bytes.
fn places(entries: &[u8], size: usize) -> Vec<String> {
    let place = |it: &[u8]| format!("{} {}:{}", it[2], text(&it[512..768]), text(&it[32..64]));
    entries.chunks(size).map(place).collect()
}

fn referral(address: &str) -> Referral {
    Referral::new(address.parse().unwrap())
}

#[test]
fn the_unique_name_is_listed_and_answers_on_any_port_until_it_is_changed() {
    simulate(async {
        let mut plan = Plan::memory();
        plan.config.discovery.nqn = Some(nqn(UNIQUE));
        plan.config.ports[1].subsystems = Some([].into());
        let mut rig = plan.start().await;
        let connect = || Connect { subsystem: UNIQUE, ..Connect::admin() };
        let mut unique = rig.port(1).enabled(connect()).await;
        let mut known = discoverer(rig.port(1), HOST).await;
        let entries = read_as_libnvme(&mut unique).await;
        assert!(entries == read_as_libnvme(&mut known).await);
        let names: Vec<_> = entries.chunks(1024).map(|it| text(&it[256..512])).collect();
        assert_eq!(names, [UNIQUE, SUBSYSTEM, UNIQUE]);
        for (admin, name) in [(&mut unique, UNIQUE), (&mut known, DISCOVERY)] {
            let data = admin.ok(identify(1, 0)).await.data;
            // CMIC, CNTRLTYPE, DCTYPE and SUBNQN.
            assert_eq!((data[76], data[111], data[1806], text(&data[768..1024])), (3, 2, 1, name));
            admin.ok(set_feature(0x0b, 1 << 31)).await;
        }
        let io = Connect { subsystem: UNIQUE, ..Connect::io(unique.controller, 1) };
        assert_eq!(rig.port(1).attempt(io).await.0 & 0x7ff, 0x182);

        rig.change(|it| it.subsystems.clear()).await;
        assert_eq!(unique.ok(event_request()).await.result, DISCOVERY_CHANGED);
        rig.change(|it| it.discovery.nqn = None).await;
        unique.closes().await;
        assert_eq!(rig.port(1).attempt(connect()).await.0 & 0x7ff, 0x182);
        assert_eq!(text(&read_as_libnvme(&mut known).await[256..512]), DISCOVERY);
    });
}

#[test]
fn the_default_name_follows_the_state_directory() {
    simulate(async {
        let root = tempfile::tempdir().unwrap();
        let [a, b] = ["a", "b"].map(|name| StateDir::open(root.path().join(name)).unwrap());
        let name = async |state_dir: &StateDir| {
            let mut options = Options::default();
            (options.workers, options.state_dir) = (Workers::Local(1), Some(state_dir.clone()));
            let target = Target::start(options, Config::default()).await.unwrap();
            target.offer().borrow().nqn().clone()
        };
        let first = name(&a).await;
        assert_eq!(first, name(&a).await);
        assert!(![name(&b).await, a.default_nqn(), nqn(DISCOVERY)].contains(&first));
    });
}

#[test]
fn referrals_come_last_and_ports_that_have_other_ones_are_not_called_duplicates() {
    simulate(async {
        let mut plan = Plan::memory();
        let (mut named, mut local) =
            (referral("tcp://192.0.2.2:8009"), referral("rdma://0.0.0.0:1"));
        (named.nqn, named.tls) = (Some(nqn("other")), TlsPolicy::Required);
        local.ports = Some(vec![plan.config.ports[1].address]);
        plan.config.discovery.referrals = vec![named, local];
        let rig = plan.start().await;
        let first = read_as_libnvme(&mut discoverer(rig.port(0), HOST).await).await;
        let expected =
            ["3 127.0.0.1:4420", "2 127.0.0.1:4420", "2 127.0.0.1:4421", "1 192.0.2.2:8009"];
        assert_eq!(places(&first, 1024), expected);
        let entry = &first[3072..];
        assert_eq!(entry[..12], [3, 1, 1, 1, 0, 0, 0xff, 0xff, 32, 0, 0, 0]);
        assert_eq!((text(&entry[256..512]), entry[768]), ("other", 2));

        let second = read_as_libnvme(&mut discoverer(rig.port(1), HOST).await).await;
        assert_eq!(places(&second, 1024)[..2], ["2 127.0.0.1:4420", "3 127.0.0.1:4421"]);
        assert_eq!(places(&second, 1024)[3..], ["1 192.0.2.2:8009", "1 127.0.0.1:1"]);
        assert_eq!(text(&second[4096..][256..512]), DISCOVERY);
    });
}

#[test]
fn bad_settings_are_named() {
    type Change = fn(&mut Config);
    let cases: [(Change, Part, &str); 5] = [
        (|it| it.discovery.nqn = Some(nqn(SUBSYSTEM)), Part::Discovery, "nqn"),
        (
            |it| it.discovery.referrals.push(referral("rdma://192.0.2.1:0")),
            Part::Referral(1),
            "address",
        ),
        (|it| it.discovery.referrals.extend_from_within(..), Part::Referral(1), "address"),
        (|it| it.ports.clear(), Part::Referral(0), "ports"),
        (|it| it.discovery.referrals[0].tls = TlsPolicy::Optional, Part::Referral(0), "tls"),
    ];
    for (change, part, field) in cases {
        let (mut config, mut referral) = (Plan::memory().config, referral("rdma://192.0.2.1:1"));
        referral.ports = Some(vec![config.ports[0].address]);
        config.discovery.referrals.push(referral);
        assert_eq!(config.check(), Ok(()));
        change(&mut config);
        let violation = config.check().unwrap_err();
        assert_eq!((violation.part, violation.field), (part, field));
    }
}

/// "Not required" would make libnvme ask for secure concatenation.
#[test]
fn tls_is_required_or_else_unspecified() {
    simulate(async {
        let (mut rig, mut host) = (Rig::start().await, HostConfig::new(nqn(OTHER_HOST)));
        host.tls_key = Some(TLS_KEY.parse().unwrap());
        rig.config.hosts.push(host);
        let mut admin = discoverer(rig.port(0), HOST).await;
        for (tls, treq, sectype) in
            [(TlsPolicy::Required, 1, 2), (TlsPolicy::Optional, 0, 2), (TlsPolicy::Off, 0, 0)]
        {
            let mut referral = referral("tcp://192.0.2.2:8009");
            referral.tls = tls;
            rig.change(|it| (it.ports[1].tls, it.discovery.referrals) = (tls, vec![referral]))
                .await;
            let entries = read_as_libnvme(&mut admin).await;
            let requirements: Vec<_> = entries.chunks(1024).map(|it| it[3]).collect();
            assert_eq!(requirements, [4, 4, 4 | treq, 4 | treq, treq]);
            assert_eq!(entries[4096 + 768], sectype);
        }
    });
}

#[test]
fn the_extended_and_port_local_forms_are_offered_and_served() {
    simulate(async {
        let mut plan = Plan::memory();
        for (address, subsystems) in [("127.0.0.2:4420", None), ("127.0.0.1:8009", Some([].into()))]
        {
            let mut port = plan.config.ports[0].clone();
            (port.address, port.subsystems) =
                (format!("loop://{address}").parse().unwrap(), subsystems);
            plan.config.ports.push(port);
        }
        let rig = plan.start().await;
        let mut admin = discoverer(rig.port(1), HOST).await;
        let supported = admin.ok(log(0, 1024)).await.data;
        assert_eq!([0x70, 0x71].map(|id| number(&supported, id * 4, 4)), [0x3_0001, 0]);

        let page = admin.ok(log(0x70, 4096).or(10, 0b111 << 8)).await.data;
        assert_eq!((number(&page, 8, 8), page[18], number(&page, 20, 4)), (2, 0b11, 3088));
        assert_eq!(places(&page[1024..3088], 1032), ["3 127.0.0.1:4421", "2 127.0.0.1:4421"]);
        assert_eq!([2048, 3080].map(|at| number(&page, at, 8)), [1032; 2]);
        assert_eq!(header(&mut admin).await.1, 7);

        // Through a discovery-only port, the other ports at its address are local.
        let page =
            discoverer(rig.port(3), HOST).await.ok(log(0x70, 8192).or(10, 0b10 << 8)).await.data;
        assert_eq!(number(&page, 8, 8), 5);
        assert!(places(&page[1024..6144], 1024).iter().all(|it| it.contains(" 127.0.0.1:")));
        let offer = rig.target.offer().borrow().clone();
        let entrances: Vec<_> =
            offer.entrances().map(|it| it.socket_address().unwrap().to_string()).collect();
        assert_eq!(entrances, ["127.0.0.2:4420", "127.0.0.1:8009"]);
    });
}

/// What `nvme dim` sends.
fn host_registration() -> Vec<u8> {
    let mut data = vec![0; 2076];
    let mut put = |at: usize, bytes: &[u8]| data[at..][..bytes.len()].copy_from_slice(bytes);
    put(0, &2076_u32.to_le_bytes());
    put(8, &[1]);
    put(16, &[2, 0, 1, 0, 0, 0, 0x5f, 0]);
    put(24, HOST.as_bytes());
    put(1024, &[3, 1]);
    put(1024 + 256, HOST.as_bytes());
    put(2048, &1052_u32.to_le_bytes());
    put(2052, &[1, 0, 0, 0, 1, 0, 16, 0]);
    data
}

#[test]
fn a_direct_controller_takes_a_hosts_registration_and_refuses_the_rest() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = discoverer(rig.port(0), HOST).await;
        let (before, dim) = (header(&mut admin).await, |data| command(0x21).data(data));
        for task in 0..3 {
            admin.ok(dim(host_registration()).dword(10, task)).await;
        }
        let mut from_target = host_registration()[..2048].to_vec();
        from_target[..2].copy_from_slice(&2048_u16.to_le_bytes());
        (from_target[16], from_target[18], from_target[1026], from_target[1056]) = (1, 2, 2, b'1');
        for (command, status) in [
            (dim(from_target), 0x412f),
            (dim(host_registration()).dword(10, 3), 0x4002),
            (dim(host_registration()[..2072].to_vec()), 0x4002),
            (dim(Vec::new()), 0x400f),
            (dim(vec![0; MIB + 4]), 0x4002),
        ] {
            assert_eq!(admin.status(command).await, status);
        }
        assert_eq!(header(&mut admin).await, before);
        assert_eq!(rig.admin().await.status(dim(host_registration())).await, 0x4001);
    });
}
