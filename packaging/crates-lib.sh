# shellcheck shell=bash
# What the scripts that check the crates share. They run in the root of the checkout.
# shellcheck source=packaging/test-lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/test-lib.sh"
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit

command -v jq >/dev/null || fail "this script needs jq"

# usage: members FILTER   Runs a jq filter on the metadata of each member of the workspace.
members() { cargo metadata --no-deps --format-version 1 | jq -r ".packages[] | $1"; }

# usage: published FILTER   The same for those that go to crates.io.
published() { members "select(.publish != []) | $1"; }
