# shellcheck shell=bash
# What the tests in this directory share.
set -euo pipefail
shopt -s inherit_errexit

fail() { echo "FAIL: $*" >&2 && exit 1; }

ok() { echo "ok   $* ($SECONDS s)"; }

# usage: equal WHAT FOUND WANTED
equal() { [[ $2 == "$3" ]] || fail "$1: found '$2', wanted '$3'"; }

# usage: eventually COMMAND...
eventually() {
  local deadline=$((SECONDS + 60))
  until "$@" 2>/dev/null; do
    ((SECONDS < deadline)) || fail "gave up waiting for: $*"
    sleep 0.2
  done
}

# Starts the script again with mounts, processes and a network of its own, which end with it.
isolate() {
  if [[ ${1:-} != --isolated ]]; then
    ((EUID == 0)) || fail "this test needs root, for its namespaces"
    exec unshare --mount --net --pid --fork --kill-child --mount-proc "$0" --isolated
  fi
  ip link set lo up
  cd "$(dirname "$(readlink -f "$0")")/.."
  WORK=$(mktemp -d)
  mount -t tmpfs work "$WORK"
  trap 'finish $?' EXIT
}

# usage: overlay_root DIRECTORY. Makes it a copy of this machine, in which a package can be installed.
overlay_root() {
  local directory
  mkdir "$WORK"/{upper,scratch} "$1"
  mount -t overlay -o "lowerdir=/,upperdir=$WORK/upper,workdir=$WORK/scratch" root "$1"
  mount -t proc proc "$1/proc"
  mount -t sysfs -o ro sys "$1/sys"
  mount --rbind /dev "$1/dev"
  # Without this machine's /run, nothing can reach its systemd.
  for directory in run tmp; do mount -t tmpfs $directory "$1/$directory"; done
  [[ ! -e $1/etc/reference-server/config.toml && ! -e $1/var/lib/reference-server ]] ||
    fail "this machine has the server installed"
}

finish() {
  (($1 == 0)) || tail -n 20 "$WORK"/*.log >&2 || true
  umount --lazy "$WORK" && rmdir "$WORK"
}
