//! Copy is atomic against the writes to its source.

use nvme_proto::Lba;
use nvme_proto::nvm::{BlockCount, CopyCommand, CopyRange, NvmCommand, RangeCount};
use nvmeof_transport::Buffer;
use zerocopy::IntoBytes;

use crate::commands::*;
use crate::model::Model;
use crate::rig::{NSID, Rig, settle, simulate};

/// Copies blocks 0 and 1, as two ranges, to blocks 8 and 9.
fn copy_both() -> Command {
    let command = CopyCommand::new(NSID, Lba(8), RangeCount::new(2).unwrap());
    let sources = [0, 1].map(|lba| CopyRange::new(Lba(lba), BlockCount::ONE));
    (NvmCommand::Copy(command).emit(), Buffer::copy_of(sources.as_bytes()))
}

#[test]
fn a_copy_takes_all_of_a_write_to_its_source_or_none() {
    for (is_copy_first, expected) in [(true, 1), (false, 2)] {
        simulate(async {
            let model = Model::holding(&[1, 1]);
            let rig = Rig::new(model.backend()).await;
            let (mut first, mut second) = (rig.host(0, 0).await, rig.host(1, 1).await);
            let mut commands = [copy_both(), write(0, 2, 2)];
            commands.rotate_left(usize::from(!is_copy_first));
            let [earlier, later] = commands;
            model.stall(expected);
            let earlier = send(&mut first.raw, [earlier]).await;
            settle().await;
            let later = send(&mut second.raw, [later]).await;
            settle().await;
            model.release();
            assert_eq!(reap(&mut first.raw, earlier).await, [OK]);
            assert_eq!(reap(&mut second.raw, later).await, [OK]);
            assert_eq!([model.value(8), model.value(9)], [expected; 2]);
        });
    }
}

#[test]
fn a_copy_holds_up_no_block_between_its_ranges() {
    simulate(async {
        let model = Model::holding(&[1, 1]);
        let rig = Rig::new(model.backend()).await;
        let (mut copier, mut writer) = (rig.host(0, 0).await, rig.host(1, 1).await);
        model.stall(1);
        let copying = send(&mut copier.raw, [copy_both()]).await;
        settle().await;
        assert_eq!(run_all(&mut writer.raw, [write(4, 1, 2), compare(0, 2, 1)]).await, [OK; 2]);
        model.release();
        assert_eq!(reap(&mut copier.raw, copying).await, [OK]);
    });
}
