// Package manifests holds the YAML that the project ships, for programs and tests to install.
package manifests

import (
	"embed"
)

//go:embed crds/*.yaml crds/optional/*.yaml rbac/*.yaml rbac/optional/*.yaml config/*.yaml examples/*.yaml aws/*.yaml install/*.yaml
var files embed.FS

// Paths keep their folder: read CRDs with fs.Glob(CRDs, "crds/*.yaml").
var (
	// CRDs holds crds/*.yaml and, for the kinds that other projects install too, crds/optional/*.yaml.
	CRDs = files
	// RBAC holds rbac/*.yaml and, for the features that are off by default, rbac/optional/*.yaml.
	RBAC = files
	// Config holds config/*.yaml.
	Config = files
	// Examples holds examples/*.yaml.
	Examples = files
	// AWS holds aws/cloudformation.yaml.
	AWS = files
	// Install holds install/karpenter-scheduler.yaml, the chart rendered with its default values.
	Install = files
)
