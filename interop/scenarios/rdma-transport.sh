# Runs the device tests of nvmeof-rdma over software RoCE, or with `siw` those for iWARP.
# Needs that crate's `device` test binary on PATH as rdma-device-tests.
set -euo pipefail
# shellcheck source=interop/guest/lib.sh
source /job/lib.sh

if [[ ${1:-} == siw ]]; then soft_iwarp && tests=(iwarp::); else soft_roce && tests=(--skip iwarp::); fi
before=$(rdma resource)
NVMEOF_TEST_RDMA_ADDRESS=192.0.2.1 rdma-device-tests --ignored --test-threads 1 "${tests[@]}" | tee /tmp/device-tests
grep -q 'ok\. [1-9][0-9]* passed' /tmp/device-tests
diff <(echo "$before") <(rdma resource)
