# Runs the device tests of nvmeof-rdma over software RoCE.
# Needs that crate's `device` test binary on PATH as rdma-device-tests.
set -euo pipefail
# shellcheck source=interop/guest/lib.sh
source /job/lib.sh

soft_roce
before=$(rdma resource)
NVMEOF_TEST_RDMA_ADDRESS=192.0.2.1 rdma-device-tests --ignored --test-threads 1
diff <(echo "$before") <(rdma resource)
