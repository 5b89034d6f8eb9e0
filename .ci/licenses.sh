#!/bin/sh
# Prints the licence and notice texts of Go and of every module that is linked into the binary, for GOOS and GOARCH.
# It runs in the image's builder too, so it needs only Go and a POSIX shell.
set -eu
cd "$(dirname "$0")/.."

# print_texts NAME ROOT DIRECTORY... fails if ROOT has no licence.
print_texts() {
  name=$1 root=$2
  shift
  if [ -z "$(find "$root/" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' \))" ]; then
    echo "error: $name has no licence file in $root" >&2
    exit 1
  fi
  find "$@" -maxdepth 1 -type f ! -name '*.go' ! -name '*.sh' \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' -o -iname 'patents*' \) |
    sort -u | while read -r file; do
    printf '\n======== %s: %s ========\n\n' "$name" "${file#"$root"/}"
    cat "$file"
  done
}

# A line for each package of another module: the module, its version, its root, and the package's own directory.
packages=$(CGO_ENABLED=0 go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}|{{.Version}}|{{.Dir}}|{{$.Dir}}{{end}}{{end}}' ./cmd/ziti-sidecar)

echo "ziti-sidecar is built with the software below. These are its licences and notices."
print_texts "Go $(go env GOVERSION)" "$(go env GOROOT)" "$(go env GOROOT)/"
echo "$packages" | cut -d'|' -f1-3 | sort -u | while IFS='|' read -r path version root; do
  set -- "$root"
  # A package may carry a licence of its own, for code that its module took from elsewhere.
  IFS='
'
  for directory in $(echo "$packages" | grep -F "|$root|" | cut -d'|' -f4); do
    while [ "$directory" != "$root" ]; do
      set -- "$directory" "$@"
      directory=$(dirname "$directory")
    done
  done
  print_texts "$path $version" "$root" "$@"
done
