# shellcheck shell=bash
# What the scripts that check the crates share. They run in the root of the checkout.
# shellcheck source=packaging/test-lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/test-lib.sh"
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit

command -v jq >/dev/null || fail "this script needs jq"

# usage: published FILTER   Runs a jq filter on the metadata of each crate that goes to crates.io.
published() { cargo metadata --no-deps --format-version 1 | jq -r ".packages[] | select(.publish != []) | $1"; }
