# shellcheck shell=bash
# TLS with a Linux host: each suite, identity version and derivation, and concatenation.

# shellcheck source=interop/lib/tls.sh
source /job/lib/tls.sh

# Hash, identity version and derivation. Each is a host of its own, with one key in the keyring.
CASES=(sha256-0-compat sha384-1-compat sha384-0-rfc sha256-1-rfc)
HOST_ID=00000000-0000-4000-8000-000000000200

# usage: host_table NAME SETTING...
host_table() { printf '%s\n' '[[host]]' "nqn = \"$(host_nqn "$1")\"" "${@:2}"; }

starts() {
  local name
  umask 077
  nvmeof keygen tls --output "$WORK/sha256.key"
  nvme gen-tls-key --hmac 2 >"$WORK/sha384.key"
  nvmeof keygen dhchap --output "$WORK/host.key"
  nvmeof keygen dhchap --hash sha384 --output "$WORK/ctrl.key"
  {
    # An emulated host can take long over its first handshake.
    printf '%s\n' '[limits]' 'connect_timeout_seconds = 200'
    port_table "$(url 4420)" 'tls = "required"'
    port_table "$(url 4421)" 'tls = "optional"'
    subsystem_table
    namespace_table memory:16MiB
    for name in "${CASES[@]}" sha256-wrong; do host_table "$name" "tls_key_file = \"${name%%-*}.key\""; done
    host_table concat 'dhchap_key_file = "host.key"'
    host_table concat-mutual 'dhchap_key_file = "host.key"' 'dhchap_ctrl_key_file = "ctrl.key"' \
      'dhchap_hash = "sha384"'
  } | write_config
  start_server
  start_tlshd tlshd
}

# usage: connect_as NAME [OPTION...]
connect_as() { connect 4420 --nr-io-queues 1 --hostnqn "$(host_nqn "$1")" --hostid $HOST_ID "${@:2}"; }

# usage: uses_identity PREFIX
uses_identity() { prints ";$1 " keyctl rdescribe "0x$(</sys/class/nvme/nvme0/tls_key)"; }

# usage: connects CASE COMMAND... Runs COMMAND with the disk.
connects() {
  local hash version derivation
  IFS=- read -r hash version derivation <<<"$1"
  insert_key "$WORK/$hash.key" "$(host_nqn "$1")" "$version" "$derivation"
  connect_as "$1" --tls
  uses_identity "NVMe${version}R0$((${hash#sha} / 128 - 1))"
  "${@:2}" "$(disk)"
  disconnect
}

mixed_io() { verified_io "$1" 4 --iodepth 16 --name mixed --bsrange 512-256k --size 4m; }

# usage: is_refused CAUSE NAME [OPTION...]
is_refused() {
  expect_in_kernel_log 'TLS handshake' 'receive icresp' 'bad type returned' 'Connect Invalid' \
    'Connect for subsystem' 'failed to connect queue'
  refused '' connect_as "${@:2}"
  eventually has_logged "$1"
}

wrong_key() {
  nvmeof keygen tls --output "$WORK/wrong.key"
  insert_key "$WORK/wrong.key" "$(host_nqn sha256-wrong)" 0 compat
  is_refused 'TLS was refused.*key' sha256-wrong --tls
}

needs_its_key_where_tls_is_optional() {
  local host=(--nr-io-queues 1 --hostnqn "$(host_nqn "${CASES[0]}")" --hostid "$HOST_ID")
  expect_in_kernel_log 'Connect for subsystem' 'failed to connect queue'
  refused '' connect 4421 "${host[@]}"
  eventually has_logged 'only key is for TLS'
  connect 4421 "${host[@]}" --tls
  round_trip "$(disk)"
  disconnect
}

# usage: concatenates NAME IDENTITY_PREFIX [OPTION...]
concatenates() {
  expect_reset
  connect_as "$1" --concat --dhchap-secret "$(<"$WORK/host.key")" "${@:3}"
  uses_identity "$2"
  round_trip "$(disk)"
  # A reset generates the next key.
  nvme reset /dev/nvme0
  round_trip "$(disk)"
  disconnect
}

# usage: last_suite_was CIPHER
last_suite_was() { grep 'Session description' /job/tlshd.log | tail -n 1 | grep -F "($1)"; }

# The first tlshd runs a sha384 key with ChaCha20 and SHA-256.
aes_256() {
  stop_tlshd
  eventually tlshd_has_gone
  start_tlshd later-tlshd
  local name
  for name in sha384-1-compat sha384-0-rfc; do
    connect_as $name --tls
    round_trip "$(disk)"
    disconnect
    last_suite_was AES-256-GCM
  done
}

trap stop_tlshd EXIT
require "the server and tlshd start" starts
check "${CASES[0]}, with verified I/O" connects "${CASES[0]}" mixed_io
for name in "${CASES[@]:1}"; do check "$name" connects "$name" round_trip; done
check "a sha256 key has AES-128-GCM" last_suite_was AES-128-GCM
check "a wrong key is refused" wrong_key
check "plain text is refused" is_refused 'requires TLS' "${CASES[0]}"
check "a host with a key needs it where TLS is optional" needs_its_key_where_tls_is_optional
if [[ $KERNEL != 6.* ]]; then
  check "concatenation" concatenates concat NVMe1G01
  check "concatenation with sha384 and a controller key" \
    concatenates concat-mutual NVMe1G02 --dhchap-ctrl-secret "$(<"$WORK/ctrl.key")"
fi
check "a sha384 key has AES-256-GCM with a later tlshd" aes_256
check "no key is in the log" stops_with_no_key_logged
