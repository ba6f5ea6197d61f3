#!/usr/bin/env bash
# Runs the pinned actionlint, first installing it into .tools if need be.
set -euo pipefail

version=1.7.12
prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools/actionlint-$version

if [[ ! -x $prefix/bin/actionlint ]]; then
	echo "Installing actionlint $version into .tools" >&2
	# conda-forge has shellcheck too, with which actionlint checks the steps' scripts.
	if ! { command -v micromamba >/dev/null && micromamba create -y -q -p "$prefix" -c conda-forge "actionlint=$version" shellcheck >&2; }; then
		GOBIN=$prefix/bin go install "github.com/rhysd/actionlint/cmd/actionlint@v$version"
	fi
fi
PATH=$prefix/bin:$PATH exec "$prefix/bin/actionlint" "$@"
