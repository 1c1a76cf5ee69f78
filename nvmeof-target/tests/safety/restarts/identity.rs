//! Two disks, or two hosts, are not taken for one.

use std::sync::Arc;

use nvme_proto::nvm::PersistChange::Enable;
use nvme_proto::nvm::ReservationType::ExclusiveAccess;
use nvmeof_target::{Adoption, StateDir, Uuid};

use super::*;
use crate::commands::*;
use crate::rig::{NSID, address, host_options, simulate, subsystem_nqn};

fn uuids(server: &Server) -> Vec<Uuid> {
    server.namespaces().iter().map(|it| it.uuid).collect()
}

#[test]
fn drives_with_one_wwid_get_two_uuids_and_the_first_keeps_its_own() {
    simulate(async {
        let [first, second] = ["1", "2"].map(|serial_number| {
            let disk = Model::named("cheap");
            disk.state().serial_number = Some(serial_number.to_owned());
            disk
        });
        let plain = uuids(&Server::new([unnumbered(&Model::named("cheap"))]).await);
        let server = Server::new([unnumbered(&first)]).await;
        assert_eq!(uuids(&server), plain);
        let server = server.restart([&second, &first].map(unnumbered)).await;
        let both = uuids(&server);
        assert!(both[0] == plain[0] && both[1] != plain[0], "{both:?}");
        assert_eq!(uuids(&server.restart([numbered(7, &second)]).await), both[1..]);
    });
}

#[test]
fn a_clone_gets_new_identifiers_and_a_moved_server_keeps_its_own() {
    for how in [Adoption::Moved, Adoption::Cloned] {
        simulate(async {
            let disk = Model::named("a");
            let original = Server::new([unnumbered(&disk)]).await;
            let before = uuids(&original);
            let state = original.end(End::Reboot, &mut []).await;
            let nqn = StateDir::open(state.path()).unwrap().default_nqn();
            let adopted = StateDir::adopt(state.path(), how).unwrap().default_nqn();
            let server = Server::start(state, [unnumbered(&disk)]).await;
            let after = uuids(&server);
            assert_eq!([adopted == nqn, after == before], [how == Adoption::Moved; 2]);
            assert_eq!(uuids(&server.restart([unnumbered(&disk)]).await), after);
        });
    }
}

#[test]
fn two_names_with_one_host_id_fence_each_other() {
    simulate(async {
        let disk = Model::named("a");
        let connect = async |server: &Server, name| {
            let mut options = host_options(name);
            options.host_id = host_options(0).host_id;
            let (fabric, nqn) = (Arc::new(server.rig.fabric.clone()), subsystem_nqn());
            let controller = Controller::connect(fabric, address(0), &nqn, &options).await.unwrap();
            let queue = controller.open_raw_queue(8, None).await.unwrap();
            (controller.open_queue(8).await.unwrap().namespace(NSID).await.unwrap(), queue)
        };
        let server = Server::new([unnumbered(&disk)]).await;
        let (holder, _) = connect(&server, 0).await;
        holder.register(1, Enable).await.unwrap();
        holder.acquire(1, ExclusiveAccess).await.unwrap();

        let server = server.restart([unnumbered(&disk)]).await;
        let (mut first, mut second) = (connect(&server, 0).await, connect(&server, 1).await);
        let conflict = lasting(Status::RESERVATION_CONFLICT);
        assert_eq!(run(&mut second.1, write(0, 1, 1)).await, conflict);
        second.0.register(2, Enable).await.unwrap();
        assert_eq!(run(&mut second.1, write(0, 1, 1)).await, conflict);
        assert_eq!(run(&mut first.1, write(0, 1, 1)).await, OK);
        second.0.preempt_and_abort(2, 1, ExclusiveAccess).await.unwrap();
        assert_eq!(run(&mut first.1, write(0, 1, 1)).await, conflict);
        assert_eq!(run(&mut second.1, write(0, 1, 1)).await, OK);
    });
}
