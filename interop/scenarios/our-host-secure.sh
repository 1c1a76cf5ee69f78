# shellcheck shell=bash
# Our host against the kernel's target: DH-HMAC-CHAP, TLS, concatenation and source addresses.

# shellcheck source=interop/lib/tls.sh
source /job/lib/tls.sh

NVMET=/sys/kernel/config/nvmet
PLAIN=tcp://127.0.0.1:4430 SECURE=tcp://127.0.0.1:4431 RDMA=rdma://192.0.2.1:4432
PORTS=(4430 4431 4432)

starts() {
  expect_in_kernel_log 'Allow non-TLS connections'
  umask 077
  nvmeof keygen dhchap --output "$WORK/host.key"
  nvmeof keygen dhchap --hash sha512 --output "$WORK/ctrl.key"
  nvmeof keygen tls --output "$WORK/sha256.key"
  nvmeof keygen tls --hash sha384 --output "$WORK/sha384.key"
  nvme check-dhchap-key --key "$(<"$WORK/ctrl.key")"
  soft_roce
  truncate -s 8M "$WORK/disk"
  nvmet_serve tcp 127.0.0.1 4430 "$NQN" "$WORK/disk"
  nvmet_serve rdma 192.0.2.1 4432 "$NQN" "$WORK/disk"
  echo 0 >"$NVMET/subsystems/$NQN/attr_allow_any_host"
  # A port can be changed only while it serves nothing.
  nvmet_serve tcp 127.0.0.1 4431 "$NQN" "$WORK/disk"
  rm "$NVMET/ports/4431/subsystems/$NQN"
  echo tls1.3 >$NVMET/ports/4431/addr_tsas
  echo 'not required' >$NVMET/ports/4431/addr_treq
  ln -s "$NVMET/subsystems/$NQN" $NVMET/ports/4431/subsystems/
  start_tlshd tlshd
  echo 60 >/sys/module/nvmet_tcp/parameters/tls_handshake_timeout
}

# usage: admit NAME [HASH GROUP [mutual]]. Sets AS to our options for that host.
admit() {
  local host
  host=$NVMET/hosts/$(host_nqn "$1")
  mkdir "$host"
  AS=(--nqn "$NQN" --host-nqn "${host##*/}" --timeout 60s)
  if (($# > 1)); then
    printf %s "$(<"$WORK/host.key")" >"$host/dhchap_key"
    printf %s "hmac($2)" >"$host/dhchap_hash"
    printf %s "$3" >"$host/dhchap_dhgroup"
    AS+=(--dhchap-key-file "$WORK/host.key")
  fi
  if (($# > 3)); then
    printf %s "$(<"$WORK/ctrl.key")" >"$host/dhchap_ctrl_key"
    AS+=(--dhchap-ctrl-key-file "$WORK/ctrl.key")
  fi
  ln -s "$host" "$NVMET/subsystems/$NQN/allowed_hosts/"
}

# usage: moves_data URL [OPTION...]
moves_data() {
  prints "no fault" nvmeof bench "$1" "${AS[@]}" --size 512k --time 200ms --verify --allow-writes \
    --pattern randrw --block-size 64k --depth 4 "${@:2}"
}

# usage: authenticates URL HASH GROUP [mutual]
authenticates() {
  admit "$2-$3" "${@:2}"
  moves_data "$1"
}

wrong_keys() {
  expect_in_kernel_log 'nvmet'
  admit wrong sha256 null mutual
  local identify=(nvmeof identify "$PLAIN" "${AS[@]:0:6}")
  refused 'requires a DH-HMAC-CHAP key' "${identify[@]}"
  refused 'authentication failed' "${identify[@]}" --dhchap-key-file "$WORK/ctrl.key"
  refused 'same controller key' "${identify[@]}" --dhchap-key-file "$WORK/host.key" \
    --dhchap-ctrl-key-file "$WORK/host.key"
  admit open
  refused 'does not authenticate' nvmeof identify "$PLAIN" "${AS[@]}" \
    --dhchap-key-file "$WORK/host.key" --dhchap-ctrl-key-file "$WORK/ctrl.key"
}

# usage: speaks_tls HASH VERSION DERIVATION. Our host has to find out the last two.
speaks_tls() {
  expect_in_kernel_log 'nvmet_tcp'
  admit "tls-$1"
  insert_key "$WORK/$1.key" "${AS[3]}" "$2" "$3"
  moves_data $SECURE --tls-key-file "$WORK/$1.key"
}

needs_tls() {
  expect_in_kernel_log 'nvmet_tcp'
  admit tls-unknown
  local key=(--tls-key-file "$WORK/sha256.key" --tls-identity 1 --tls-derivation rfc)
  refused 'another key' nvmeof identify $SECURE "${AS[@]}" "${key[@]}"
  refused 'TLS' nvmeof identify $PLAIN "${AS[@]}" "${key[@]}"
  refused 'has no TLS' nvmeof identify $RDMA "${AS[@]}" "${key[@]}"
}

# One-way: after mutual authentication the kernel fails to generate the key.
concatenates() {
  admit concat sha384 ffdhe2048
  moves_data $SECURE --concat
}

chooses_its_source() {
  admit source
  prints "$NQN" nvmeof identify $RDMA "${AS[@]}" --host-traddr 192.0.2.1
  prints "$NQN" nvmeof identify $RDMA "${AS[@]}" --host-iface roce0
  refused 'no RDMA device has 192.0.2.9' nvmeof identify $RDMA "${AS[@]}" --host-traddr 192.0.2.9
  refused 'no interface roce1' nvmeof identify $RDMA "${AS[@]}" --host-iface roce1
}

stops() {
  local port subsystem=$NVMET/subsystems/$NQN
  for port in "${PORTS[@]}"; do
    rm "$NVMET/ports/$port/subsystems/$NQN"
    rmdir "$NVMET/ports/$port"
  done
  rm "$subsystem"/allowed_hosts/*
  rmdir "$subsystem/namespaces/1" "$subsystem" "$NVMET"/hosts/*
}

trap stop_tlshd EXIT
require "the kernel's target and tlshd start" starts
check "sha256, no group" authenticates $PLAIN sha256 null
check "sha384, ffdhe2048, mutual" authenticates $PLAIN sha384 ffdhe2048 mutual
check "sha512, ffdhe3072, mutual, over RDMA" authenticates $RDMA sha512 ffdhe3072 mutual
check "wrong and missing keys fail, on either side" wrong_keys
check "TLS with sha256, version 1, rfc" speaks_tls sha256 1 rfc
check "TLS with sha384, version 0, compat" speaks_tls sha384 0 compat
check "it never goes on without TLS" needs_tls
if [[ $KERNEL != 6.* ]]; then check "concatenation" concatenates; fi
check "a source address and interface on RDMA" chooses_its_source
check "the kernel's target stops" stops
