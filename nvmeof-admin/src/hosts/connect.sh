# shellcheck disable=SC2154,SC2034 # Lines before and after these set and use them.
# The keys go to the kernel through the shell's own printf, so no command line shows them.
status=0
hostid=$(tr -d '[:space:]' </etc/nvme/hostid)

fail() {
  printf '%s\n' "$*" >&2
  status=1
}

# usage: subsystem NQN. The lines that follow are about it.
subsystem() { nqn=$1 has_new_tls_key=; }

# usage: tls_key IDENTITY KEY
tls_key() {
  modprobe nvme-tcp
  case $(nvme tls-key --export) in
    *"${2#*:}"*) ;;
    *)
      printf '%s %s\n' "$1" "$2" | nvme tls-key --import || fail "cannot load the TLS key for $nqn"
      has_new_tls_key=1
      ;;
  esac
}

# usage: path TRANSPORT ADDRESS PORT [tls|concat]
path() {
  place="$nqn at $1 $2 $3" is_connected=
  for controller in /sys/class/nvme/nvme*; do
    if has transport "$1" && has subsysnqn "$nqn" && has hostnqn "$host"; then
      case $(cat "$controller/address"), in
        "traddr=$2,trsvcid=$3,"*) is_connected=1 && update "${4-}" ;;
      esac
    fi
  done
  [ -z "$is_connected" ] || return 0

  request=transport=$1,traddr=$2,trsvcid=$3,nqn=$nqn,hostnqn=$host,hostid=$hostid,$options${4:+,$4}
  request=$request${dhchap_secret:+,dhchap_secret=$dhchap_secret}
  request=$request${dhchap_ctrl_secret:+,dhchap_ctrl_secret=$dhchap_ctrl_secret}
  modprobe "nvme-$1"
  if [ -c /dev/nvme-fabrics ] && printf %s "$request" >/dev/nvme-fabrics; then
    printf '%s\n' "connected to $place"
  else
    fail "cannot connect to $place; dmesg or the server's log says why"
  fi
}

# usage: has ATTRIBUTE VALUE
has() { { IFS= read -r value <"$controller/$1"; } 2>/dev/null && [ "$value" = "$2" ]; }

# usage: update [tls|concat]. Gives a controller the keys that it lacks.
update() {
  # The two keys change one after the other. Linux gives up on a reconnection that authenticates in
  # between, so one that is about to succeed with the old keys goes first.
  if [ -n "$dhchap_ctrl_secret" ] && ! has dhchap_ctrl_secret "$dhchap_ctrl_secret"; then
    for _ in $(seq 15); do has state live || sleep 1; done
  fi
  set_key dhchap_secret "$dhchap_secret"
  set_key dhchap_ctrl_secret "$dhchap_ctrl_secret"
  # A TLS connection keeps its key for life. One that is down comes back with the new key.
  if [ "$1" = tls ] && [ -n "$has_new_tls_key" ] && has state live; then
    echo 1 >"$controller/reset_controller" && printf '%s\n' "new TLS key for $place"
  fi
}

# usage: set_key ATTRIBUTE KEY
set_key() {
  if [ -z "$2" ] || has "$1" "$2"; then
    return
  elif printf %s "$2" >"$controller/$1"; then
    printf '%s\n' "new $1 for $place"
  else
    fail "${controller##*/} was connected without a $1; disconnect it, and run this again"
  fi
}
