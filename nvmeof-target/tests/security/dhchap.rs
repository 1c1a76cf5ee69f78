//! Who passes DH-HMAC-CHAP, and who does not.

use nvmeof_fabrics::auth::AuthError;
use nvmeof_target::Workers;
use nvmeof_target::security::{DhGroup, Hash};
use nvmeof_target::status::Fault;
use tokio::time::Instant;

use crate::rig::*;

#[test]
fn a_host_passes_one_way_or_mutually_and_status_says_how() {
    simulate(async {
        let rig = Rig::start_with(|config| config.hosts[0].dhchap_group = DhGroup::Ffdhe2048).await;
        let (_first, mut io) = rig.plain().host_with(&Keys::right()).await;
        io.works().await;
        let (_second, mut other) =
            rig.plain().host_with(&Keys::right().mutual(CONTROLLER_KEY)).await;
        other.works().await;
        let _third = rig.plain().host(KEYLESS_HOST).await;
        let ways =
            ["1 dhchap (sha256, ffdhe2048, one-way)", "1 dhchap (sha256, ffdhe2048, mutual)"];
        assert_eq!(rig.controllers(), [ways[0], ways[1], "1 none"]);
        assert_eq!(rig.faults(), []);
    });
}

#[tokio::test]
async fn with_worker_threads_the_arithmetic_has_a_thread_of_its_own() {
    let rig = Rig::start_on(Workers::Threads(1), |config| {
        let host = &mut config.hosts[0];
        (host.dhchap_hash, host.dhchap_group) = (Hash::Sha512, DhGroup::Ffdhe3072);
    });
    let rig = rig.await;
    let (_admin, mut io) = rig.plain().host_with(&Keys::right()).await;
    io.works().await;
    assert_eq!(rig.controllers(), ["1 dhchap (sha512, ffdhe3072, one-way)"]);
    let name = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).ok();
    let mut names = std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
    assert!(names.any(|name| name == "nvmeof-auth-0\n"));
}

#[test]
fn without_a_key_nothing_runs_on_the_admin_queue() {
    simulate(async {
        let rig = Rig::start().await;
        for subsystem in [SUBSYSTEM, DISCOVERY] {
            let connect = Connect { subsystem, ..Connect::admin() };
            let mut admin = rig.plain().apply(connect, ATR).await;
            let commands = [controller_status(), configure(ENABLE), identify(1, 0), keep_alive()];
            for command in commands.into_iter().chain([log(0x70, 1024), event_request()]) {
                assert_eq!(admin.status(command).await, 0x4191);
            }
            let again = Connect { host: KEYLESS_HOST, ..connect };
            assert_eq!(admin.status(again.command()).await, 0x400c);

            let mut keys = Keys::right().mutual(CONTROLLER_KEY);
            keys.0.subsystem_nqn = nqn(subsystem);
            let mut host = keys.start();
            admin.step(&mut host).await;
            admin.step(&mut host).await;
            assert_eq!(admin.status(controller_status()).await, 0x4191, "before Success2");
            admin.finish(host).await.unwrap();
            admin.ok(configure(ENABLE)).await;
        }
    });
}

#[test]
fn an_io_queue_cannot_skip_authentication() {
    simulate(async {
        let rig = Rig::start().await;
        let (admin, mut io) = rig.plain().host_with(&Keys::right()).await;
        io.ok(write(1, 0, 1, 0xaa)).await;
        let mut skipping = rig.plain().apply(Connect::io(admin.controller, 2), ATR).await;
        for command in [write(1, 0, 1, 0xbb), read(1, 0, 1), flush(1), disconnect()] {
            let answer = skipping.call(command).await;
            assert_eq!((answer.status, answer.queue), (0x4191, 2));
            assert!(!answer.data.contains(&0xaa));
        }
        assert_eq!(io.ok(read(1, 0, 1)).await.data, [0xaa; 512]);
        skipping.authenticate(&Keys::right()).await.unwrap();
        // Connect, four refused commands, four of authentication and this one.
        assert_eq!(skipping.ok(flush(1)).await.head, 10);
    });
}

#[test]
fn a_wrong_key_and_another_hosts_key_end_the_connection() {
    simulate(async {
        let rig = Rig::start().await;
        let (admin, mut io) = rig.plain().host_with(&Keys::right()).await;
        let mut as_the_other = Keys::new(OTHER_HOST_KEY);
        as_the_other.0.host_nqn = nqn(OTHER_HOST);
        for keys in [Keys::new(NEW_KEY), Keys::new(OTHER_HOST_KEY), as_the_other] {
            for connect in [Connect::admin(), Connect::io(admin.controller, 2)] {
                let mut queue = rig.plain().apply(connect, ATR).await;
                assert_eq!(queue.authenticate(&keys).await, REFUSED);
                queue.closes().await;
            }
        }
        assert_eq!(rig.faults(), [(Fault::Authentication, 6)]);
        io.works().await;
    });
}

#[test]
fn a_host_that_rejects_the_target_is_disconnected() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.plain().apply(Connect::admin(), ATR).await;
        let verdict = admin.authenticate(&Keys::right().mutual(NEW_KEY)).await;
        assert_eq!(verdict, Err(AuthError::WrongControllerResponse));
        admin.closes().await;
    });
}

#[test]
fn a_replayed_response_is_refused() {
    for group in [DhGroup::Null, DhGroup::Ffdhe2048] {
        simulate(async {
            let rig = Rig::start_with(|config| config.hosts[0].dhchap_group = group).await;
            let (mut host, mut recorded) = (Keys::right().start(), Vec::new());
            let mut first = rig.plain().apply(Connect::admin(), ATR).await;
            while let Some(message) = host.next_message() {
                recorded.push(message.clone());
                first.ok(send(message)).await;
                host.handle_message(&first.ok(receive(4096)).await.data);
            }
            assert!(host.outcome().unwrap().is_ok());

            for mut queue in [rig.plain().apply(Connect::admin(), ATR).await, first] {
                let mut answer = Vec::new();
                for message in &recorded {
                    queue.ok(send(message.clone())).await;
                    answer = queue.ok(receive(4096)).await.data;
                }
                assert_eq!(answer[..8], [0, 0xf1, 0, 0, 7, 0, 1, 1]);
                assert!(answer[8..].iter().all(|&byte| byte == 0));
                queue.closes().await;
            }
        });
    }
}

#[test]
fn io_goes_on_during_reauthentication_and_ends_if_that_fails() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = rig.plain().host_with(&Keys::right()).await;
        admin.send(event_request());
        for _ in 0..10 {
            let mut host = Keys::right().start();
            io.step(&mut host).await;
            io.works().await;
            io.finish(host).await.unwrap();
        }
        admin.authenticate(&Keys::right().mutual(CONTROLLER_KEY)).await.unwrap();
        assert_eq!(rig.controllers(), ["1 dhchap (sha256, null, mutual)"]);

        assert_eq!(admin.authenticate(&Keys::new(NEW_KEY)).await, REFUSED);
        admin.closes().await;
        io.closes().await;
    });
}

#[test]
fn stalled_authentication_times_out() {
    simulate(async {
        let rig = Rig::start().await;
        for steps in 0..3 {
            let (mut host, start) = (Keys::right().mutual(CONTROLLER_KEY).start(), Instant::now());
            let mut admin = rig.plain().apply(Connect::admin(), ATR).await;
            for _ in 0..steps {
                pause(10).await;
                admin.step(&mut host).await;
            }
            admin.closes().await;
            assert_eq!(start.elapsed().as_secs(), 30);
        }
        assert_eq!(rig.faults(), [(Fault::ConnectTimeout, 3)]);

        // On a queue that has passed, only the transaction ends.
        let (_admin, mut io) = rig.plain().host_with(&Keys::right()).await;
        let mut host = Keys::right().start();
        io.step(&mut host).await;
        pause(30).await;
        io.works().await;
        assert!(io.finish(host).await.is_err());
    });
}

#[test]
fn commands_that_do_not_fit_are_refused() {
    simulate(async {
        let rig = Rig::start().await;
        let negotiate = || send(Keys::right().start().next_message().unwrap());
        assert_eq!(rig.plain().open(0).await.unwrap().status(negotiate()).await, 0x400c);
        let mut keyless =
            rig.plain().connect(Connect { host: KEYLESS_HOST, ..Connect::admin() }).await;
        assert_eq!(keyless.status(negotiate()).await, 0x4001);

        let mut admin = rig.plain().apply(Connect::admin(), ATR).await;
        for (command, status) in [
            (receive(4096), 0x400c),
            (negotiate().dword(10, 0xea01_0100), 0x4002),
            (negotiate().dword(11, 0), 0x4002),
            (negotiate().dword(11, 71), 0x400f),
            (send(vec![0; 4097]), 0x4002),
            (receive(1 << 20), 0x4002),
            (negotiate(), 0),
            (receive(16), 0x191),
        ] {
            assert_eq!(admin.status(command).await, status);
        }
        admin.closes().await;

        let mut admin = rig.plain().apply(Connect::admin(), ATR).await;
        for status in [0, 0, 0, 0, 0x191] {
            assert_eq!(admin.status(negotiate()).await, status);
        }
        admin.closes().await;
    });
}
