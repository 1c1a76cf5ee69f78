//! Random commands, departures and zones, beside a plain list that says what should be.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use nvmeof_cdc::Registry;
use nvmeof_discovery::DiscoveryTask::{Deregister, Register};

use crate::registry::peer;
use crate::*;

const LIMIT: usize = 9;

/// An entry's target and session, and the second in which that session went.
type Holder = (usize, u64, Option<u64>);

fn random_policy(random: &mut fastrand::Rng) -> Policy {
    let mut pick = |from: [&'static str; 4]| from[random.usize(..4)];
    let mut zone = || (pick(["h0", "h1", "h0 h2", "*"]), pick(["s0", "s1 s2", "s2 s3", "s*"]));
    let mut policy = policy(&[zone(), zone(), zone()]);
    policy.limits.entries = LIMIT;
    policy
}

#[test]
fn every_host_sees_what_the_model_says_and_no_change_goes_unmarked() {
    let (mut random, start) = (fastrand::Rng::with_seed(5), Instant::now());
    let mut policy = random_policy(&mut random);
    let (mut registry, mut model) =
        (Registry::new(policy.clone()), BTreeMap::<String, Holder>::new());
    let (mut sessions, mut second, mut refusals) = ([0, 1, 2], 0, 0);
    let hosts = ["h0", "h1", "h2", "h3"].map(|name| peer(0, name, "192.0.2.9"));
    let mut last = hosts.each_ref().map(|host| registry.subsystems(host));

    for step in 3..3000 {
        let target = random.usize(..3);
        let sender = peer(sessions[target], &format!("target-{target}"), "192.0.2.1");
        match random.u8(..12) {
            0 => {
                registry.departed(&sender, start + Duration::from_secs(second));
                let own = model.values_mut().filter(|it| it.1 == sessions[target]);
                own.for_each(|it| it.2 = Some(second));
                sessions[target] = step;
            }
            1 => {
                second += 30;
                registry.expire(start + Duration::from_secs(second));
                model.retain(|_, it| it.2.is_none_or(|went| second < went + 60));
            }
            2 => {
                policy = random_policy(&mut random);
                registry.set_policy(policy.clone());
            }
            choice => {
                let one = |_| format!("s{}@192.0.2.1:{}", random.u8(..4), random.u8(1..5));
                let list: Vec<_> = (0..2).map(one).collect::<BTreeSet<_>>().into_iter().collect();
                let (task, mut next) =
                    (if choice < 9 { Register } else { Deregister }, model.clone());
                for key in &list {
                    next.remove(key);
                    next.extend(
                        (task == Register).then(|| (key.clone(), (target, sessions[target], None))),
                    );
                }
                let is_free = |key| model.get(key).is_none_or(|it: &Holder| it.0 == target);
                let is_good = list.iter().all(is_free) && next.len() <= LIMIT;
                assert_eq!(
                    registry.manage(&sender, command(task, &list.join(" "))).is_ok(),
                    is_good
                );
                if is_good { model = next } else { refusals += 1 }
            }
        }

        for (host, last) in hosts.iter().zip(&mut last) {
            let has = |list: &[Pattern], nqn: &Nqn| list.iter().any(|it| it.matches(nqn));
            let sees = |nqn| {
                policy.zones.iter().any(|it| has(&it.hosts, &host.nqn) && has(&it.subsystems, &nqn))
            };
            let expected = model.iter().filter(|(key, _)| sees(entry(key).nqn));
            let expected = expected.map(|(key, it)| format!("{key}{}", it.2.map_or("", |_| "!")));
            let now = registry.subsystems(host);
            let text = describe(now.iter());
            let mut found: Vec<_> = text.split_whitespace().collect();
            found.sort_unstable();
            assert_eq!(found, expected.collect::<Vec<_>>(), "step {step}");
            if text != describe(last.iter()) {
                assert!(now.version > last.version && now.sections != last.sections, "step {step}");
            }
            *last = now;
        }
    }
    assert!((300..2000).contains(&refusals), "{refusals}");
}
