#!/usr/bin/env bash
# chart.sh VERSION IMAGE DIRECTORY packages the chart into DIRECTORY, with the image's name and tag as its defaults.
set -euo pipefail
usage='usage: chart.sh VERSION IMAGE DIRECTORY'
version=${1:?$usage} image=${2:?$usage} out=${3:?$usage}
root=$(dirname "$0")/..
# shellcheck source=.ci/common.sh
. "$root/.ci/common.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r "$root/deploy/chart/." "$scratch"
sed -i "s|^  repository: .*|  repository: \"$image\"|" "$scratch/values.yaml"
helm package "$scratch" --version "${version#v}" --app-version "$version" --destination "$out"
