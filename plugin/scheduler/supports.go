package scheduler

import (
	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
	baseversion "k8s.io/component-base/version"
)

// Supports returns the warning or the error with which the scheduler would start on an API server.
func Supports(server *apiversion.Info) (warning string, err error) {
	_, warning, err = chooseVersion(server, version.MustParseMajorMinor(baseversion.DefaultKubeBinaryVersion))
	return warning, err
}
