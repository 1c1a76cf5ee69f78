# shellcheck shell=bash
# What build-deb and build-rpm share. Sourcing this puts the files of both packages under $root, in
# the temporary directory $work, and sets $version and $out, the directory for the package.
set -euo pipefail
out=${1:+$(realpath "$1")}
cd "$(dirname "$(readlink -f "$0")")/.."
umask 022

target=${CARGO_TARGET_DIR:-target}
profile=${INTEROP_PROFILE:-release}
built=$target/${profile/dev/debug}
maintainer="${DEBFULLNAME:-The nvmeof developers} <${DEBEMAIL:-root@localhost}>"

die() { echo "error: $*" >&2 && exit 1; }

install_program() {
  local generated=$work/$1
  [[ -x $built/$1 ]] || die "there is no $built/$1; run: cargo build --release -p reference-server -p nvmeof-cli"
  install -Ds "$built/$1" "$root/usr/bin/$1"
  "$root/usr/bin/$1" generate "$generated"
  gzip -9n "$generated"/man/*.1
  install -Dm644 -t "$root/usr/share/man/man1" "$generated"/man/*
  install -Dm644 "$generated/completions/$1.bash" "$root/usr/share/bash-completion/completions/$1"
  install -Dm644 -t "$root/usr/share/zsh/$ZSH_COMPLETIONS" "$generated/completions/_$1"
  install -Dm644 -t "$root/usr/share/fish/vendor_completions.d" "$generated/completions/$1.fish"
}

# usage: fill_in FILE. Prints it with what both packages know.
fill_in() {
  local text
  text=$(<"$1")
  text=${text/@VERSION@/"${version/-/\~}"}
  text=${text/@MAINTAINER@/"$maintainer"}
  echo "${text/@CONFIG_SUM@/"$(sha256sum <packaging/config.toml | cut -d' ' -f1)"}"
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
install_program reference-server
install_program nvmeof
install -Dm644 -t "$root$UNITS" packaging/reference-server.service
install -Dm644 -t "$root/usr/share/nvmeof" packaging/config.toml packaging/monitoring/{alerts.yml,dashboard.json}
# Each page keeps its place, so that the links between them work.
for page in ./*.md LICENSE-* docs/* {examples,fuzz,interop,packaging}/README.md; do
  install -Dm644 "$page" "$root/usr/share/doc/nvmeof/$page"
done

version=$("$root/usr/bin/reference-server" --version)
version=${version##* }
out=${out:-$(realpath "$target")}
