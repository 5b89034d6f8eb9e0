#!/usr/bin/env bash
# Builds the Dockerfile for both architectures, checks the images, and runs the main flow from this machine's.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=.ci/common.sh
. .ci/common.sh

version=v0.0.0-ci
native=$(go env GOHOSTARCH)
scratch=$(mktemp -d)
trap 'as_root rm -rf "$scratch"' EXIT

# The store is our own, and vfs works on any file system.
buildah() { as_root env buildah --root "$scratch/store" --runroot "$scratch/run" --storage-driver vfs "$@"; }

expect() {
  [ "$2" = "$3" ] || { echo "FAIL: $1 is '$2', want '$3'" >&2; exit 1; }
}

# make_builder stands in for the golang image, so that nothing is pulled: busybox, with our Go mounted by build.
make_builder() {
  local builder root
  builder=$(buildah from scratch)
  root=$(buildah mount "$builder")
  as_root install -D /bin/busybox "$root/bin/busybox"
  as_root install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
  as_root install -d -m 1777 "$root/tmp"
  as_root chroot "$root" /bin/busybox --install -s /bin
  buildah config --env PATH=/goroot/bin:/bin --env GOPROXY=off --env GOMODCACHE=/modules --env GOCACHE=/cache "$builder"
  # An id, because buildah 1.28 looks a name up for the target's platform, whatever FROM says.
  builder_id=$(buildah commit --quiet "$builder")
}

# build ARCH. Root must not write into another user's build cache.
build() {
  local cache=$scratch/cache
  [ "$(id -u)" != 0 ] || cache=$(go env GOCACHE)
  mkdir -p "$cache"
  buildah bud --quiet --pull-never --runtime runc --cgroup-manager cgroupfs --network host --platform "linux/$1" \
    --volume "$(go env GOROOT):/goroot:ro" --volume "$(go env GOMODCACHE):/modules:ro" --volume "$cache:/cache" \
    --build-arg BUILDER="$builder_id" --build-arg VERSION=$version --tag "localhost/ziti-sidecar:$1" .
}

config() { buildah inspect --type image --format "{{$2}}" "localhost/ziti-sidecar:$1"; }

make_builder
for arch in amd64 arm64; do
  build $arch
  expect "the image's architecture" "$(config $arch .OCIv1.Architecture)" $arch
  expect "the version label" "$(config $arch 'index .OCIv1.Config.Labels "org.opencontainers.image.version"')" $version
  expect "the default argument" "$(config $arch .OCIv1.Config.Cmd)" '[run]'
  buildah from --quiet --pull-never --name $arch --arch $arch "localhost/ziti-sidecar:$arch" >/dev/null
  built=$(as_root "$(go env GOROOT)/bin/go" version -m "$(buildah mount $arch)/usr/local/bin/ziti-sidecar" | sed -n 's/.*GOARCH=//p')
  expect "the binary's architecture" "$built" $arch
  as_root cmp /etc/ssl/certs/ca-certificates.crt "$(buildah mount $arch)/etc/ssl/certs/ca-certificates.crt"
  as_root grep -q '^======== github.com/openziti/sdk-golang ' "$(buildah mount $arch)/usr/share/doc/ziti-sidecar/THIRD_PARTY_LICENSES.txt"
done

for command in ziti-sidecar '/usr/local/bin/ziti tunnel' /entrypoint.sh; do
  read -ra words <<<"$command"
  said=$(buildah run --runtime runc --cgroup-manager cgroupfs --network host --user 65532:65532 "$native" -- "${words[@]}" version)
  expect "the version of $command" "${said% linux/*}" "ziti-sidecar $version"
done

CGO_ENABLED=0 go build -trimpath -o "$scratch/testnet" ./cmd/testnet
as_root unshare --mount bash .ci/flow.sh "$(buildah mount "$native")" "$scratch/testnet" "$(config "$native" 'index .OCIv1.Config.Entrypoint 0')"
