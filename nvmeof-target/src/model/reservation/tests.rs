use nvme_proto::Status;
use nvme_proto::log::ReservationNotificationType as Notice;
use nvme_proto::nvm::ReservationType::{self, *};
use nvmeof_fabrics::HostId;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::rules::MAX_REGISTRANTS;
use super::{Action, Intent, PtplStore, State};
use crate::{StateDir, Uuid};

const CONFLICT: Status = Status::RESERVATION_CONFLICT;

/// The standard's table of command behaviour in the presence of a reservation. The columns are
/// read and write for a holder, for another registrant, and for a host that is not registered.
const TABLE: [(ReservationType, &str); 6] = [
    (WriteExclusive, "YY YN YN"),
    (ExclusiveAccess, "YY NN NN"),
    (WriteExclusiveRegistrantsOnly, "YY YY YN"),
    (ExclusiveAccessRegistrantsOnly, "YY YY NN"),
    (WriteExclusiveAllRegistrants, "YY YY YN"),
    (ExclusiveAccessAllRegistrants, "YY YY NN"),
];

fn host(number: u16) -> HostId {
    HostId(u128::from(number).to_be_bytes())
}

/// Hosts 1, 2 and 3 are registered with keys 1, 2 and 3, and host 1 holds `kind`.
fn reserved(kind: ReservationType) -> State {
    let mut state = State::default();
    for number in 1..=3 {
        state.apply(host(number), Action::Register { new_key: number.into() }).unwrap();
    }
    state.apply(host(1), Action::Acquire { key: 1, kind }).unwrap();
    state
}

fn actions() -> impl Strategy<Value = Vec<(u16, Action)>> {
    let kind = proptest::sample::select(ReservationType::ALL);
    let action =
        (0..10, 0..3u64, 0..3u64, kind).prop_map(|(which, key, other, kind)| match which {
            0..=2 => Action::Register { new_key: other },
            3 => Action::Replace { key: (key > 0).then_some(key), new_key: other },
            4 => Action::Unregister { key: (key > 0).then_some(key) },
            5 | 6 => Action::Acquire { key, kind },
            7 => Action::Preempt { key, victim: other, kind },
            8 => Action::Release { key, kind },
            _ => Action::Clear { key },
        });
    proptest::collection::vec((1..5u16, action), 0..80)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn access_follows_the_standards_table_after_any_history(actions in actions()) {
        let mut state = State::default();
        // Who last got the reservation, tracked apart from the state under test.
        let mut acquirer = None;
        for (number, action) in actions {
            let before = state.clone();
            match state.apply(host(number), action) {
                Err(_) => prop_assert_eq!(&state, &before),
                Ok(notices) => {
                    prop_assert!(notices.iter().all(|&(told, _)| told != host(number)));
                    let counts = !matches!(action, Action::Acquire { .. } | Action::Release { .. });
                    prop_assert_eq!(state.generation, before.generation + u32::from(counts));
                    let holders_key = acquirer.and_then(|it| before.keys.get(&it).copied());
                    match action {
                        Action::Acquire { .. } if before.held.is_none() => acquirer = Some(host(number)),
                        Action::Preempt { victim, .. } if victim == 0 || Some(victim) == holders_key => {
                            acquirer = Some(host(number));
                        }
                        _ => {}
                    }
                }
            }
            prop_assert!(state.is_consistent());
            for asker in (1..=5).map(host) {
                let row = TABLE.iter().find(|(kind, _)| Some(*kind) == state.held.map(|it| it.kind));
                let column = match state.keys.contains_key(&asker) {
                    true if acquirer == Some(asker) => 0,
                    true => 3,
                    false => 6,
                };
                let expected = row.map_or("YY", |(_, row)| &row[column..column + 2]);
                let found = [Intent::Read, Intent::Write]
                    .map(|intent| if state.allows(&asker, intent) { 'Y' } else { 'N' });
                prop_assert_eq!(String::from_iter(found), expected);
            }
        }
    }
}

#[test]
fn only_a_registrant_with_its_own_key_changes_anything() {
    let kind = WriteExclusive;
    for (asker, key) in [(2, 1), (4, 1), (4, 0)] {
        for action in [
            Action::Replace { key: Some(key), new_key: 9 },
            Action::Unregister { key: Some(key) },
            Action::Acquire { key, kind },
            Action::Preempt { key, victim: 1, kind },
            Action::Release { key, kind },
            Action::Clear { key },
        ] {
            assert_eq!(reserved(kind).apply(host(asker), action), Err(CONFLICT), "{action:?}");
        }
    }
    assert_eq!(reserved(kind).apply(host(2), Action::Register { new_key: 9 }), Err(CONFLICT));
    assert_eq!(reserved(kind).apply(host(2), Action::Acquire { key: 2, kind }), Err(CONFLICT));
}

#[test]
fn releasing_tells_the_registrants_whom_the_reservation_let_in() {
    let released =
        vec![(host(2), Notice::RESERVATION_RELEASED), (host(3), Notice::RESERVATION_RELEASED)];
    for &kind in ReservationType::ALL {
        let mut state = reserved(kind);
        let told = state.apply(host(1), Action::Release { key: 1, kind }).unwrap();
        assert_eq!(state.held, None);
        assert_eq!(told, if kind.code() <= 2 { vec![] } else { released.clone() });
    }
    let wrong_type = Action::Release { key: 1, kind: ExclusiveAccess };
    assert_eq!(reserved(WriteExclusive).apply(host(1), wrong_type), Err(Status::INVALID_FIELD));
    let mut state = reserved(WriteExclusive);
    state.apply(host(2), Action::Release { key: 2, kind: WriteExclusive }).unwrap();
    assert!(state.is_holder(&host(1)));
}

#[test]
fn an_all_registrants_reservation_lasts_until_the_last_one_leaves() {
    for (kind, leavers) in [(WriteExclusiveRegistrantsOnly, 1), (WriteExclusiveAllRegistrants, 3)] {
        let mut state = reserved(kind);
        for number in 1..=leavers {
            assert!(state.held.is_some());
            state.apply(host(number), Action::Unregister { key: None }).unwrap();
        }
        assert_eq!(state.held, None);
    }
}

#[test]
fn preempting_takes_the_reservation_or_only_a_registration() {
    let preempt = |held, victim| {
        let mut state = reserved(held);
        let told =
            state.apply(host(2), Action::Preempt { key: 2, victim, kind: ExclusiveAccess })?;
        Ok((state.keys.values().copied().collect::<Vec<_>>(), state.held.unwrap().kind, told))
    };
    let evicted = |number| (host(number), Notice::REGISTRATION_PREEMPTED);
    let type_changed = (host(3), Notice::RESERVATION_RELEASED);
    let (single, all) = (WriteExclusive, WriteExclusiveAllRegistrants);
    assert_eq!(
        preempt(single, 1),
        Ok((vec![2, 3], ExclusiveAccess, vec![evicted(1), type_changed]))
    );
    assert_eq!(preempt(single, 3), Ok((vec![1, 2], single, vec![evicted(3)])));
    assert_eq!(preempt(single, 0), Err(Status::INVALID_FIELD));
    assert_eq!(preempt(single, 9), Err(CONFLICT));
    assert_eq!(preempt(all, 0), Ok((vec![2], ExclusiveAccess, vec![evicted(1), evicted(3)])));
    assert_eq!(preempt(all, 1), Ok((vec![2, 3], all, vec![evicted(1)])));
}

#[test]
fn clearing_removes_everything_and_tells_the_others() {
    let mut state = reserved(ExclusiveAccess);
    let told = state.apply(host(3), Action::Clear { key: 3 }).unwrap();
    assert_eq!(told, [1, 2].map(|number| (host(number), Notice::RESERVATION_PREEMPTED)));
    assert_eq!((state.keys.len(), state.held), (0, None));
}

#[test]
fn a_full_table_refuses_one_more_and_survives_a_restart() {
    let mut state = State { persistent: true, ..reserved(ExclusiveAccessRegistrantsOnly) };
    let registered = (4..2000)
        .take_while(|&it| state.apply(host(it), Action::Register { new_key: u64::MAX }).is_ok());
    assert_eq!(registered.count() + 3, MAX_REGISTRANTS);

    let root = tempfile::tempdir().unwrap();
    let store = PtplStore::lasting(Some(&StateDir::open(root.path()).unwrap()), Uuid::max());
    store.save(&state).unwrap();
    assert_eq!(store.load().unwrap(), state);
    store.save(&State { persistent: false, ..state }).unwrap();
    assert_eq!(store.load().unwrap(), State::default());
}
