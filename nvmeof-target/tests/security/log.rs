//! What the log says of refusals, and what it never says.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use nvmeof_target::TlsPolicy;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::rig::*;

/// Keeps every event as a line, those at `trace` level apart from the others.
struct Recorder(Arc<Mutex<[String; 2]>>);

impl Subscriber for Recorder {
    fn event(&self, event: &Event<'_>) {
        let log =
            &mut self.0.lock().unwrap()[usize::from(*event.metadata().level() == Level::TRACE)];
        event.record(&mut |_: &Field, value: &dyn Debug| write!(log, "{value:?} ").unwrap());
        log.push('\n');
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// The limit on the log's rate is one for the process, so this runs again in a process of its own.
#[test]
fn refusals_are_logged_with_their_cause_at_a_limited_rate_and_without_keys() {
    const ALONE: &str = "SECURITY_TEST_IS_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.arg("log::refusals").env(ALONE, "1").output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(said.contains("ok. 1 passed"), "{said}");
    }
    let log = Arc::default();
    tracing::subscriber::set_global_default(Recorder(Arc::clone(&log))).unwrap();
    simulate(async {
        let mut rig = Rig::start().await;
        let apply = async || rig.plain().apply(Connect::admin(), ATR).await;
        drop(apply().await);
        apply().await.status(keep_alive()).await;
        apply().await.authenticate(&Keys::right().mutual(NEW_KEY)).await.unwrap_err();
        for _ in 0..100 {
            assert_eq!(apply().await.authenticate(&Keys::new(NEW_KEY)).await, REFUSED);
        }
        rig.change(|config| {
            config.ports[0].tls = TlsPolicy::Required;
            config.hosts[0].tls_key = Some(tls_key(HOST_KEY));
        })
        .await;
        let keyless = Connect { host: KEYLESS_HOST, ..Connect::admin() };
        rig.plain().attempt(keyless).await;
        rig.tls().attempt(keyless).await;
        assert!(rig.secured(psk(HOST_KEY, KEYLESS_HOST, SUBSYSTEM)).open(0).await.is_err());
        let _connected = rig.tls().host_with(&Keys::right()).await;
        pause(1).await;
        tracing::info!("{:?} {:?} {:?}", rig.config, rig.target, rig.target.monitor().snapshot());
    });

    let [log, trace] = &*log.lock().unwrap();
    for (cause, count) in [
        ("left without trying", 1),
        ("it has not authenticated", 1),
        ("the host rejects the target", 1),
        ("do not have the same host key", 19),
        ("the port requires TLS, and the connection is plain text", 1),
        ("for another host or subsystem", 1),
        ("no TLS key is set for that host", 1),
        ("security: tls + dhchap", 1),
    ] {
        assert_eq!(log.matches(cause).count(), count, "{cause}\n{log}");
    }
    let lines = |start| trace.lines().filter(move |line| line.starts_with(start));
    assert_eq!(lines("arrived").count(), lines("succeeded").chain(lines("failed")).count());
    assert!(lines("failed").any(|line| line.contains("the port requires TLS")), "{trace}");
    let log = format!("{log}{trace}");
    for number in [HOST_KEY, OTHER_HOST_KEY, CONTROLLER_KEY] {
        let (text, bytes) = (key(number).to_text(), format!("{:?}", [number; 8]));
        let forms = [&text.expose()[10..30], &bytes[1..20], &format!("{number:02x}").repeat(8)];
        assert!(!forms.iter().any(|form| log.contains(form)), "{log}");
    }
}
