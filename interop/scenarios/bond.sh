# shellcheck shell=bash
# An active-backup bond over two RDMA devices, whose address moves from one to the other.

ADDRESS=198.51.100.1

starts() {
  modprobe -a bonding
  ip -batch - <<END
link add pair type bond mode active-backup
link add left master pair type veth peer name left-end
link add right master pair type veth peer name right-end
link set left-end up
link set right-end up
link set pair up
address add $ADDRESS/24 dev pair
END
  rdma link add left0 type rxe netdev left
  rdma link add right0 type rxe netdev right
  start_server --listen "$(url 4420)" memory:16MiB
}

is_served_by() { rdma -j resource show cm_id | holds "map(select(.state == \"LISTEN\").ifname) == [\"$1\"]"; }

fails_over_to() {
  ip link set pair type bond active_slave "$1"
  PATIENCE=20 eventually is_served_by "${1}0"
  connect 4420
  round_trip "$(disk)"
  disconnect
}

stops() {
  stop_server
  rdma link delete left0
  rdma link delete right0
  ip -batch - <<<$'link delete pair\nlink delete left\nlink delete right'
}

require "the server starts" starts
check "the port follows a failover" fails_over_to right
check "and follows it back" fails_over_to left
check "SIGTERM exits 0" stops
