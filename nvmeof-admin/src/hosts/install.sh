#!/bin/sh
# Connects a host to its disks on @SERVER@, now and at each boot. Run it on that host as root.
# It holds the host's keys, if there are any.
set -eu

# Nothing runs until the whole of this has arrived.
main() {
  host=@HOST@
  mkdir -p /etc/nvme
  [ -s /etc/nvme/hostnqn ] || printf '%s\n' "$host" >/etc/nvme/hostnqn
  own=$(tr -d '\r\n' </etc/nvme/hostnqn)
  if [ "$own" != "$host" ]; then
    printf '%s\n' "error: this is for $host, and /etc/nvme/hostnqn has $own" >&2
    exit 1
  fi
  if [ ! -s /etc/nvme/hostid ]; then
    case $host in
      *:uuid:????????-????-????-????-????????????) printf '%s\n' "${host##*:}" ;;
      *) cat /proc/sys/kernel/random/uuid ;;
    esac >/etc/nvme/hostid
  fi

  script=$(mktemp /etc/nvme/.new-XXXXXX)
  cat >"$script" <<'END'
# Connects to @SERVER@ for @NAME@.service. `reference-server host config` there writes it anew.
@CONNECT@
exit $status
END
  sync "$script"
  mv "$script" /etc/nvme/@NAME@.sh

  mkdir -p /etc/systemd/system
  cat >/etc/systemd/system/@NAME@.service <<'END'
[Unit]
Description=NVMe-oF disks on @SERVER@
Wants=network-online.target remote-fs-pre.target@TLSHD@
After=network-online.target@TLSHD@
Before=remote-fs-pre.target
StartLimitIntervalSec=0

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh /etc/nvme/@NAME@.sh
# For a path that is down at boot. The kernel itself brings back one that has been up.
Restart=on-failure
RestartSec=30

[Install]
WantedBy=multi-user.target
END

  if [ ! -d /run/systemd/system ]; then
    echo "warning: systemd is not running; have each boot run: sh /etc/nvme/@NAME@.sh" >&2
    exec sh /etc/nvme/@NAME@.sh
  fi
  systemctl daemon-reload
  systemctl enable --quiet @NAME@.service
  sync /etc/nvme /etc/systemd/system /etc/systemd/system/@NAME@.service
  systemctl restart @NAME@.service
  echo "@NAME@.service has connected all paths, and will at each boot"
}

main </dev/null
