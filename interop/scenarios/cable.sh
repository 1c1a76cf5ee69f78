# shellcheck shell=bash
# Software RoCE between two guests, with the server in the other one, and cables that misbehave.

ADDRESS=192.0.2.1 SECOND=198.51.100.1 TAGGED=203.0.113.1

# usage: buffer INTERFACE
# One packet that its interface refuses fails the queue pair of rxe's connection manager for good.
# An interface refuses packets while its qdisc is replaced, and a bond without one while it fails over.
buffer() { tc qdisc add dev "$1" root netem limit 100000; }

# usage: plug_in LAST_BYTE
plug_in() {
  modprobe -a virtio_net sch_netem 8021q bonding bridge rdma_rxe rdma_ucm nvme-rdma
  ip -batch - <<END
link set eth0 up mtu 9000
link set eth1 up mtu 9000
link add link eth0 name eth0.7 up type vlan id 7 egress-qos-map 0:3 2:3 4:3 6:3
address add 192.0.2.$1/24 dev eth0
address add 198.51.100.$1/24 dev eth1
address add 203.0.113.$1/24 dev eth0.7
END
  buffer eth0
  rdma link add rxe0 type rxe netdev eth0
  rdma link add rxe1 type rxe netdev eth1
}

# usage: serve ADDRESS...
serve() {
  local address
  truncate -s 64M "$WORK/disk.img"
  {
    for address; do port_table "rdma://$address:4420" 'tos = 104'; done
    subsystem_table && namespace_table "$WORK/disk.img"
  } | write_config
  use_card mlx5
  start_server
}

starts() {
  plug_in 2
  on_peer plug_in 1
  on_peer serve $ADDRESS $SECOND $TAGGED
}

lose() { tc qdisc change dev eth0 root netem limit 100000 loss "$1"; }

mend() {
  tc -s -j qdisc show dev eth0 | holds '.[0].drops > 0'
  lose 0%
}

# When a Linux host on software RoCE sends again, it may repeat a registration, and then reconnects.
# That happens with the kernel's target too, and at any moment, so fio is the judge.
expect_retransmission() { expect_in_kernel_log nvme 'non-flush error status'; }

packet_loss() {
  expect_retransmission
  connect 4420
  on_both lose 1%
  verified_io "$(disk)" 6 --name lossy --iodepth 32 --bsrange 4k-64k --size 6m
  on_both mend
  disconnect
  on_peer has_no_complaints
}

pulled_cable() {
  expect_retransmission
  connect 4420 --keep-alive-tmo 10
  ADDRESS=$SECOND connect 4420
  local first second
  first=$(controller_with address "traddr=$ADDRESS") second=$(controller_with address "traddr=$SECOND")
  echo round-robin | tee /sys/class/nvme-subsystem/*/iopolicy
  start_load "$(disk)"
  load_goes_on "$first"
  on_both lose 100%
  eventually contains "/sys/class/nvme/$first/state" connecting
  load_goes_on "$second"
  on_both lose 0%
  eventually is_live "$first"
  load_goes_on "$first"
  finish_load
  disconnect
  on_peer has_no_complaints
}

smaller_mtu_on_the_host() {
  ip link set eth1 mtu 1500
  ADDRESS=$SECOND connect 4420
  verified_io "$(disk)" 2 --name small --iodepth 8 --bsrange 4k-64k --size 2m
  disconnect
  ip link set eth1 mtu 9000
}

# As a switch without jumbo frames does.
smaller_mtu_on_the_path() {
  nft 'add table ip narrow; add chain ip narrow in { type filter hook input priority 0; };
    add rule ip narrow in meta length > 1500 drop'
  refused . nvmeof identify "rdma://$SECOND" --nqn "$NQN" --timeout 60s
  on_peer eventually grep -q 'MTU.*PFC.*retry counter exceeded, vendor code' "$WORK/server.log"
  nft delete table ip narrow
  on_peer has_no_complaints
}

# usage: sends_marked SOURCE COMMAND...   Packets with data from SOURCE have DSCP 26 and priority 3.
sends_marked() {
  tcpdump -Z root -i eth0 -nev -c 8 "vlan and src $1 and udp port 4791 and greater 4000" >"$WORK/capture" 2>"$WORK/tcpdump" &
  local capture=$!
  eventually grep -q listening "$WORK/tcpdump"
  "${@:2}"
  wait $capture
  equal "$(grep -c 'vlan 7, p 3,.*tos 0x68,' "$WORK/capture")" 8 || fail "$(<"$WORK/capture")"
}

traffic_class() {
  ADDRESS=$TAGGED connect 4420
  sends_marked $TAGGED round_trip "$(disk)"
  disconnect
  sends_marked 203.0.113.2 nvmeof bench "rdma://$TAGGED" --tos 104 --pattern write --allow-writes --time 0.2s
}

# The command for owners of real cards. A job that is not in the foreground would ignore SIGINT.
start_card_check() {
  set -m
  card-check 192.0.2.1 8 >"$WORK/card-check.out" 2>&1 &
  echo $! >"$WORK/card-check.pid"
  eventually grep -qs ^ready card-report-target.txt
}

end_card_check() {
  kill -INT -- "-$(<"$WORK/card-check.pid")"
  eventually grep -q '^0 failed' "$WORK/card-check.out"
}

card_check() {
  on_peer start_card_check
  card-check $ADDRESS 8 || fail "$(tail -n 40 card-report-host.txt)"
  on_peer end_card_check
  equal "$(grep -c '^ok: ' card-report-host.txt)" 3
  grep -q hca_id card-report-host.txt
}

# usage: join NAME LAST_BYTE TYPE...   Puts both cables into one interface with a device on it.
join() {
  rdma link delete rxe0
  rdma link delete rxe1
  ip -batch - <<END
link delete eth0.7
link add $1 mtu 9000 type ${*:3}
address flush dev eth0
address flush dev eth1
link set eth0 down
link set eth1 down
link set eth0 master $1
link set eth1 master $1
link set eth0 up
link set eth1 up
link set $1 up
address add 192.0.2.$2/24 dev $1
END
  buffer "$1"
  rdma link add rxe0 type rxe netdev "$1"
}

# The bridge in this guest is the switch.
bond_failover() {
  expect_retransmission
  on_peer stop_server
  on_peer join bond0 1 bond mode active-backup miimon 100
  join br0 2 bridge
  on_peer serve $ADDRESS
  connect 4420
  start_load "$(disk)"
  on_peer contains /sys/class/net/bond0/bonding/active_slave eth0
  # A virtual cable would keep what is sent to a card that is down.
  lose 100%
  on_peer ip link set eth0 down
  on_peer eventually contains /sys/class/net/bond0/bonding/active_slave eth1
  # A switch sees the link go, and forgets the addresses behind it. A late frame could teach them again.
  ip link set eth0 down
  load_goes_on
  finish_load
  disconnect
  on_peer stop_server
  on_peer has_no_complaints
}

require "the server starts in the other guest" starts
on_peer expect_in_kernel_log 'non-flush error status = 12'
# After packet loss rxe may find its own retry out of sequence. It warns, and ends the connection.
on_peer expect_kernel_warning rxe_completer
check "verified fio with 1% loss each way" packet_loss
check "verified fio while one of two cables is pulled and put back" pulled_cable
check "verified fio from a host with a smaller MTU" smaller_mtu_on_the_host
require "a path with a smaller MTU is named in the log" smaller_mtu_on_the_path
check "the server and our host mark their packets" traffic_class
check "the check for real cards" card_check
check "verified fio while a bond fails over" bond_failover
