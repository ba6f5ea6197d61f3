#!/usr/bin/env bash
# Builds the first release from git's history into .tools, and prints the binary's path.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=b64b4e1
binary=$PWD/.tools/released-$commit/karpenter-scheduler
if [ ! -x "$binary" ]; then
	source=$(mktemp -d)
	trap 'rm -rf "$source"' EXIT
	git archive "$commit" | tar -x -C "$source"
	go -C "$source" build -ldflags="-s -w" -o "$binary" ./cmd/karpenter-scheduler
fi
echo "$binary"
