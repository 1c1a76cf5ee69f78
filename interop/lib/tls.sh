# shellcheck shell=bash
# Linux's side of TLS: its handshake daemon, and the keys in its keyring.

# usage: start_tlshd PROGRAM
start_tlshd() {
  modprobe -a tls nvme-keyring
  # The first handshake loads the ciphers' modules, which on an emulated CPU can take over 10 s.
  echo 60 >/sys/module/nvme_tcp/parameters/tls_handshake_timeout
  printf '%s\n' '[debug]' 'loglevel=1' '[authenticate]' 'keyrings=.nvme' >"$WORK/tlshd.conf"
  "$1" --stderr --config "$WORK/tlshd.conf" >>/job/tlshd.log 2>&1 &
  echo $! >"$WORK/tlshd.pid"
  eventually tlshd_listens
}

# Nothing else in the guest keeps a socket of generic netlink, which is protocol 16.
tlshd_listens() { awk '$2 == 16 && $3 != 0 { found = 1 } END { exit !found }' /proc/net/netlink; }

stop_tlshd() { kill "$(<"$WORK/tlshd.pid")"; }

tlshd_has_gone() { ! tlshd_listens; }

# usage: insert_key KEY_FILE HOST VERSION compat|rfc
insert_key() {
  if [[ $4 == rfc ]]; then
    insert_rfc_key "$@"
    return
  fi
  # The guest's libnvme is older than 1.16, and so knows no other derivation.
  nvme check-tls-key --keydata "$(<"$1")" --hostnqn "$2" --subsysnqn "$NQN" --identity "$3" --insert
}

# Derives the key with openssl(1), which shares no code with us.
insert_rfc_key() {
  local hash encoded length key identity context digest
  IFS=: read -r _ hash encoded _ <"$1"
  length=$((16 + 16 * hash))
  key=$(base64 -d <<<"$encoded" | od -An -v -N $length -tx1)
  key=$(expand_label "${key//[[:space:]]/}" HostNQN "$2")
  identity="NVMe$3R$hash $2 $NQN"
  context=$identity
  if (($3 == 1)); then
    digest=$(printf %s "$2 $NQN NVMe-over-Fabrics" |
      openssl mac -binary -digest "SHA$((length * 8))" -macopt "hexkey:$key" HMAC | base64)
    identity+=" $digest" context="$hash $digest"
  fi
  expand_label "$key" nvme-tls-psk "$context" | basenc -d --base16 | keyctl padd psk "$identity" %:.nvme
}

# usage: expand_label HEX_KEY LABEL CONTEXT. Prints a key of the same length.
expand_label() {
  local length=$((${#1} / 2)) info output
  printf -v info '\\x00\\x%02x\\x%02xtls13 %s\\x%02x%s' $length $((6 + ${#2})) "$2" ${#3} "$3"
  info=$(printf %b "$info" | od -An -v -tx1)
  output=$(openssl kdf -keylen $length -kdfopt "digest:SHA$((length * 8))" -kdfopt "hexkey:$1" \
    -kdfopt "hexinfo:${info//[[:space:]]/}" HKDF)
  echo "${output//:/}"
}
