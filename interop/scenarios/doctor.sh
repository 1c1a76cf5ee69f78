# shellcheck shell=bash
# `nvmeof doctor` on software RoCE: healthy, and with one fault put in at a time.

HERE=198.51.100.1 THERE=198.51.100.2
ALLOWED=nqn.2026-12.example:allowed
RDMA=rdma://$THERE:4420 TCP=tcp://$THERE:4420

# Software RoCE works only in the first network namespace, so both ends of the cable are in it.
# These rules send what is for the other end over the cable rather than through loopback. The
# second is for the connection manager, which checks that the way back is the way in.
lay_cable() {
  modprobe -a veth 8021q rdma_rxe rdma_ucm nvme-rdma
  ip -batch - <<END
link add near mtu 9000 type veth peer name far mtu 9000
link add link near name near.7 type vlan id 7
address add $HERE/24 dev near
address add $THERE/32 dev far
link set near up
link set far up
link set near.7 up
address add 203.0.113.1/24 dev near.7
route add $THERE dev near src $HERE table 100
route add $HERE dev far src $THERE table 100
rule add priority 10 iif lo lookup 100
rule add priority 11 oif far lookup 100
rule add priority 20 lookup local
rule del priority 0
END
  echo 1 | tee /proc/sys/net/ipv4/conf/{near,far}/accept_local
  rdma link add near0 type rxe netdev near
  rdma link add far0 type rxe netdev far
}

remove_cable() {
  rdma link delete near0
  rdma link delete far0
  ip -batch - <<END
rule add priority 0 lookup local
rule del priority 10
rule del priority 11
rule del priority 20
link del near
END
}

# usage: [AS=COMMAND] [TIMEOUT=TIME] doctor STATUSES ARGUMENT...
doctor() {
  local status=0
  ${AS:-} nvmeof doctor --json --sample 10ms ${2:+--timeout "${TIMEOUT:-60s}"} "${@:2}" >"$WORK/report" || status=$?
  [[ $status == ["$1"] ]] || fail "exit status $status: $(jq -c '.findings[] | select(.fix)' "$WORK/report")"
}

# usage: found 'LEVEL CHECK PATTERN'...
# The last report has these, with PATTERN in the message or the fix. It has no other warning or
# failure, except of the latency, which an emulated CPU may deserve, or of the error counters.
found() {
  local verdict
  verdict=$(jq --args '[$ARGS.positional[] | capture("(?<level>\\S+) (?<check>\\S+) (?<text>.*)")] as $wanted
    | def is($it): (.level | test($it.level)) and .check == $it.check and ("\(.message) \(.fix)" | test($it.text));
    .findings as $all
    | [$wanted[] | select(. as $it | $all | any(is($it)) | not) | {missing: .}]
      + [$all[] | select((.level | IN("warning", "failure")) and (.check | IN("latency", "errors") | not))
        | select(. as $finding | $wanted | any(. as $it | $finding | is($it)) | not) | {unexpected: .}]' \
    "$@" <"$WORK/report")
  equal "$verdict" "[]"
}

NOBODY="setpriv --reuid 65534 --regid 65534 --clear-groups"

missing_module() {
  modprobe -r rdma_ucm
  doctor 1 "$RDMA"
  found 'failure module not loaded.*modprobe rdma_ucm' 'unknown connect not tried'
  [[ ! -d /sys/module/rdma_ucm ]] || fail "the doctor loaded the module"
  modprobe rdma_ucm
}

starts() {
  {
    port_table "$RDMA"
    port_table "$TCP"
    printf '%s\n' '[[subsystem]]' "nqn = \"$NQN\"" "hosts = [\"$ALLOWED\"]"
    namespace_table memory:16MiB
  } | write_config
  start_server
}

healthy() {
  ulimit -l unlimited
  AS=$NOBODY doctor 03 "$RDMA" --host-nqn $ALLOWED
  found 'ok port active, RoCE' "ok gid $HERE uses RoCE v2" "ok route through near from $HERE" \
    'ok mtu 4096' 'ok memlock any amount' "ok connect $NQN" 'ok read 64 KiB' 'ok errors no errors'
  doctor 03 "$TCP" --host-nqn $ALLOWED
  found 'ok mtu 9000, and the target agrees' 'ok read 64 KiB'
  doctor 0
  found 'ok vlan VLAN 7 on near' 'note rdma-device in software'
}

comparison() {
  nvmeof bench "$RDMA" "$TCP" --host-nqn $ALLOWED --nqn "$NQN" --data-digest --time 50ms --rounds 1 --depth 2 --json |
    holds '.results | length == 2 and all(.ios > 0 and .link.name == "near" and .link.utilization == null)'
}

nothing_listening() {
  doctor 1 "rdma://$THERE:4421"
  found 'failure discovery takes no connection.*start the target'
}

host_not_allowed() {
  doctor 1 "$RDMA" --nqn "$NQN" --host-nqn nqn.2026-12.example:stranger
  found 'failure connect does not admit.*add nqn.2026-12.example:stranger'
}

low_memlock() {
  expect_in_kernel_log 'err = -12'
  ulimit -l 16
  AS=$NOBODY doctor 1 "$RDMA" --host-nqn $ALLOWED
  found 'failure memlock 16 KiB.*LimitMEMLOCK' 'failure read cannot register memory'
}

mtu_mismatch() {
  expect_in_kernel_log 'non-flush error status'
  ip link set far mtu 1500
  doctor 3 "$TCP" --host-nqn $ALLOWED
  found 'warning mtu MTU 9000.*about 1500' 'ok read 64 KiB'
  TIMEOUT=15s doctor 1 "$RDMA" --host-nqn $ALLOWED
  found "failure mtu drops large ones.*ping -M do -s 8972 $THERE"
  ip link set far mtu 9000
}

link_down() {
  ip link set far down
  TIMEOUT=1s doctor 1 "$RDMA"
  found 'failure link no signal' 'failure port down' 'failure discovery no answer'
  ip link set near down
  doctor 13
  found 'warning link switched off.*ip link set (near|far)' '(failure|warning) port down'
}

require "the cable is laid" lay_cable
check "a missing module" missing_module
require "the server starts" starts
check "a healthy path, without root" healthy
check "bench compares RDMA with TCP" comparison
check "nothing listening" nothing_listening
check "a host that is not allowed" host_not_allowed
check "a low memlock limit" low_memlock
check "an MTU mismatch" mtu_mismatch
check "SIGTERM exits 0" stop_server
check "a link that is down" link_down
check "the cable is removed" remove_cable
