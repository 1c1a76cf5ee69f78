//! Discovery against controllers that are large, changing, absurd, silent or gone.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nvme_proto::Status;
use nvme_proto::admin::AdminCommand;
use nvme_proto::event::AsyncEvent;
use nvme_proto::identify::{ControllerType, DiscoveryControllerType, OptionalEvents};
use nvme_proto::log::{LogId, SupportedLogPages};
use nvmeof_discovery::*;
use nvmeof_fabrics::{Nqn, TransportType};
use nvmeof_host::discovery::{
    Change, Findings, Survey, SurveyOptions, WatchOptions, Watcher, walk,
};
use nvmeof_host::{Error, discover};
use nvmeof_transport::Address;
use nvmeof_transport::host::Connector;
use nvmeof_transport::memory::MemoryFabric;
use tokio::time::{Instant, sleep, timeout};
use zerocopy::IntoBytes;

use crate::mock::{Answer, Mock, options, run, subsystem};

/// Larger than one transfer, and different in every generation.
fn log(generation: u64) -> Log {
    let entry = |port| Entry::ip(AddressSubtype::TCP, ([192, 0, 2, 1], port).into(), subsystem());
    Log::new(generation, (0..300).map(|index| entry(index + generation as u16)).collect())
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
        let header = Header::new(1, u64::MAX);
        let error = discover_from(move |_| header.emit().to_vec()).await.unwrap_err();
        assert!(error.to_string().contains("the limit is 32768"), "{error}");
    });
}

#[test]
fn an_extended_log_whose_length_is_impossible_is_refused() {
    for (entry_count, length, cause) in
        [(2, 0, "cannot take 0 bytes"), (30_000, 100 << 20, "the limit is 67108864")]
    {
        run(async {
            let mut header = Header::new(1, entry_count);
            header.flags = 1;
            header.length = length;
            let error = discover_from(move |_| header.emit().to_vec()).await.unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        });
    }
}

/// A discovery controller that offers the extended form and notices.
struct Directory {
    mock: Mock,
    content: Rc<RefCell<Content>>,
}

#[derive(Default)]
struct Content {
    log: Log,
    hosts: Option<HostLog>,
    is_down: bool,
}

impl Directory {
    async fn on(fabric: &MemoryFabric) -> Self {
        let (mock, content) = (Mock::on(fabric).await, Rc::<RefCell<Content>>::default());
        mock.state().identity.cntrltype = ControllerType::DISCOVERY;
        mock.state().identity.oaes.set(OptionalEvents::DISCOVERY_CHANGE);
        let shared = Rc::clone(&content);
        mock.script(move |seen| {
            let content = shared.borrow();
            if content.is_down {
                return Some(Answer::HangUp);
            }
            let AdminCommand::GetLogPage(request) = seen.admin()? else { return None };
            let mut page = match (request.log, &content.hosts) {
                (LogId::SUPPORTED_LOG_PAGES, _) => {
                    let mut pages = SupportedLogPages::default();
                    pages.logs[0x70].set(DiscoveryForm::EXTENDED.support());
                    pages.as_bytes().to_vec()
                }
                (LogId::DISCOVERY, _) => {
                    let form = DiscoveryForm::from_bits(request.specific_parameter).unwrap();
                    content.log.page(form).emit()
                }
                (LogId::HOST_DISCOVERY, Some(hosts)) => hosts.page(Default::default()).emit(),
                _ => return Some(Answer::Fail(Status::INVALID_LOG_PAGE)),
            };
            Some(Answer::Data(page.split_off(request.offset as usize)))
        });
        Self { mock, content }
    }

    /// Lists these subsystems and referrals, and sends a notice.
    fn list(&self, subsystems: &[&str], referrals: &[&Self]) {
        let entry = |at: &Self, nqn, subsystem_type| {
            let (transport_type, bytes) = (TransportType::INTRA_HOST, Box::new([0; 256]));
            let transport = AddressSubtype::Other { transport_type, bytes };
            let mut entry = Entry::ip(transport, at.mock.address.socket(), nqn);
            entry.subsystem_type = subsystem_type;
            entry.attributes.push_label("label").unwrap();
            entry
        };
        let subsystems =
            subsystems.iter().map(|it| entry(self, it.parse().unwrap(), SubsystemType::NVM));
        let referrals =
            referrals.iter().map(|it| entry(it, Nqn::discovery(), SubsystemType::REFERRAL));
        let log = &mut self.content.borrow_mut().log;
        (log.generation, log.entries) = (log.generation + 1, subsystems.chain(referrals).collect());
        self.mock.notify(AsyncEvent::DISCOVERY_CHANGED);
    }

    fn watcher(&self, watch: WatchOptions) -> Watcher {
        Watcher::new(Arc::new(self.mock.fabric.clone()), self.mock.address, &options(), watch)
    }
}

async fn directories<const N: usize>() -> [Directory; N] {
    let (fabric, mut all) = (MemoryFabric::with_seed(1), Vec::new());
    for _ in 0..N {
        all.push(Directory::on(&fabric).await);
    }
    all.try_into().ok().unwrap()
}

const SECOND: Duration = Duration::from_secs(1);

async fn next_log(watcher: &mut Watcher, limit: Duration) -> Log {
    match timeout(limit, watcher.next()).await.unwrap() {
        Change::Log(log) => log,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_watcher_hears_notices_and_is_otherwise_quiet() {
    run(async {
        let [directory] = directories().await;
        let mut watch = WatchOptions::default();
        watch.form = DiscoveryForm::all();
        let mut watcher = directory.watcher(watch);
        assert!(matches!(watcher.next().await, Change::Connected(_)));
        assert_eq!(watcher.form(), Some(DiscoveryForm::EXTENDED));
        assert_eq!(next_log(&mut watcher, SECOND).await, Log::default());
        assert!(timeout(100 * SECOND, watcher.next()).await.is_err());

        directory.list(&["one"], &[]);
        let log = next_log(&mut watcher, SECOND).await;
        assert_eq!(log.entries[0].attributes.label(), Some("label"));
        assert_eq!(log, directory.content.borrow().log);
    });
}

#[test]
fn a_controller_without_notices_is_polled() {
    run(async {
        let [directory] = directories().await;
        directory.mock.state().identity.oaes.set(OptionalEvents::empty());
        let mut watcher = directory.watcher(WatchOptions::default());
        watcher.next().await;
        next_log(&mut watcher, SECOND).await;
        directory.list(&["one"], &[]);
        // Calls that are given up do not put the poll off.
        for _ in 0..29 {
            assert!(timeout(SECOND, watcher.next()).await.is_err());
        }
        assert_eq!(next_log(&mut watcher, 2 * SECOND).await.generation, 1);
    });
}

#[test]
fn a_watcher_backs_off_and_comes_back() {
    run(async {
        let [directory] = directories().await;
        let mut watcher = directory.watcher(WatchOptions::default());
        watcher.next().await;
        next_log(&mut watcher, SECOND).await;

        directory.content.borrow_mut().is_down = true;
        let (start, mut losses) = (Instant::now(), 0);
        while start.elapsed() < 60 * SECOND {
            assert!(matches!(watcher.next().await, Change::Lost(_)));
            losses += 1;
        }
        assert!((16..=24).contains(&losses), "{losses}");

        directory.content.borrow_mut().is_down = false;
        directory.list(&["one"], &[]);
        assert!(matches!(timeout(6 * SECOND, watcher.next()).await, Ok(Change::Connected(_))));
        assert_eq!(next_log(&mut watcher, SECOND).await.generation, 1);
    });
}

#[test]
fn the_host_log_is_watched_or_its_refusal_reported() {
    run(async {
        let [with, without] = directories().await;
        with.content.borrow_mut().hosts = Some(HostLog::default());
        let mut watch = WatchOptions::default();
        (watch.subsystems, watch.hosts) = (false, Some(HostDiscoveryForm::empty()));

        let mut watcher = without.watcher(watch.clone());
        watcher.next().await;
        assert!(matches!(watcher.next().await, Change::HostLog(Err(Status::INVALID_LOG_PAGE))));
        assert!(timeout(100 * SECOND, watcher.next()).await.is_err());

        let mut watcher = with.watcher(watch);
        watcher.next().await;
        assert!(matches!(watcher.next().await, Change::HostLog(Ok(log)) if log.entries.is_empty()));
        let (ip, host) = ([192, 0, 2, 7].into(), options());
        let entries =
            vec![HostEntry::ip(AddressSubtype::TCP, ip, host.host_nqn, host.host_id); 200];
        let hosts = HostLog::new(1, entries);
        with.content.borrow_mut().hosts = Some(hosts.clone());
        with.mock.notify(AsyncEvent::HOST_DISCOVERY_CHANGED);
        let change = timeout(SECOND, watcher.next()).await.unwrap();
        assert!(matches!(change, Change::HostLog(Ok(log)) if log == hosts));
    });
}

#[test]
fn a_long_registration_takes_several_commands() {
    run(async {
        let (mock, entries) = (Mock::new().await, log(1).entries);
        let (task, entity) = (DiscoveryTask::Register, Entity::new(subsystem()));
        let registration = Registration::new(task, entity, Registered::direct(entries.clone()));
        let refused = mock.connect().await.unwrap().register(&registration).await;
        assert!(matches!(refused, Err(Error::Unsupported(_))), "{refused:?}");

        mock.state().identity.dctype = DiscoveryControllerType::CENTRAL;
        let controller = mock.connect().await.unwrap();
        controller.register(&registration).await.unwrap();
        let command = Some(AdminCommand::DiscoveryInformation(task));
        let sent = mock.state().seen.clone().into_iter().filter(|seen| seen.admin() == command);
        let sent: Vec<_> =
            sent.map(|it| Registration::parse(task, &it.data).unwrap().entries).collect();
        assert!(sent.into_iter().eq(entries.chunks(127).map(|it| Registered::direct(it.to_vec()))));

        let full = Status::INSUFFICIENT_DISCOVERY_RESOURCES;
        mock.script(move |seen| (seen.admin() == command).then_some(Answer::Fail(full)));
        assert_eq!(controller.register(&registration).await.unwrap_err().status(), Some(full));
    });
}

fn connectors(of: &Directory) -> impl Fn(Address) -> Result<Arc<dyn Connector>, Error> + use<> {
    let fabric = of.mock.fabric.clone();
    move |_| Ok(Arc::new(fabric.clone()))
}

async fn walk_from(start: &Directory, limits: SurveyOptions) -> Findings {
    walk([start.mock.address.into()], connectors(start), &options(), limits).await
}

fn subsystems(findings: &Findings) -> Vec<&str> {
    let entries = findings.entries().filter(|(_, it)| it.subsystem_type == SubsystemType::NVM);
    entries.map(|(_, entry)| entry.nqn.as_str()).collect()
}

#[test]
fn a_walk_survives_loops_and_dead_referrals() {
    run(async {
        let [a, b, c, dead, silent] = directories().await;
        dead.content.borrow_mut().is_down = true;
        silent.mock.script(|_| Some(Answer::Never));
        a.list(&["a"], &[&a, &silent, &dead, &b]);
        b.list(&["b"], &[&a, &c, &dead]);
        c.list(&["c"], &[&b, &a]);
        let findings = walk_from(&a, SurveyOptions::default()).await;

        assert_eq!((subsystems(&findings), findings.cut_short), (vec!["a", "b", "c"], false));
        assert_eq!(findings.entries().count(), 3 + 5);
        let visits =
            findings.visits.iter().map(|it| (it.service.address, it.referrer, it.error.is_some()));
        let expected = [
            (&a, None, false),
            (&silent, Some(&a), true),
            (&dead, Some(&a), true),
            (&b, Some(&a), false),
            (&c, Some(&b), false),
        ];
        let address = |it: &Directory| it.mock.address;
        assert!(visits.eq(expected.map(|(it, by, failed)| (address(it), by.map(address), failed))));
        sleep(SECOND).await;
        assert!([a, b, c].iter().all(|it| it.mock.state().open_queues == 0));
    });
}

#[test]
fn a_walk_keeps_to_its_limits() {
    run(async {
        let [a, b, c] = directories().await;
        a.list(&["a"], &[&b]);
        b.list(&["b"], &[&c]);
        c.list(&["c"], &[]);
        let mut limits = SurveyOptions::default();
        limits.max_controllers = 2;
        let findings = walk_from(&a, limits.clone()).await;
        assert_eq!((subsystems(&findings), findings.cut_short), (vec!["a", "b"], true));
        assert!(c.mock.state().seen.is_empty());

        limits.max_entries = 3;
        let findings = walk_from(&a, limits).await;
        assert_eq!(subsystems(&findings), ["a"]);
        assert!(matches!(findings.visits[1].error, Some(Error::Unsupported(_))));
    });
}

async fn until(survey: &mut Survey, holds: impl Fn(&Findings) -> bool) -> Findings {
    let found = async {
        loop {
            if let Some(findings) = Some(survey.next().await).filter(&holds) {
                return findings;
            }
        }
    };
    timeout(10 * SECOND, found).await.unwrap()
}

#[test]
fn a_survey_takes_up_referrals_and_lets_go_of_them() {
    run(async {
        let [a, b, c] = directories().await;
        a.list(&["a"], &[&b]);
        b.list(&["b"], &[&c]);
        c.list(&["c"], &[&b]);
        let mut survey = Survey::new(connectors(&a), &options(), SurveyOptions::default());
        survey.set_starts([a.mock.address.into()]);
        until(&mut survey, |it| subsystems(it) == ["a", "b", "c"]).await;

        b.content.borrow_mut().is_down = true;
        let findings = until(&mut survey, |it| it.visits[1].error.is_some()).await;
        assert_eq!(subsystems(&findings), ["a", "b", "c"]);
        b.content.borrow_mut().is_down = false;
        until(&mut survey, |it| it.visits[1].error.is_none()).await;

        // The two that refer to each other do not keep each other alive.
        a.list(&["a"], &[]);
        until(&mut survey, |it| it.visits.len() == 1).await;
        sleep(SECOND).await;
        assert_eq!([a, b, c].map(|it| it.mock.state().open_queues), [1, 0, 0]);
    });
}

#[test]
fn notices_of_the_host_log_are_asked_for_though_oaes_has_no_bit_for_them() {
    const BOTH: u32 = 0xc000_0000;
    let asked = |seen: &crate::mock::Seen| match seen.admin()? {
        AdminCommand::SetFeatures(set) if set.feature.0 == 0x0b => Some(set.value),
        _ => None,
    };
    run(async {
        for (role, refuses, expected) in [
            (DiscoveryControllerType::CENTRAL, false, &[BOTH][..]),
            (DiscoveryControllerType::DIRECT, true, &[BOTH, 1 << 31]),
            (DiscoveryControllerType::NOT_REPORTED, false, &[1 << 31]),
        ] {
            let mock = Mock::new().await;
            mock.state().identity.dctype = role;
            mock.state().identity.oaes.set(OptionalEvents::DISCOVERY_CHANGE);
            mock.script(move |seen| {
                (refuses && asked(seen) == Some(BOTH))
                    .then_some(Answer::Fail(Status::INVALID_FIELD))
            });
            mock.connect().await.unwrap();
            let values: Vec<_> = mock.state().seen.iter().filter_map(asked).collect();
            assert_eq!(values, expected, "{role:?}");
        }
    });
}
