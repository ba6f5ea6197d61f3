package scheduler

import (
	"context"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/component-base/compatibility"
	"k8s.io/klog/v2"
)

const (
	// A Kubernetes component can emulate the three minor versions before its own.
	emulatedMinors   = 3
	discoveryRetry   = 2 * time.Second
	discoveryTimeout = 10 * time.Second
	// maxForbiddenResponses covers the moment in which an API server that has just started denies all rights.
	maxForbiddenResponses = 10
)

// emulateServer matches the scheduler to an older API server, where it would otherwise wait for
// ever for resources that are not served. It returns a warning to log, if there is one.
func (o *Options) emulateServer(ctx context.Context) (string, error) {
	flag := o.flag("emulated-version")
	if flag.Changed || o.scheduler.WriteConfigTo != "" {
		return "", nil
	}
	info, err := o.serverVersion(ctx)
	if err != nil {
		return "", err
	}
	own := o.scheduler.ComponentGlobalsRegistry.EffectiveVersionFor(compatibility.DefaultKubeComponent).BinaryVersion()
	emulated, warning, err := chooseVersion(info, version.MajorMinor(own.Major(), own.Minor()))
	if err != nil {
		return "", err
	}
	return warning, flag.Value.Set(emulated.String())
}

func (o *Options) serverVersion(ctx context.Context) (*apiversion.Info, error) {
	config, err := o.restConfig()
	if err != nil {
		return nil, err
	}
	config.Timeout = discoveryTimeout
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("connecting to the API server: %w", err)
	}
	var info *apiversion.Info
	var forbidden int
	err = wait.PollUntilContextCancel(ctx, discoveryRetry, true, func(ctx context.Context) (bool, error) {
		var err error
		if info, err = client.ServerVersion(); apierrors.IsForbidden(err) {
			forbidden++
		}
		if apierrors.IsUnauthorized(err) || forbidden > maxForbiddenResponses {
			return false, fmt.Errorf("asking %s for its version: %w", config.Host, err)
		} else if err != nil {
			klog.FromContext(ctx).Error(err, "Waiting for the API server", "server", config.Host)
		}
		return err == nil, nil
	})
	return info, err
}

// chooseVersion returns the version to emulate. It never refuses a newer server, since a cluster's
// upgrade must not become an outage.
func chooseVersion(info *apiversion.Info, own *version.Version) (emulated *version.Version, warning string, err error) {
	major, minor := info.Major, info.Minor
	if info.EmulationMajor != "" {
		major, minor = info.EmulationMajor, info.EmulationMinor
	}
	// Managed control planes report a minor version such as "34+".
	server, err := version.ParseMajorMinor(major + "." + strings.TrimSuffix(minor, "+"))
	if err != nil {
		if server, err = version.ParseMajorMinor(info.GitVersion); err != nil {
			return nil, "", fmt.Errorf("the API server's version %q cannot be read: pass --emulated-version", info.GitVersion)
		}
	}
	switch oldest := own.SubtractMinor(emulatedMinors); {
	case server.LessThan(oldest):
		return nil, "", fmt.Errorf("the API server is Kubernetes %s, and this release needs %s or later", server, oldest)
	case server.GreaterThan(own):
		return own, fmt.Sprintf("The API server is Kubernetes %s, newer than the %s that this release is built on: newer scheduling features are not honoured", server, own), nil
	default:
		return server, "", nil
	}
}
