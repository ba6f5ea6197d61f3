# Publishes what `make release` makes, for a tag such as v1.2.3 or v1.2.3-rc.1.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+", "v[0-9]+.[0-9]+.[0-9]+-*"]

permissions:
  contents: read

concurrency:
  group: release-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  VERSION: ${{ github.ref_name }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache: false
      - run: make test

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # go.mod names the oldest Go that works. A release is built with the latest patch of that version.
      - id: go
        run: echo "version=$(sed -n 's/^go \([0-9]*\.[0-9]*\).*/\1/p' go.mod)" >>"$GITHUB_OUTPUT"
      - uses: actions/setup-go@v6
        with:
          go-version: ${{ steps.go.outputs.version }}
          check-latest: true
          cache: false
      - name: Make the release
        run: make release "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" PLATFORMS="linux/amd64 linux/arm64"
      - name: Run the demo from the archive
        working-directory: ${{ runner.temp }}
        run: |
          tar -xzf "$GITHUB_WORKSPACE/dist/karpenter-scheduler-$VERSION-linux-amd64.tar.gz"
          "karpenter-scheduler-$VERSION-linux-amd64/sandbox" demo
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error
          compression-level: 0

  # Only this job may write, and it runs none of the project's code.
  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - run: sha256sum --check SHA256SUMS
      - name: Push the image
        run: |
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          skopeo copy --all "oci-archive:karpenter-scheduler-$VERSION-image.tar" "docker://ghcr.io/${GITHUB_REPOSITORY,,}:$VERSION"
      - name: Push the chart
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "karpenter-scheduler-${VERSION#v}.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      # This comes last, so that no release names an image that is missing.
      - name: Publish the release
        run: |
          prerelease=false
          if [[ $VERSION == *-* ]]; then prerelease=true; fi
          gh release create "$VERSION" --verify-tag --title "$VERSION" "--prerelease=$prerelease" \
            --notes "See the [changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$VERSION/CHANGELOG.md) before you upgrade." \
            SHA256SUMS karpenter-scheduler-*
