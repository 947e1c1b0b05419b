#!/bin/bash
# Makes a builder for infra/Dockerfile where no image can be pulled. It holds this Debian machine's
# C compiler, its Rust toolchain and the workspace's crates, so that the build needs no network.
#
#   infra/make-builder.sh sextant-builder
#   docker build -f infra/Dockerfile --build-arg BUILDER=sextant-builder -t sextant .
set -euo pipefail
tag=${1:?usage: make-builder.sh TAG}
cd "$(dirname "$0")/.."

cargo fetch --locked
toolchain=$(rustc --print sysroot)
cargo_home=${CARGO_HOME:-$HOME/.cargo}
links=$(mktemp -d)
trap 'rm -r "$links"' EXIT
mkdir -p "$links"/{tmp,usr/bin}
ln -s gcc "$links/usr/bin/cc"

package_files() {
  apt-cache depends --recurse --installed --important gcc libc6-dev coreutils dash |
    grep '^[a-z0-9]' | sort -u | { xargs dpkg --listfiles 2>/dev/null || true; } |
    # Debian lists some files under /bin and /lib, which are links into /usr.
    sed -nE 's#^/(usr/)?(bin|lib|lib64|libexec|include)/#/usr/\2/#p' | sort -u |
    while read -r path; do if [ -e "$path" ]; then echo "$path"; fi; done
}

{
  find /bin /lib /lib64 -maxdepth 0 2>/dev/null || true
  package_files
  find "$toolchain"/{bin/cargo,bin/rustc,lib} "$cargo_home"/registry/{index,cache}
} | sed 's#^/##' |
  tar --create --directory / --no-recursion --files-from - --directory "$links" tmp usr/bin/cc |
  docker import --change "ENV PATH=$toolchain/bin:/usr/bin CARGO_HOME=$cargo_home CARGO_NET_OFFLINE=true" - "$tag"
