package component

import (
	"runtime/debug"
	_ "unsafe" // For go:linkname.

	"k8s.io/component-base/version"
)

// gitVersion is a placeholder that kubectl cannot parse, unless Kubernetes' own build scripts set it with the linker.
//
//go:linkname gitVersion k8s.io/component-base/version.gitVersion
var gitVersion string

// setKubernetesVersion has the components report the version of the module that they were built from, however they were built.
func setKubernetesVersion() error {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "k8s.io/kubernetes" {
				gitVersion = module.Version
			}
		}
	}
	return version.SetDynamicVersion(gitVersion)
}
