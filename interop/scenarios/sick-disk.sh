# shellcheck shell=bash
# One namespace's drive hangs, is pulled and comes back, while verified I/O runs on another.

HEALTHY=$WORK/healthy.img DRIVE=$WORK/drive SAMPLE=$WORK/sample
SCSI_DEBUG=/sys/bus/pseudo/drivers/scsi_debug
IO_TIMEOUT=/sys/module/nvme_core/parameters/io_timeout

admin() { reference-server "$@" --config "$CONFIG"; }

expect_sick_drive() {
  expect_lost_connection
  expect_in_kernel_log 'I/O error, dev sd' 'Buffer I/O error on dev sd' 'callbacks suppressed'
  expect_in_server_log 'its device is gone' 'Read failed on namespace 2'
}

# Prints the drive's name, like sda.
drive() {
  local found=(/sys/bus/pseudo/devices/adapter0/host*/target*/*/block/*)
  [[ -b /dev/${found[0]##*/} ]] && echo "${found[0]##*/}"
}

# It gets a link, as udev would give it one under /dev/disk/by-id.
plug_in() {
  local host=(/sys/bus/pseudo/devices/adapter0/host*)
  echo '- - -' >"/sys/class/scsi_host/${host[0]##*/}/scan"
  ln -sf "/dev/$(eventually drive)" "$DRIVE"
}

# usage: sick_is STATE
sick_is() {
  admin status --interval 0 --json |
    holds ".subsystems[0].namespaces | .[0].state == \"up\" and .[1].state == \"$1\""
}

other_things_can_be_changed() {
  local other=$NQN-other visitor
  visitor=$(host_nqn visitor)
  admin subsystem add "$other"
  admin namespace add "$other" memory:1MiB
  admin host add "$visitor" --subsystem "$other"
  admin host disconnect "$visitor"
  admin host remove "$visitor"
  admin subsystem remove "$other" --force
  admin reload
  load_goes_on
}

is_waiting() { [[ $(ps -o stat= -p "$(<"$WORK/writer.pid")") == D* ]]; }

both_are_served() {
  modprobe sd_mod
  modprobe scsi_debug dev_size_mb=16 delay=0
  plug_in
  truncate -s 32M "$HEALTHY"
  head -c 64K /dev/urandom >"$SAMPLE"
  {
    port_table "$(url 4420)" && subsystem_table
    namespace_table "$HEALTHY" && namespace_table "$DRIVE"
  } | write_config
  start_server
  # Otherwise the host resets the controller because of the command that hangs.
  echo 300 >$IO_TIMEOUT
  connect 4420 --nr-io-queues 1
  disk 2 >"$WORK/sick"
  echo 30 >$IO_TIMEOUT
  start_load "$(disk 1)"
}

drive_hangs() {
  expect_sick_drive
  echo 20 >"/sys/block/$(drive)/device/timeout"
  # It now ignores every command.
  echo 4 >$SCSI_DEBUG/opts
  echo 1 >$SCSI_DEBUG/every_nth
  dd if="$(<"$WORK/sick")" of=/dev/null bs=4K count=1 iflag=direct &>/dev/null &
  eventually sick_is stalled
  other_things_can_be_changed
}

drive_is_pulled() {
  expect_sick_drive
  # The command that it had may fail.
  expect_in_kernel_log 'nvme[0-9c]+n2'
  rm "$DRIVE"
  echo 0 >$SCSI_DEBUG/every_nth
  echo 1 >"/sys/block/$(drive)/device/delete"
  eventually sick_is missing
  (
    trap - ERR
    dd if="$SAMPLE" of="$(<"$WORK/sick")" bs=64K oflag=direct status=none &
    echo $! >"$WORK/writer.pid"
    wait $! && echo 0 >"$WORK/writer.status" || echo 1 >"$WORK/writer.status"
  ) &>/dev/null &
  eventually test -s "$WORK/writer.pid"
  eventually is_waiting
  other_things_can_be_changed
}

server_restarts_without_it() {
  expect_sick_drive
  stop_server
  start_server
  eventually is_live nvme0
  sick_is missing
  other_things_can_be_changed
  is_waiting
}

drive_comes_back() {
  expect_sick_drive
  plug_in
  eventually sick_is up
  eventually test -s "$WORK/writer.status"
  contains "$WORK/writer.status" 0
  dd if="$DRIVE" bs=64K count=1 iflag=direct status=none | cmp - "$SAMPLE"
  equal "$(disk 2)" "$(<"$WORK/sick")"
  finish_load
  disconnect_and_stop
  eventually modprobe -r scsi_debug
}

require "two disks are served" both_are_served
require "a drive that hangs holds up no other disk and no change" drive_hangs
require "a drive that is pulled is missing, and its host waits" drive_is_pulled
require "the server restarts without it" server_restarts_without_it
check "it comes back by itself, and takes the write that waited" drive_comes_back
