# shellcheck shell=bash
# Two host identities fence each other. Linux merges their controllers into one multipath disk, so
# commands go to a controller's own device.

A=nvme0 B=nvme1
declare -A KEY=([$A]=161 [$B]=178)
declare -A HOST_ID=([$A]=aaaaaaaa-0000-4000-8000-000000000001 [$B]=bbbbbbbb-0000-4000-8000-000000000002)
WRITE_EXCLUSIVE=1 EXCLUSIVE_ACCESS=2
CONFLICT='Reservation Conflict'

serve() { start_server --listen "$(url 4420)" "$WORK/disk.img"; }

# usage: as CONTROLLER NVME_COMMAND ARGUMENT...
as() {
  expect_in_kernel_log 'using deprecated NVME_IOCTL_IO_CMD ioctl on the char device'
  nvme "$2" "/dev/$1" --namespace-id 1 "${@:3}"
}

# usage: writes CONTROLLER TEXT
writes() {
  printf '%-512s' "$2" >/tmp/block
  as "$1" io-passthru --opcode 1 --write --data-len 512 --input-file /tmp/block
}

reads() { as "$1" io-passthru --opcode 2 --read --data-len 512 --raw-binary; }

stored() { equal "$(dd if="$WORK/disk.img" bs=4K count=1 iflag=direct status=none | head -c ${#1})" "$1"; }

# usage: state_is TYPE HOLDER REGISTRANT...
# HOLDER is `none` if there is no reservation.
state_is() {
  local keys=() host
  for host in "${@:3}"; do keys+=("${KEY[$host]}"); done
  as $A resv-report --eds --numd 1023 --output-format json | holds ".rtype == $1 and .ptpls == 1
    and ([.regctlext[].rkey] | sort) == [$(IFS=, && echo "${keys[*]}")]
    and [.regctlext[] | select(.rcsts == 1).rkey] == [${KEY[$2]:-}]"
}

register() { as "$1" resv-register --nrkey "${KEY[$1]}" --rrega 0 --cptpl 3; }

two_hosts() {
  local host
  truncate -s 16M "$WORK/disk.img"
  serve
  for host in $A $B; do
    connect 4420 --hostid "${HOST_ID[$host]}" --hostnqn "nqn.2014-08.org.nvmexpress:uuid:${HOST_ID[$host]}"
    contains "/sys/class/nvme/$host/hostid" "${HOST_ID[$host]}"
    eventually compgen -G "/sys/class/nvme/$host/nvme*n1"
    register "$host"
  done
  state_is 0 none $A $B
}

write_exclusive() {
  as $A resv-acquire --crkey "${KEY[$A]}" --rtype $WRITE_EXCLUSIVE --racqa 0
  state_is $WRITE_EXCLUSIVE $A $A $B
  writes $A first
  refused "$CONFLICT" writes $B intruder
  refused "$CONFLICT" as $B resv-acquire --crkey "${KEY[$B]}" --rtype $WRITE_EXCLUSIVE --racqa 0
  prints first reads $B
  stored first
}

b_fences_a() {
  state_is $EXCLUSIVE_ACCESS $B $B
  writes $B "$1"
  refused "$CONFLICT" writes $A intruder
  refused "$CONFLICT" reads $A
  stored "$1"
}

preempt() {
  as $B resv-acquire --crkey "${KEY[$B]}" --prkey "${KEY[$A]}" --rtype $EXCLUSIVE_ACCESS --racqa 2
  b_fences_a second
  # Type 1 is "registration preempted".
  reports '.rn_log_type == 1 and .NSID == 1' resv-notif-log /dev/$A
}

survives_a_crash() {
  expect_lost_connection
  kill_server
  eventually contains /sys/class/nvme/$A/state connecting
  eventually contains /sys/class/nvme/$B/state connecting
  serve
  eventually is_live $A
  eventually is_live $B
  b_fences_a third
}

release_and_clear() {
  as $B resv-release --crkey "${KEY[$B]}" --rtype $EXCLUSIVE_ACCESS --rrela 0
  state_is 0 none $B
  writes $A fourth
  stored fourth
  register $A
  as $A resv-release --crkey "${KEY[$A]}" --rrela 1
  as $A resv-report --eds --numd 1023 --output-format json | holds '.regctl == 0'
}

require "two hosts register" two_hosts
require "a holder keeps the other host from writing" write_exclusive
require "the other host preempts and fences it" preempt
check "the fence stands after kill -9" survives_a_crash
check "release and clear" release_and_clear
check "SIGTERM exits 0" disconnect_and_stop
