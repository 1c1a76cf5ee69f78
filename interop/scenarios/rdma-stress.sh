# shellcheck shell=bash
# Deep queues and many connections over RDMA, after which nothing may be left over.

# The long runs are for races, which one device is enough to find.
ROUNDS=20 MIB_PER_JOB=8
if [[ $SCENARIO == rdma-stress ]]; then ROUNDS=200 MIB_PER_JOB=16; fi

starts() {
  truncate -s 128M "$WORK/disk.img"
  start_server --listen "$(url 4420)" "$WORK/disk.img"
  resources >"$WORK/at-start"
}

deep_queues() {
  connect 4420
  verified_io "$(disk)" $((8 * MIB_PER_JOB)) --name deep --numjobs 8 --iodepth 64 --bsrange 4k-128k \
    --size ${MIB_PER_JOB}m --offset_increment ${MIB_PER_JOB}m --verify_backlog 128
  disconnect
}

# A line for each thing that the server holds. What belongs to the kernel has a name in brackets.
resources() {
  local kind
  for kind in ctx pd mr cq srq qp cm_id; do
    rdma resource show $kind | sed "/comm \[/d; s/.*/$kind/"
  done
  server_descriptors
}

# Only the listener is left. The kernel has a queue pair of its own, of another type.
is_quiet() {
  rdma -j resource show qp | holds 'all(.type != "RC")' && rdma -j resource show cm_id | holds 'all(.state == "LISTEN")'
}

# It may hold less, since it opens a file now and then to record its state.
holds_no_more_than_at_start() { equal "$(comm -13 <(sort "$WORK/at-start") <(resources | sort))" ""; }

has_been_read() { compgen -G '/sys/class/nvme/*/nvme*n1/stat' >/dev/null && (($(completed) > 0)); }

# Through the kernel's own interface, since starting nvme-cli would take most of the time.
connect_and_disconnect() {
  echo "transport=rdma,traddr=$ADDRESS,trsvcid=4420,nqn=$NQN,keep_alive_tmo=30" >/dev/nvme-fabrics
  local controllers=(/sys/class/nvme/nvme*)
  is_live "${controllers[0]##*/}"
  # Deleting a controller during its first scan makes Linux log the commands that it cuts short.
  # Once the partition scan has read something, opening the disk waits for it to end.
  eventually has_been_read
  disk >/dev/null
  echo 1 >"${controllers[0]}/delete_controller"
}

many_rounds() {
  local round
  for ((round = 0; round < ROUNDS; round++)); do connect_and_disconnect; done
  eventually is_quiet
  eventually holds_no_more_than_at_start
  connect 4420
  refused '^qp$' holds_no_more_than_at_start
  round_trip "$(disk)"
  disconnect
}

require "the server starts" starts
require "8 verified fio jobs at depth 64, 4 to 128 KiB" deep_queues
CHECK_SECONDS=900 check "$ROUNDS connections leave nothing behind" many_rounds
check "SIGTERM exits 0" stop_server
