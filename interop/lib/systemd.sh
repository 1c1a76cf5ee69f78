# shellcheck shell=bash
# systemd as PID 1 of a namespace.

# usage: start_systemd UNIT. It has that unit, what is in /etc, and empty targets.
start_systemd() {
  local name
  mkdir -p "$WORK"/{units,none}
  touch /tmp/console
  cp "$1" "$WORK/units"
  for name in {sysinit,basic,multi-user,network-online,remote-fs-pre,shutdown}.target; do
    echo '[Unit]' >"$WORK/units/$name"
  done
  container=interop SYSTEMD_UNIT_PATH=/etc/systemd/system:$WORK/units SYSTEMD_GENERATOR_PATH=$WORK/none \
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH=$WORK/none unshare --pid --cgroup --mount-proc --kill-child sh -c '
      mount -t tmpfs run /run && mount --bind /tmp/console /dev/console &&
        exec /usr/lib/systemd/systemd --unit=multi-user.target --default-standard-output=null' &>/dev/null &
  echo $! >"$WORK/unshare.pid"
  eventually on_host systemctl is-active --quiet multi-user.target
}

on_host() { nsenter --target "$(pgrep --parent "$(<"$WORK/unshare.pid")")" --pid --mount "$@"; }

kill_systemd() { kill -KILL "$(<"$WORK/unshare.pid")"; }
