#!/usr/bin/env bash
# Copies into the chart the files that it shares with the rest of manifests. Helm reads nothing outside
# a chart's folder, and links would not survive a copy into another repository.
set -euo pipefail
cd "$(dirname "$0")/../manifests"

rm -rf chart/files
mkdir chart/files
cp -R alerts config crds dashboards rbac chart/files/
