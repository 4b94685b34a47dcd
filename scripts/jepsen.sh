#!/usr/bin/env bash
# Runs a cluster of real nodes through faults, and checks Ferry's promises.
#
#   scripts/jepsen.sh --help                        the flags
#   scripts/jepsen.sh --list                        workloads, faults and scenarios
#   scripts/jepsen.sh --faults kill,partition --duration 1m
#
# It needs Linux, root, Go, and loop and TAP devices. On Debian it installs the rest. A run
# lives in namespaces of its own, which the kernel clears away however it ends.
# Exits 0 if the run was clean, 1 for anomalies, and 2 if it could not be made.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
PATH=$PATH:/usr/sbin:/sbin

die() {
  echo "jepsen: $*" >&2
  exit 2
}

# Prints the Debian packages whose tools are missing.
missing_packages() {
  local need
  for need in ip:iproute2 tc:iproute2 nft:nftables mkfs.ext4:e2fsprogs nsenter:util-linux; do
    command -v "${need%:*}" >/dev/null || echo "${need#*:}"
  done | sort -u
}

check_machine() {
  [[ $EUID == 0 ]] || die "this needs root, to make namespaces and mount volumes"
  local packages
  mapfile -t packages < <(missing_packages)
  if ((${#packages[@]} > 0)); then
    command -v apt-get >/dev/null || die "install these first: ${packages[*]}"
    echo "Installing ${packages[*]}" >&2
    { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${packages[@]}"; } >&2 ||
      die "could not install ${packages[*]}"
  fi
  [[ -c /dev/net/tun ]] || die "this needs TAP devices: run 'modprobe tun', or give the container --privileged and /dev"
  [[ -c /dev/loop-control ]] || die "this needs loop devices: run 'modprobe loop', or give the container --privileged and /dev"
}

runs=true
node=(--ferry "$root/bin/ferry-faults")
for arg in "$@"; do
  case $arg in
    -h | -help | --help | -list | --list) runs=false node=() ;;
    -ferry | --ferry | -ferry=* | --ferry=*) node=() ;;
  esac
done

[[ $(uname -s) == Linux ]] || die "this needs Linux"
command -v go >/dev/null || die "this needs Go; go.mod names the version"
if $runs; then
  check_machine
fi

mkdir -p "$root/bin"
(
  # Runs that start side by side share the binaries.
  flock 9
  cd "$root"
  export CGO_ENABLED=0
  if ((${#node[@]} > 0)); then
    go build -tags faults -trimpath -buildvcs=false -o bin/ferry-faults ./cmd/node || exit
  fi
  go -C scripts/jepsen build -trimpath -buildvcs=false -o "$root/bin/ferry-jepsen" .
) 9>"$root/bin/.jepsen.lock" || die "the build failed"

exec "$root/bin/ferry-jepsen" "${node[@]}" "$@"
