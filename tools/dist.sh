#!/usr/bin/env bash
# Makes what is shipped. VERSION and COMMIT name the build, and by default come from git.
# IMAGE is the repository to which the image will be pushed, and becomes the chart's default.
# CA_BUNDLE is the file of certificate authorities for the image, by default this machine's.
#
#   dist.sh build DIR PACKAGE...       builds binaries that know their version
#   dist.sh archives DIR [OS/ARCH...]  writes an archive for each platform (by default this one), the chart and checksums
#   dist.sh release DIR [OS/ARCH...]   writes those and, with buildah, one image for the Linux platforms
set -euo pipefail

usage() {
	sed -n 's/^#   /usage: /p' "$0" >&2
	exit 2
}
refuse() {
	echo "$1" >&2
	exit 2
}
(($# >= 2)) || usage
root=$(cd "$(dirname "$0")/.." && pwd)

# Only this project's own history counts, and not that of a repository around an unpacked copy.
ask_git() { [[ -e $root/.git ]] && git -C "$root" "$@" 2>/dev/null; }
commit=${COMMIT:-$(ask_git rev-parse --short=12 HEAD || echo unknown)}
version=${VERSION:-$(ask_git describe --tags --match 'v[0-9]*' --dirty || echo "v0.0.0-g$commit")}
[[ $version$commit =~ ^[0-9A-Za-z._-]+$ ]] ||
	refuse "VERSION and COMMIT go into file names and image tags, so they take only letters, digits and . _ -"

build() {
	local names=github.com/karpenter-scheduler/karpenter-scheduler/pkg/release output
	output=$(mkdir -p "$1" && cd "$1" && pwd)
	cd "$root"
	CGO_ENABLED=0 GOFLAGS="-trimpath -buildvcs=false" LINK_FLAGS="-X $names.Version=$version -X $names.Commit=$commit" \
		tools/build.sh "$output/" "${@:2}"
}

# prepare checks the arguments before anything is compiled. It sets output, platforms and stage, and made to no files.
prepare() {
	[[ $version =~ ^v?[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] || refuse "VERSION=$version: a chart needs a version such as v1.2.3"
	[[ ${IMAGE:-none} =~ ^([0-9A-Za-z.-]+(:[0-9]+)?/)?[0-9a-z][0-9a-z._/-]*$ ]] ||
		refuse "IMAGE=$IMAGE: must be a repository in lower case, without a tag, such as registry.example.com/karpenter-scheduler"
	platforms=("${@:2}")
	(($# > 1)) || platforms=("$(go env GOOS)/$(go env GOARCH)")
	local known platform
	known=$(go tool dist list)
	for platform in "${platforms[@]}"; do
		grep -qxF -e "$platform" <<<"$known" || refuse "PLATFORMS: $platform is not a platform of Go's, such as linux/amd64"
	done
	output=$(mkdir -p "$1" && cd "$1" && pwd)
	stage=$(mktemp -d)
	trap 'rm -rf "$stage"' EXIT
	made=()
}

# pack FILE FOLDER archives a folder of the stage.
pack() {
	COPYFILE_DISABLE=1 tar -C "$stage" -czf "$output/$1" "$2"
	made+=("$1")
}

# folder_of PLATFORM names its archive, and the folder in it.
folder_of() { echo "karpenter-scheduler-$version-${1/\//-}"; }

write_chart() {
	cp -R "$root/manifests" "$stage/manifests"
	find "$stage/manifests" -name '*.go' -delete
	sed -e "s/^version: .*/version: ${version#v}/" -e "s/^appVersion: .*/appVersion: $version/" -e '/^#/d' \
		"$root/manifests/chart/Chart.yaml" >"$stage/manifests/chart/Chart.yaml"
	sed -e "s|^    repository: \"\"$|    repository: \"${IMAGE:-}\"|" "$root/manifests/chart/values.yaml" >"$stage/manifests/chart/values.yaml"
	cp -R "$stage/manifests/chart" "$stage/karpenter-scheduler"
	pack "karpenter-scheduler-${version#v}.tgz" karpenter-scheduler
}

write_archives() {
	local platform name
	for platform in "${platforms[@]}"; do
		name=$(folder_of "$platform")
		(export GOOS=${platform%/*} GOARCH=${platform#*/} && build "$stage/$name" ./cmd/karpenter-scheduler ./cmd/sandbox)
		ln -s karpenter-scheduler "$stage/$name/kubectl-karpenter"
		cp -R "$stage/manifests" "$root/docs" "$root/LICENSE" "$stage/$name/"
		find "$root" -maxdepth 1 -name '*.md' -exec cp {} "$stage/$name/" \;
		pack "$name.tar.gz" "$name"
	done
}

# The store is the stage's, so that nothing is left in the user's.
buildah_in_stage() { TMPDIR=$stage buildah --storage-driver=vfs --root="$stage/store" --runroot="$stage/run" "$@"; }

# write_image builds the Dockerfile's last stage. A folder with the archive's binary stands in for the first, so nothing is pulled or compiled.
write_image() {
	local platform built file=karpenter-scheduler-$version-image.tar
	for platform in "${platforms[@]}"; do
		[[ $platform == linux/* ]] || continue
		built=$stage/built-${platform#*/}
		install -D -m 644 "$ca_bundle" "$built/etc/ssl/certs/ca-certificates.crt"
		install -D -m 644 "$root/LICENSE" "$built/src/LICENSE"
		install -D -m 755 "$stage/$(folder_of "$platform")/karpenter-scheduler" "$built/out/karpenter-scheduler"
		buildah_in_stage bud --quiet --isolation=chroot --pull-never --platform="$platform" --manifest=localhost/release \
			--build-context="build=$built" --build-arg="VERSION=$version" --build-arg="COMMIT=$commit" --file="$root/Dockerfile" "$built" >/dev/null
	done
	# The transport takes a colon for the end of the path, so the path is kept short.
	(cd "$output" && rm -f "$file" && buildah_in_stage manifest push --quiet --all localhost/release "oci-archive:$file:$version")
	made+=("$file")
}

write_checksums() {
	cd "$output"
	if command -v sha256sum >/dev/null; then sha256sum "${made[@]}"; else shasum -a 256 "${made[@]}"; fi | tee SHA256SUMS
}

case $1 in
build) "$@" ;;
archives)
	prepare "${@:2}"
	write_chart
	write_archives
	write_checksums
	;;
release)
	prepare "${@:2}"
	ca_bundle=${CA_BUNDLE:-/etc/ssl/certs/ca-certificates.crt}
	command -v buildah >/dev/null || refuse "The image needs buildah. Install it, or run 'make dist' for the rest."
	[[ -s $ca_bundle ]] || refuse "CA_BUNDLE=$ca_bundle: the image needs a file of certificate authorities in PEM"
	[[ " ${platforms[*]}" == *" linux/"* ]] || refuse "PLATFORMS: the image needs a Linux platform, such as linux/amd64"
	write_chart
	write_archives
	write_image
	write_checksums
	;;
*) usage ;;
esac
