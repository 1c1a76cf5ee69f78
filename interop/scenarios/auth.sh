# shellcheck shell=bash
# DH-HMAC-CHAP. Over TCP: every hash, group and key transform. Over RDMA and on 6.1: a few.

# Hash, group, key transform and direction. Each host is named after its place here.
HOSTS=(
  'sha256 null 0 one-way'
  'sha384 ffdhe2048 2 mutual'
  'sha512 ffdhe3072 3 one-way'
  'sha256 ffdhe4096 1 mutual'
  'sha384 ffdhe6144 0 one-way'
  'sha512 ffdhe8192 1 mutual'
  'sha512 null 3 mutual'
)
ONE_WAY=0 SECOND=1 MUTUAL=6
if [[ $TRANSPORT == rdma || $KERNEL == 6.1 ]]; then IS_SHORT=true; else IS_SHORT=false; fi
# Debian's 6.1 has none of the groups.
if [[ $KERNEL == 6.1 ]]; then SECOND=$MUTUAL; fi

# See guest/build-old-modules.
loads_modules_that_authenticate() {
  expect_in_kernel_log 'taint'
  rmmod nvme_tcp nvme_fabrics nvme_core
  local module
  for module in common core fabrics tcp; do insmod "/job/old-modules/nvme-$module.ko"; done
}

# usage: make_key NAME TRANSFORM. nvme-cli makes the host keys, and we make the controller's.
make_key() {
  local hashes=(none sha256 sha384 sha512)
  umask 077
  case $1 in
    ctrl-*) nvmeof keygen dhchap --hash "${hashes[$2]}" ;;
    *) nvme gen-dhchap-key --hmac "$2" --nqn "$NQN" ;;
  esac >"$WORK/$1.key"
}

starts() {
  local number hash group transform way
  {
    # An emulated host takes many seconds over the largest groups.
    printf '%s\n' '[limits]' 'connect_timeout_seconds = 200'
    port_table "$(url 4420)"
    subsystem_table
    namespace_table memory:16MiB
    for number in "${!HOSTS[@]}"; do
      if $IS_SHORT && ((number != ONE_WAY && number != SECOND)); then continue; fi
      read -r hash group transform way <<<"${HOSTS[number]}"
      make_key "host-$number" "$transform"
      printf '%s\n' '[[host]]' "nqn = \"$(host_nqn "host-$number")\"" "dhchap_hash = \"$hash\"" \
        "dhchap_group = \"$group\"" "dhchap_key_file = \"host-$number.key\""
      if [[ $way == mutual ]]; then
        make_key "ctrl-$number" "$transform"
        echo "dhchap_ctrl_key_file = \"ctrl-$number.key\""
      fi
    done
  } | write_config
  start_server
}

# usage: claim NUMBER [HOST_KEY [CONTROLLER_KEY]]. Sets AS to the options of nvme-cli for that.
claim() {
  AS=(--hostnqn "$(host_nqn "host-$1")" --hostid "00000000-0000-4000-8000-00000000010$1")
  if [[ -n ${2:-} ]]; then AS+=(--dhchap-secret "$(<"$WORK/$2.key")"); fi
  if [[ -n ${3:-} ]]; then AS+=(--dhchap-ctrl-secret "$(<"$WORK/$3.key")"); fi
}

# usage: connect_as NUMBER. With its own keys.
connect_as() {
  if [[ ${HOSTS[$1]} == *mutual ]]; then claim "$1" "host-$1" "ctrl-$1"; else claim "$1" "host-$1"; fi
  connect 4420 --nr-io-queues 1 "${AS[@]}"
}

# usage: authenticates NUMBER [COMMAND...]. Runs COMMAND while it is connected.
authenticates() {
  local hash group way log
  read -r hash group _ way <<<"${HOSTS[$1]}"
  connect_as "$1"
  log=$(dmesg)
  [[ $log == *"authenticated with hash hmac($hash) dhgroup $group"* ]] || fail "$log"
  if [[ $log == *"controller authenticated"* ]]; then equal mutual "$way"; else equal one-way "$way"; fi
  # The disk appears only once its partition table has been read, through the I/O queue.
  disk
  "${@:2}"
  disconnect
}

moves_data() { round_trip "$(disk)"; }

# usage: is_refused CAUSE NUMBER [HOST_KEY [CONTROLLER_KEY]]
is_refused() {
  expect_in_kernel_log 'authentication (setup )?failed' 'failed to connect queue' 'qid 0: no key'
  claim "${@:2}"
  refused '' connect 4420 "${AS[@]}"
  eventually has_logged "$1"
}

# nvme-cli gives the kernel no key for discovery. So this asks the kernel itself, and then exempts
# the host.
discovery() {
  expect_in_kernel_log 'authentication setup failed' 'failed to connect queue' 'qid 0: no key'
  local options discover=(nvme discover -t "$TRANSPORT" -a "$ADDRESS" -s 4420)
  claim $ONE_WAY
  options="nqn=nqn.2014-08.org.nvmexpress.discovery,transport=$TRANSPORT,traddr=$ADDRESS,trsvcid=4420"
  options+=",hostnqn=${AS[1]},hostid=${AS[3]},dhchap_secret=$(<"$WORK/host-$ONE_WAY.key")"
  echo "$options" >/dev/nvme-fabrics
  prints 'qid 0: authenticated' dmesg
  nvme get-log /dev/nvme0 --log-id 0x70 --log-len 4096 --raw-binary >"$WORK/page"
  grep -qaF "$NQN" "$WORK/page"
  nvme disconnect --device nvme0
  refused '' "${discover[@]}" "${AS[@]}"
  eventually has_logged 'left without trying'

  sed -i "/host-$ONE_WAY.key/a dhchap_discovery = false" "$CONFIG"
  reload_server
  prints "$NQN" "${discover[@]}" "${AS[@]}"
}

has_authenticated() { (($(dmesg | grep -c 'controller authenticated') >= $1)); }

# Writing a new key to sysfs makes Linux authenticate again, on each queue that it has open.
rotates() {
  local controller=/sys/class/nvme/nvme0 before
  before=$(<$controller/cntlid)
  make_key "host-$MUTUAL" 2
  reload_server
  moves_data
  printf %s "$(<"$WORK/host-$MUTUAL.key")" >$controller/dhchap_secret
  eventually has_authenticated 2
  moves_data
  contains $controller/cntlid "$before"
  nvme reset /dev/nvme0
  has_authenticated 3
  moves_data
}

rotation() {
  expect_reset
  authenticates $MUTUAL rotates
}

if [[ $KERNEL == 6.1 ]]; then require "the host driver is one that can authenticate" loads_modules_that_authenticate; fi
require "the server starts with keys from nvme-cli and from nvmeof" starts
check "${HOSTS[ONE_WAY]}" authenticates $ONE_WAY
check "${HOSTS[SECOND]}, with data" authenticates $SECOND moves_data
check "another host's key is refused" is_refused 'same host key' $ONE_WAY "host-$SECOND"
if ! $IS_SHORT; then
  for number in 2 3 4 5; do check "${HOSTS[number]}" authenticates $number; done
  check "a key is rotated under a connected host" rotation
  check "no key is refused" is_refused 'left without trying' $ONE_WAY
  check "a wrong key is refused" is_refused 'same host key' $MUTUAL "ctrl-$MUTUAL"
  check "the host refuses a wrong controller key" \
    is_refused 'rejects the target' $MUTUAL "host-$MUTUAL" "ctrl-$SECOND"
  check "discovery needs the key, unless the host is exempt" discovery
fi
check "no key is in the log" stops_with_no_key_logged
