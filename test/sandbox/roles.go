package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
)

// ApplyRoles gives the product's account its roles. Those of the features that are off by default are
// among them, unless the options ask for DefaultRoles.
func (s *Sandbox) ApplyRoles(ctx context.Context) error {
	files, err := roleFiles(s.options.DefaultRoles)
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := s.ApplyFiles(ctx, manifests.RBAC, file); err != nil {
			return err
		}
	}
	return nil
}

// roleFiles lists the manifests of roles. An optional role is a default one if the plain YAML has it,
// since that is the chart rendered with its default values.
func roleFiles(onlyDefault bool) ([]string, error) {
	installed, err := manifests.Install.ReadFile("install/karpenter-scheduler.yaml")
	if err != nil {
		return nil, err
	}
	optional, err := fs.Glob(manifests.RBAC, "rbac/optional/*.yaml")
	if err != nil {
		return nil, err
	}
	var wanted []string
	for _, file := range optional {
		text, err := manifests.RBAC.ReadFile(file)
		if err != nil {
			return nil, err
		}
		var role metav1.PartialObjectMetadata
		if err := yaml.Unmarshal(text, &role); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		if !onlyDefault || bytes.Contains(installed, []byte("name: "+role.Name+"\n")) {
			wanted = append(wanted, file)
		}
	}
	required, err := fs.Glob(manifests.RBAC, "rbac/*.yaml")
	return slices.Concat(required, wanted), err
}
