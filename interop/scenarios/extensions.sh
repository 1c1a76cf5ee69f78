# shellcheck shell=bash
# What reaches a host from a backend: a zoned example, a drive's own commands, and geometry.

# QEMU's drive has these namespaces. The server gives them the ids 1 to 5.
declare -A DRIVE=([plain]=11 [zoned]=12 [protected]=13 [extended]=14 [wide]=15)

find_own() {
  local path
  path=$(grep -lx "${DRIVE[$1]}" /sys/block/nvme*/nsid) && path=${path%/nsid} &&
    true <"/dev/${path##*/}" && echo "/dev/${path##*/}"
}

# usage: own KIND. Prints the drive's own block device.
own() { eventually find_own "$1"; }

generic() { own "$1" | sed s/nvme/ng/; }

# The drive's controller stays.
hang_up() {
  nvme disconnect -n "$NQN"
  eventually refused 'no controller' controller_with subsysnqn "$NQN"
}

# usage: zones_work DISK. Its zones have 4 MiB.
zones_work() {
  local queue=/sys/block/${1#/dev/}/queue
  contains "$queue/zoned" host-managed
  contains "$queue/chunk_sectors" 8192
  equal "$(blockdev --getro "$1")" 0
  equal "$(blkzone report "$1" | grep -c '(em)')" "$(<"$queue/nr_zones")"
  fio --filename "$1" --direct 1 --zonemode zbd --ioengine libaio --iodepth 8 --thread \
    --verify crc32c --verify_fatal 1 --verify_state_save 0 --output-format json --output "$WORK/fio.json" \
    --name large --rw write --bs 1m --size 8m \
    --name small --rw randwrite --bs 16k --offset 8m --size 8m --io_size 2m --stonewall
  holds '.jobs | all(.error == 0 and .write.io_bytes > 0 and .read.io_bytes > 0)' <"$WORK/fio.json"
  prints '\(fu\)' blkzone report --count 1 "$1"
  blkzone reset "$1"
  blkzone open --offset 8192 --count 1 "$1"
  blkzone finish --offset 16384 --count 1 "$1"
  equal "$(blkzone report --count 3 "$1" | grep -oE '\((em|oe|fu)\)' | xargs)" '(em) (oe) (fu)'
  head -c 4096 /dev/urandom >/tmp/block
  prints 'LBA 400$' nvme zns zone-append "$1" --zslba 1024 --data-size 4096 --data /tmp/block
  dd if="$1" bs=4096 skip=1024 count=1 iflag=direct status=none | cmp - /tmp/block
  refused 'Zone Invalid Write' nvme write "$1" --start-block 5 --data-size 4096 --data /tmp/block --force
}

example_is_zoned() {
  use_transport tcp
  zoned "$(url 4420)" >"$WORK/zoned.out" &
  trap 'kill $!' EXIT
  eventually grep -q serving "$WORK/zoned.out"
  NQN=nqn.2026-12.example:zoned
  connect 4420 -i 2
  zones_work "$(disk)"
  disconnect
}

passes_through() {
  modprobe nvme
  {
    port_table "$(url 4420)"
    subsystem_table
    namespace_table "nvme:$(generic plain)" 'admin_opcodes = [0x80]'
    for kind in zoned protected extended wide; do namespace_table "nvme:$(generic $kind)"; done
  } | write_config
  start_server
  connect 4420 -i 2
}

# Linux gives a protected namespace a size only over RDMA.
moves_data() {
  verified_io "$(disk 1)" 8 --iodepth 8 --name mixed --size 8m --bsrange 4k-1m
  for nsid in 3 4 5; do
    head -c 2M /dev/urandom >/tmp/sample
    dd if=/tmp/sample of="$(disk $nsid)" bs=1M oflag=direct conv=fsync status=none
    dd if="$(disk $nsid)" bs=1M count=2 iflag=direct status=none | cmp - /tmp/sample
  done
}

has_the_drives_logs() {
  local own
  own=$(nvme smart-log "$(generic plain)" --output-format json | jq -c '[.temperature, .host_write_commands]')
  reports ".temperature > 273 and [.temperature, .host_write_commands] == $own" \
    smart-log "$(disk 1)" --namespace-id 1
  eventually reports ".temperature == ${own}[0]" smart-log "$(disk 1)"
}

# usage: block_with GUARD. Writes zeros, whose guard is 0, with the reference tag 7 to /tmp/block.
block_with() { { head -c 512 /dev/zero && printf '%b\0\0\0\0\0\7' "$1"; } >/tmp/block; }

# usage: on_block NSID OPCODE PRINFO OPTION...
on_block() {
  nvme io-passthru "$(disk "$1" | sed s/nvme/ng/)" --namespace-id "$1" --opcode "$2" --cdw10 7 \
    --cdw12 $(($3 << 26)) --cdw14 7 --data-len 520 "${@:4}"
}

guards_are_checked() {
  local nsid put=(--write --input-file /tmp/block)
  expect_in_kernel_log 'unchecked metadata buffer' 'sct 0x2 / sc 0x82' 'protection error' 'I/O error'
  expect_in_server_log 'Guard'
  for nsid in 3 4; do
    reports '.dps == 1 and .flbas >= 16' id-ns "$(disk $nsid)"
    block_with '\0\0'
    on_block $nsid 1 5 "${put[@]}"
    on_block $nsid 2 5 --read --raw-binary 2>/dev/null | cmp -n 520 - /tmp/block
    block_with '\1\2'
    refused 'Guard Check' on_block $nsid 1 5 "${put[@]}"
    # Unchecked, the damaged tag reaches the media.
    on_block $nsid 1 0 "${put[@]}"
    refused 'Guard Check' on_block $nsid 2 5 --read
    refused 'Invalid or incomplete' dd if="$(disk $nsid)" bs=512 skip=7 count=1 iflag=direct
  done
}

stays_in_its_namespace() {
  local disk
  disk=$(disk 3)
  for opcode in 0x0d 0x10 0x80 0x84 0xc0; do
    refused 'Invalid Command Opcode' nvme admin-passthru "$disk" --namespace-id 3 --opcode $opcode
  done
  refused 'Invalid Command Opcode' nvme io-passthru "$disk" --namespace-id 3 --opcode 0x80
  # The drive would write beyond a buffer that is too short.
  refused 'SGL Length' nvme io-passthru "$disk" --namespace-id 3 --opcode 2 --cdw12 7 --data-len 520 --read
  disk=$(disk 1)
  round_trip "$disk"
  refused 'Invalid Format' nvme format "$disk" --namespace-id 1 --lbaf 4 --force
  nvme format "$disk" --namespace-id 1 --force
  dd if="$disk" bs=64K count=1 iflag=direct status=none | cmp -n 65536 - /dev/zero
  hang_up
  stop_server
}

# usage: sizes_of DISK
sizes_of() { blockdev --getss --getpbsz --getiomin --getioopt "$1" | xargs; }

geometry_is_the_kernel_targets() {
  local device theirs kernel=nqn.2026-12.example:kernel
  rm -r "$WORK/state"
  expect_in_kernel_log 'nvmet'
  modprobe -a sd_mod
  modprobe scsi_debug dev_size_mb=16 physblk_exp=3 opt_blks=2048
  device=/dev/$(eventually find_scsi_disk)
  nvmet_serve "$TRANSPORT" "$ADDRESS" 4421 $kernel "$device"
  NQN=$kernel connect 4421 -i 1
  theirs=$(sizes_of "$(disk 1)")
  equal "$theirs" '512 4096 4096 1048576'
  NQN=$kernel hang_up
  rm /sys/kernel/config/nvmet/ports/4421/subsystems/*
  rmdir /sys/kernel/config/nvmet/{ports/4421,subsystems/$kernel{/namespaces/1,}}

  truncate -s 320M "$WORK"/{xfs,other}.img
  # As the packaged service has it.
  # shellcheck disable=SC2034 # start_server reads it.
  LAUNCHER=(setpriv --bounding-set -sys_admin)
  start_server --listen "$(url 4420)" "$device" "$WORK/xfs.img" "$(own plain)" "$WORK/other.img"
  connect 4420 -i 1
  equal "$(sizes_of "$(disk 1)")" "$theirs"
}

find_scsi_disk() { (cd /sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*/block && compgen -G 'sd?'); }

mkfs_is_quiet() {
  equal "$(mkfs.xfs -qK "$(disk 2)" 2>&1)" ''
  eventually reports '.nsfeat % 2 == 1 and .nuse > 0 and .nuse < .nsze / 2' id-ns "$(disk 2)"
}

optional_commands_work() {
  local disk
  disk=$(disk 4)
  expect_in_kernel_log 'sct 0x2 / sc 0x81' 'medium error'
  round_trip "$disk"
  prints 'NLSD\): 1$' nvme get-lba-status "$disk" --namespace-id 4 --max-dw 63 --action 2
  nvme write-uncor "$disk" --start-block 64 --block-count 0
  refused 'No data available' dd if="$disk" bs=512 skip=64 count=1 iflag=direct
  round_trip "$disk"
  nvme set-feature "$disk" --namespace-id 4 --feature-id 0x84 --value 1
  eventually contains "/sys/block/${disk#/dev/}/ro" 1
  nvme set-feature "$disk" --namespace-id 4 --feature-id 0x84 --value 0
  eventually contains "/sys/block/${disk#/dev/}/ro" 0
  prints "timestamp is : $(date +%s | cut -c1-6)" nvme get-feature "$disk" --feature-id 0x0e --human-readable
}

a_block_device_has_its_drives_health() {
  local kelvins
  kelvins=$(nvme smart-log "$(generic plain)" --output-format json | jq .temperature)
  eventually reports ".temperature == $kelvins" smart-log "$(disk 3)"
  hang_up
  stop_server
  rm -r "$WORK/state"
  start_server --listen "$(url 4420)" "$(own plain)"
  connect 4420 -i 1
  eventually reports ".temperature == $kelvins and .avail_spare == 0" smart-log "$(disk 1)"
  hang_up
  stop_server
  rmmod nvme scsi_debug
}

check "the zoned example passes blkzone and verified fio" example_is_zoned
require "a drive's namespaces are passed through" passes_through
check "plain and protected formats move data" moves_data
check "a zoned drive passes blkzone and verified fio" zones_work "$(disk 2)"
check "the SMART log is the drive's" has_the_drives_logs
check "a damaged guard tag is a guard error" guards_are_checked
require "only listed commands reach beyond the namespace" stays_in_its_namespace
require "a 512e device has the sizes that nvmet gives it" geometry_is_the_kernel_targets
check "mkfs.xfs prints no warning on a file, which is thin" mkfs_is_quiet
check "Get LBA Status, Write Uncorrectable, write protection and the Timestamp" optional_commands_work
check "an NVMe block device reports its drive's health" a_block_device_has_its_drives_health
