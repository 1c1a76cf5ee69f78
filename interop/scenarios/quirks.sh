# shellcheck shell=bash
# What goes wrong only on a card: the limits of its driver, and its asynchronous events.

# usage: our_host_verifies CARD OPTION...
our_host_verifies() {
  use_card "$1"
  prints 'no fault' "${LAUNCHER[@]}" nvmeof bench "$(url 4420)" --pattern randrw --size 2M --time 0.3s \
    --timeout 60s --verify --allow-writes "${@:2}"
}

starts() {
  mkfifo "$WORK/events"
  use_card mlx5
  {
    printf '%s\n' '[limits]' 'queue_depth = 4096'
    port_table "$(url 4420)" && subsystem_table && namespace_table memory:16MiB
  } | write_config
  CARD_EVENTS=$WORK/events start_server
}

# The layer complains when the host that stays makes the server post receives again.
others_come_and_go() {
  connect 4420
  our_host_verifies mlx5 --queues 2
  verified_io "$(disk)" 1 --name stays --iodepth 4 --size 1m
  disconnect
}

# usage: survives EVENT_TYPE MESSAGE. The event is about the newest object of its kind.
survives() {
  expect_lost_connection
  connect 4420
  local controller before
  controller=$(controller_at 4420) && before=$(<"/sys/class/nvme/$controller/cntlid")
  round_trip "$(disk)"
  printf '\0\0\0\0\0\0\0\0%b\0\0\0\0\0\0\0' "\\x$(printf %02x "$1")" >"$WORK/events"
  PATIENCE=20 eventually grep -q "reports $2" "$WORK/server.log"
  eventually has_reconnected "$controller" "$before"
  round_trip "$(disk)"
  disconnect
}

has_reconnected() { is_live "$1" && ! contains "/sys/class/nvme/$1/cntlid" "$2"; }

require "the server starts" starts
for card in mlx4 mlx5 bnxt_re irdma; do
  check "our host verifies data on $card" our_host_verifies $card --block-size 8k
done
check "both ends have a queue of depth 4090 on mlx5" our_host_verifies mlx5 --depth 4090 --block-size 512
check "a queue that leaves waits for its last WQE" others_come_and_go
check "a failed queue pair ends its association" survives 1 'a fatal error of the queue pair'
check "a failed completion queue is replaced" survives 0 'an error of the completion queue'
check "a failed shared receive queue is replaced" survives 14 'an error of the shared receive queue'
check "SIGTERM exits 0" stop_server
