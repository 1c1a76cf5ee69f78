//! A configuration with an error changes nothing, and says why.

use std::io::ErrorKind;
use std::time::Duration;

use nvmeof_target::{
    AnaGroup, AnaState, Config, ControllerId, Hosts, NamespaceConfig, Nguid, Nqn, Nsid,
    StaticController, SubsystemConfig, Uuid,
};
use tokio::time::timeout;

use crate::commands::{OK, run, write};
use crate::model::{Model, State};
use crate::rig::{Rig, address, host_nqn, memory, simulate};

fn subsystem(config: &mut Config) -> &mut SubsystemConfig {
    &mut config.subsystems[0]
}

fn add(config: &mut Config) -> &mut NamespaceConfig {
    subsystem(config).namespaces.push_mut(NamespaceConfig::new(memory()))
}

fn add_model(config: &mut Config, edit: fn(&mut State)) {
    let model = Model::new();
    edit(&mut model.state());
    add(config).backend = model.backend();
}

fn add_static(config: &mut Config, id: u16) -> &mut StaticController {
    let controller = StaticController::new(ControllerId(id), host_nqn(0));
    subsystem(config).static_controllers.push_mut(controller)
}

type Mistake = fn(&mut Config);

const MISTAKES: &[(&str, Mistake)] = &[
    ("4420 is listed twice", |it| it.ports.push(it.ports[0].clone())),
    ("disks is listed twice", |it| it.subsystems.push(it.subsystems[0].clone())),
    ("there is no subsystem", |it| it.ports[0].subsystems = Some([host_nqn(9)].into())),
    ("no state for ANA group", |it| _ = it.ports[0].ana.insert(AnaGroup::LAST, AnaState(9))),
    ("cannot listen on tcp:", |it| it.ports[1].address = "tcp://127.0.0.1:1".parse().unwrap()),
    ("kept for discovery", |it| subsystem(it).nqn = Nqn::discovery()),
    ("no range", |it| subsystem(it).controller_ids = ControllerId(9)..=ControllerId(1)),
    ("its serial", |it| subsystem(it).serial = Some("x".repeat(21))),
    ("its model", |it| subsystem(it).model = Some("é".to_owned())),
    ("is outside", |it| _ = add_static(it, 0)),
    ("7 is listed twice", |it| (0..2).for_each(|_| _ = add_static(it, 7))),
    ("no port", |it| add_static(it, 7).port = Some(address(9))),
    ("not allowed", |it| {
        add_static(it, 7);
        subsystem(it).hosts = Hosts::Only([].into());
    }),
    ("two namespaces have nsid 1", |it| add(it).nsid = Some(Nsid(1))),
    ("from 1 to 4294967294", |it| add(it).nsid = Some(Nsid::BROADCAST)),
    ("same eui64", |it| (0..2).for_each(|_| add(it).eui64 = Some([1; 8]))),
    ("not 520", |it| add(it).block_size = Some(520)),
    ("uuid cannot be all zeros", |it| add(it).uuid = Some(Uuid::nil())),
    ("nguid cannot be all zeros", |it| add(it).nguid = Nguid::Fixed([0; 16])),
    ("same uuid", |it| (0..2).for_each(|_| add(it).uuid = Some(Uuid::max()))),
    ("same nguid", |it| (0..2).for_each(|_| add(it).nguid = Nguid::Fixed([1; 16]))),
    ("same backend", |it| add(it).backend = subsystem(it).namespaces[0].backend.clone()),
    ("another disk", |it| {
        subsystem(it).namespaces.clear();
        add(it).nsid = Some(Nsid(1));
    }),
    ("less than one block", |it| add_model(it, |state| state.size = 0)),
    ("does not support", |it| add_model(it, |state| state.block_size = 520)),
    ("512 to 131072", |it| add_model(it, |state| state.block_size = 256 << 10)),
    ("cannot open namespace 2", |it| add_model(it, |it| it.open_error = Some(ErrorKind::Other))),
];

#[test]
fn every_mistake_is_named_and_changes_nothing() {
    simulate(async {
        let rig = Rig::new(memory()).await;
        let mut host = rig.host(0, 0).await;
        let ports = rig.target.ports();
        for (cause, mistake) in MISTAKES {
            // Changes that are fine come with it, and must not be made either.
            let mut config = rig.config.clone();
            config.subsystems[0].namespaces[0].read_only = true;
            config.ports[0].ana.insert(AnaGroup::FIRST, AnaState::INACCESSIBLE);
            config.ports[1].address = address(2);
            mistake(&mut config);
            let error = rig.target.apply(config).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            assert_eq!(rig.target.ports(), ports, "{cause}");
            assert_eq!(run(&mut host.raw, write(0, 1, 1)).await, OK, "{cause}");
        }
        assert!(timeout(Duration::from_secs(1), host.controller.next_event()).await.is_err());
    });
}
