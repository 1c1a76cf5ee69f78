# shellcheck shell=bash
# The guest's job: gives the tests that /job/plan names a controller whose host manages namespaces.
set -euo pipefail

WORK=/var/nvme-cli
NQN=nqn.2026-12.example:e2e

mkdir -p $WORK/pool $WORK/python && cd $WORK
tar -xf /job/suite.tar && tar -xf /job/python.tar -C python && rm /job/{suite,python}.tar
cp /job/{reference-server,cases.py,nvme} .
PATH=/usr/sbin:/usr/bin
# One test makes as many namespaces as there can be.
cat >server.toml <<END
state_dir = "state"
[[port]]
listen = "tcp://127.0.0.1:4420"
[[pool]]
name = "tests"
path = "pool"
[[subsystem]]
nqn = "$NQN"
allow_any_host = true
management = { pool = "tests", capacity = "1GiB", max_nsid = 8 }
END
./reference-server serve --config server.toml >ready 2>server.log &
server=$!
trap 'cp -r server.log logs /job/' EXIT
until grep -qs ^ready ready; do kill -0 $server && sleep 0.2; done

modprobe nvme-tcp
nvme connect -t tcp -a 127.0.0.1 -n $NQN --keep-alive-tmo 30 >/dev/null
nvme create-ns /dev/nvme0 --nsze 2048 --ncap 2048 --flbas 0 >/dev/null
nvme attach-ns /dev/nvme0 -n 1 -c "$(</sys/class/nvme/nvme0/cntlid)" >/dev/null
udevadm settle

libraries=$WORK/python/usr/lib/x86_64-linux-gnu
ldconfig -n $libraries
cp -an $libraries/. /usr/lib/x86_64-linux-gnu/
mapfile -t tests </job/plan
mkdir logs
export NVME_E2E_CONFIG='{"controller": "/dev/nvme0", "ns1": "/dev/nvme0n1", "nvme_bin": "./nvme",
  "do_validate_pci_device": false, "log_dir": "logs"}'
"$(echo python/usr/bin/python3*)" cases.py "${tests[@]}" | tee -a /job/results
nvme disconnect -n $NQN >/dev/null
kill $server && wait $server
