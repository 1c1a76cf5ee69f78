//! Subsystems whose hosts create, attach, format and delete namespaces.

use std::time::Instant;

use nvme_proto::admin::{
    AttachmentAction, FormatNvm, ManagementAction, NamespaceAttachment, NamespaceManagement,
    NewNamespace, Sanitize, SanitizeAction, SecureErase,
};
use nvme_proto::identify::{
    Cns, ControllerList, IdentifyController, IdentifyNamespace, NamespaceList,
    OptionalAdminCommands,
};
use nvme_proto::log::{LogId, SanitizeLog};
use nvme_proto::{ControllerId, Lba, Nsid, Opcode, Status, SubmissionEntry};
use nvmeof_host::{Buffer, Controller, Error, Namespace};
use rustix::process::Signal;
use zerocopy::IntoBytes;

use crate::harness::{HOST, Scratch, Server, until};
use crate::mounts::Mount;
use crate::volumes::{names, serve_pool};

const MANAGEMENT: &str = "management = { pool = 'fast', capacity = '4MiB', max_nsid = 3 }\n";
const MIB: u64 = 1 << 20;

/// What a command gave: its result, or the code of its status.
type Answer = Result<u32, Status>;

async fn try_send(host: &Controller, entry: SubmissionEntry, data: &[u8]) -> Result<Answer, Error> {
    let completion = host.execute(entry, Buffer::copy_of(data)).await?.completion;
    let status = completion.status();
    Ok(if status.is_success() { Ok(completion.dword0()) } else { Err(status.code()) })
}

async fn send(host: &Controller, entry: SubmissionEntry, data: &[u8]) -> Answer {
    try_send(host, entry, data).await.expect("the server answers")
}

fn creation(blocks: u64, format: u8) -> (SubmissionEntry, NewNamespace) {
    let mut new = NewNamespace::default();
    (new.nsze, new.ncap, new.flbas) = (blocks.into(), blocks.into(), format);
    (NamespaceManagement::new(ManagementAction::Create, Nsid::NONE).emit(), new)
}

fn deletion(nsid: u32) -> SubmissionEntry {
    NamespaceManagement::new(ManagementAction::Delete, Nsid(nsid)).emit()
}

async fn create(host: &Controller, blocks: u64, format: u8) -> Answer {
    let (entry, new) = creation(blocks, format);
    send(host, entry, new.as_bytes()).await
}

async fn attach(host: &Controller, nsid: u32, is_attached: bool, to: ControllerId) -> Answer {
    let action = if is_attached { AttachmentAction::Attach } else { AttachmentAction::Detach };
    let list = ControllerList::from_iter([to]);
    send(host, NamespaceAttachment::new(action, Nsid(nsid)).emit(), list.as_bytes()).await
}

async fn format(host: &Controller, nsid: u32, index: u8, erase: SecureErase) -> Answer {
    let mut command = FormatNvm::new(Nsid(nsid), index);
    command.secure_erase = erase;
    send(host, command.emit(), &[]).await
}

async fn sanitize(host: &Controller, action: SanitizeAction) -> Answer {
    send(host, Sanitize::new(action).emit(), &[]).await
}

async fn allocated(host: &Controller) -> Vec<u32> {
    let list = host.identify::<NamespaceList>(Cns::ALLOCATED_NAMESPACES, Nsid::NONE).await;
    list.expect("it has that list").iter().map(|it| it.0).collect()
}

async fn identity(host: &Controller) -> Box<IdentifyController> {
    host.identify(Cns::CONTROLLER, Nsid::NONE).await.expect("the server answers")
}

async fn connect(server: &Server, host: &str) -> Controller {
    server.connect_as(host).await.expect("any host is admitted")
}

/// The one namespace of a new host's, with sevens in its first 4 KiB.
async fn written(server: &Server) -> (Controller, Namespace) {
    let host = connect(server, HOST).await;
    let nsid = create(&host, 2048, 0).await.expect("there is room");
    assert_eq!(attach(&host, nsid, true, host.id()).await, Ok(0));
    let (host, disk) = server.open(nsid).await;
    disk.write(Lba(0), &[7; 4096]).await.expect("it is up");
    (host, disk)
}

#[tokio::test]
async fn what_hosts_make_is_within_the_capacity_and_survives_a_restart() {
    let scratch = Scratch::new();
    let server = serve_pool(&scratch, MANAGEMENT);
    let (file, (host, disk)) = (scratch.read("a.toml"), written(&server).await);
    let formats =
        host.identify::<IdentifyNamespace>(Cns::NAMESPACE, Nsid::BROADCAST).await.unwrap();
    assert_eq!((formats.nlbaf, formats.lbaf[1].block_size()), (1, Some(4096)));
    for (blocks, format, answer) in [
        (0, 0, Err(Status::INVALID_FIELD)),
        (1, 2, Err(Status::INVALID_FORMAT)),
        (769, 1, Err(Status::NAMESPACE_INSUFFICIENT_CAPACITY)),
        (u64::MAX, 1, Err(Status::NAMESPACE_INSUFFICIENT_CAPACITY)),
        (256, 1, Ok(2)),
        (2048, 0, Ok(3)),
        (1, 0, Err(Status::NAMESPACE_ID_UNAVAILABLE)),
    ] {
        assert_eq!(create(&host, blocks, format).await, answer, "{blocks} blocks");
    }
    let it = identity(&host).await;
    assert_eq!(
        (it.tnvmcap.get(), it.unvmcap.get(), it.nn.get()),
        ((4 * MIB).into(), MIB.into(), 3)
    );

    let other = connect(&server, "other").await;
    assert_eq!(attach(&host, 2, true, other.id()).await, Ok(0));
    assert_eq!(attach(&host, 2, true, other.id()).await, Err(Status::NAMESPACE_ALREADY_ATTACHED));
    assert_eq!(attach(&host, 2, false, host.id()).await, Err(Status::NAMESPACE_NOT_ATTACHED));
    assert_eq!(
        attach(&host, 2, true, ControllerId(999)).await,
        Err(Status::CONTROLLER_LIST_INVALID)
    );
    let list = host.identify::<ControllerList>(Cns::NAMESPACE_CONTROLLERS, Nsid(2)).await.unwrap();
    assert_eq!(Vec::from_iter(list.iter()), [other.id()]);
    assert_eq!(scratch.read("a.toml"), file);

    scratch.admin("reload");
    scratch.admin("namespace add disks null:1M --host nobody");
    assert_eq!(scratch.read("a.toml").matches("backend").count(), 1);
    let identifiers = disk.info().identifiers;
    drop(server);
    let server = scratch.serve("--config a.toml");
    let ((host, disk), other) = (server.open(1).await, connect(&server, "other").await);
    assert_eq!(
        (*disk.read(Lba(0), 8).await.unwrap() == [7; 4096], disk.info().identifiers),
        (true, identifiers)
    );
    assert_eq!(
        (allocated(&host).await, other.namespaces().await.unwrap()),
        (vec![1, 2, 3], vec![Nsid(2)])
    );
    assert_eq!(send(&host, deletion(Nsid::BROADCAST.0), &[]).await, Ok(0));
    assert!(allocated(&host).await.is_empty() && names(&scratch).is_empty());
}

#[tokio::test]
async fn an_id_is_used_again_only_when_no_host_holds_it() {
    let scratch = Scratch::new();
    let server = serve_pool(&scratch, MANAGEMENT);
    let host = connect(&server, HOST).await;
    assert_eq!(create(&host, 8, 0).await, Ok(1));
    assert_eq!(attach(&host, 1, true, host.id()).await, Ok(0));
    assert_eq!(host.namespaces().await.unwrap(), [Nsid(1)]);
    assert_eq!(send(&host, deletion(1), &[]).await, Ok(0));
    assert_eq!(create(&host, 8, 0).await, Ok(2));
    assert_eq!(host.namespaces().await.unwrap(), []);
    assert_eq!(create(&host, 8, 0).await, Ok(1));
}

#[tokio::test]
async fn only_its_own_host_can_name_a_controller_that_has_gone() {
    let scratch = Scratch::new();
    let server = serve_pool(&scratch, MANAGEMENT);
    let old = connect(&server, HOST).await;
    assert_eq!(create(&old, 8, 0).await, Ok(1));
    scratch.admin(&format!("host disconnect {HOST}"));
    until("it has gone", || scratch.admin("status --interval 0").contains("no host is connected"));
    let (host, other) = (connect(&server, HOST).await, connect(&server, "other").await);
    assert_eq!(attach(&other, 1, true, old.id()).await, Err(Status::CONTROLLER_LIST_INVALID));
    assert_eq!(attach(&host, 1, true, old.id()).await, Ok(0));
    assert_eq!(host.namespaces().await.unwrap(), [Nsid(1)]);
}

#[tokio::test]
async fn hosts_touch_nothing_of_the_operators_and_other_subsystems_refuse() {
    let scratch = Scratch::new();
    let more = "[[subsystem]]\nnqn = 'plain'\nallow_any_host = true\n";
    let mut server = serve_pool(&scratch, &format!("{MANAGEMENT}{more}"));
    scratch.admin("volume create fast/a --size 1M --subsystem disks");
    let (host, disk) = server.open(1).await;
    disk.write(Lba(0), &[7; 512]).await.unwrap();
    for answer in [
        send(&host, deletion(1), &[]).await,
        attach(&host, 1, false, host.id()).await,
        format(&host, 1, 0, SecureErase::None).await,
    ] {
        assert_eq!(answer, Err(Status::INVALID_NAMESPACE));
    }
    assert_eq!(
        format(&host, Nsid::BROADCAST.0, 0, SecureErase::None).await,
        Err(Status::INVALID_FIELD)
    );
    assert_eq!(sanitize(&host, SanitizeAction::BlockErase).await, Err(Status::OPERATION_DENIED));
    assert_eq!(send(&host, deletion(Nsid::BROADCAST.0), &[]).await, Ok(0));
    assert_eq!(
        (identity(&host).await.sanicap.get(), &*disk.read(Lba(0), 1).await.unwrap()),
        (0, &[7; 512][..])
    );

    assert_eq!(create(&host, 8, 0).await, Ok(2));
    let made = &names(&scratch)[1];
    for (command, cause) in [
        ("namespace remove disks 2", "was made by a host"),
        (&format!("volume resize {made} --size 1G"), "which a host has made"),
        (&format!("volume delete {made}"), "use --force"),
    ] {
        assert!(scratch.admin_fails(command).contains(cause), "{command}");
    }
    scratch.admin(&format!("volume delete {made} --force"));
    assert_eq!((allocated(&host).await, names(&scratch)), (vec![1], vec!["fast/a".into()]));

    server.nqn = "plain".parse().unwrap();
    let host = connect(&server, HOST).await;
    assert!(!host.identity().oacs.contains(OptionalAdminCommands::NAMESPACE_MANAGEMENT));
    assert_eq!(create(&host, 8, 0).await, Err(Status::INVALID_OPCODE));
    assert_eq!(sanitize(&host, SanitizeAction::BlockErase).await, Err(Status::INVALID_OPCODE));
}

#[tokio::test]
async fn format_erases_and_changes_the_block_size_under_no_other_host() {
    let scratch = Scratch::new();
    let server = serve_pool(&scratch, MANAGEMENT);
    let ((host, disk), other) = (written(&server).await, connect(&server, "other").await);
    assert_eq!(attach(&host, 1, true, other.id()).await, Ok(0));
    assert_eq!(format(&host, 1, 1, SecureErase::None).await, Err(Status::OPERATION_DENIED));
    assert_eq!(format(&host, 1, 0, SecureErase::Cryptographic).await, Err(Status::INVALID_FIELD));
    assert_eq!(*disk.read(Lba(0), 8).await.unwrap(), [7; 4096]);
    assert_eq!(format(&host, 1, 0, SecureErase::UserData).await, Ok(0));
    assert_eq!(*disk.read(Lba(0), 8).await.unwrap(), [0; 4096]);

    disk.write(Lba(0), &[7; 4096]).await.unwrap();
    assert_eq!(attach(&host, 1, false, other.id()).await, Ok(0));
    assert_eq!(format(&host, 1, 1, SecureErase::None).await, Ok(0));
    let (_host, formatted) = server.open(1).await;
    assert_eq!(*formatted.read(Lba(0), 1).await.unwrap(), [0; 4096]);
    assert_eq!(
        (formatted.info().blocks, formatted.info().identifiers),
        (256, disk.info().identifiers)
    );
}

#[tokio::test]
async fn sanitize_erases_what_is_detached_too_and_claims_no_more_than_it_does() {
    let scratch = Scratch::new();
    let Some(_mount) = Mount::of(&scratch, "xfs", 320 * MIB) else { return };
    let server = serve_pool(&scratch, MANAGEMENT);
    let (host, disk) = written(&server).await;
    let snapshot = format!("{}@kept", names(&scratch)[0]);
    scratch.admin(&format!("volume snapshot {snapshot}"));
    for answer in [
        sanitize(&host, SanitizeAction::BlockErase).await,
        format(&host, 1, 0, SecureErase::UserData).await,
        send(&host, deletion(1), &[]).await,
    ] {
        assert_eq!(answer, Err(Status::OPERATION_DENIED));
    }
    scratch.admin(&format!("volume delete {snapshot}"));
    for action in [SanitizeAction::CryptoErase, SanitizeAction::Overwrite] {
        assert_eq!(sanitize(&host, action).await, Err(Status::INVALID_FIELD));
    }
    assert_eq!(*disk.read(Lba(0), 8).await.unwrap(), [7; 4096]);
    assert_eq!(attach(&host, 1, false, host.id()).await, Ok(0));
    assert_eq!(sanitize(&host, SanitizeAction::BlockErase).await, Ok(0));
    assert_eq!(attach(&host, 1, true, host.id()).await, Ok(0));
    assert_eq!(*disk.read(Lba(0), 8).await.unwrap(), [0; 4096]);
    let log = host.log::<SanitizeLog>(LogId::SANITIZE_STATUS, Nsid::NONE).await.unwrap();
    assert_eq!((log.sstat.get(), log.scdw10.get()), (1, 2));
}

#[tokio::test]
async fn a_self_test_fails_while_the_pool_is_gone() {
    let scratch = Scratch::new();
    let server = serve_pool(&scratch, MANAGEMENT);
    let host = connect(&server, HOST).await;
    let mut short = [0; 64];
    (short[0], short[40]) = (Opcode::DEVICE_SELF_TEST.0, 1);
    let short: SubmissionEntry = zerocopy::transmute!(short);
    assert_eq!(send(&host, short, &[]).await, Ok(0));
    std::fs::remove_dir(scratch.path("mnt")).unwrap();
    assert_eq!(send(&host, short, &[]).await, Ok(0));
    let log = host.log::<[u8; 564]>(LogId(6), Nsid::NONE).await.unwrap();
    assert_eq!([log[4], log[32], log[60]], [0x16, 0x10, 0x0f]);
}

#[tokio::test]
async fn no_kill_leaves_a_volume_without_a_namespace_or_the_reverse() {
    let scratch = Scratch::new();
    let mut server =
        serve_pool(&scratch, "management = { pool = 'fast', capacity = '1GiB', max_nsid = 99 }\n");
    for round in 0..12 {
        let (host, started) = (connect(&server, HOST).await, Instant::now());
        let nsid = create(&host, 2048, 0).await.unwrap();
        let (delay, before) = (started.elapsed().mul_f64(fastrand::f64()), allocated(&host).await);
        let killer = tokio::task::spawn_blocking(move || {
            std::thread::sleep(delay);
            server.signal(Signal::KILL);
            server.wait()
        });
        let ((entry, new), is_creation) = (creation(2048, 0), round % 2 == 0);
        let answer = match is_creation {
            true => try_send(&host, entry, new.as_bytes()).await,
            false => try_send(&host, deletion(nsid), &[]).await,
        };
        killer.await.unwrap();

        server = scratch.serve("--config a.toml");
        let after = allocated(&connect(&server, HOST).await).await;
        let wanted = if is_creation { before.len() + 1 } else { before.len() - 1 };
        assert!(
            after.len() == wanted || after == before && !matches!(answer, Ok(Ok(_))),
            "{after:?}"
        );
        until("each volume is a namespace", || names(&scratch).len() == after.len());
        assert!(!scratch.admin("status --interval 0").contains("missing"));
    }
}
