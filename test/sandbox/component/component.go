// Package component holds the control plane's programs. The sandbox binary becomes one of them
// when it is started with that program's name, so nothing has to be downloaded or installed.
package component

import (
	"fmt"
	"net/url"
	"os"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/server/v3/embed"
	"k8s.io/component-base/cli"
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app"
	controllermanager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/controlplane"
)

// Each command is built only when chosen, because building one installs global flags and signal handlers.
var commands = map[string]func() *cobra.Command{
	controlplane.Etcd:              newEtcdCommand,
	controlplane.APIServer:         apiserver.NewAPIServerCommand,
	controlplane.ControllerManager: controllermanager.NewControllerManagerCommand,
	controlplane.Scheduler:         func() *cobra.Command { return scheduler.NewSchedulerCommand() },
}

// RunIfNamed runs the component that the first argument names and exits. Otherwise it returns.
func RunIfNamed(args []string) {
	if len(args) == 0 || commands[args[0]] == nil {
		return
	}
	if err := setKubernetesVersion(); err != nil {
		fmt.Fprintln(os.Stderr, "Setting the version of Kubernetes:", err)
		os.Exit(1)
	}
	command := commands[args[0]]()
	command.SetArgs(args[1:])
	os.Exit(cli.Run(command))
}

func newEtcdCommand() *cobra.Command {
	return &cobra.Command{
		Use:  controlplane.Etcd + " DIR CLIENT-ADDRESS PEER-ADDRESS",
		Args: cobra.ExactArgs(3),
		RunE: func(_ *cobra.Command, args []string) error {
			client, peer := []url.URL{{Scheme: "http", Host: args[1]}}, []url.URL{{Scheme: "http", Host: args[2]}}
			config := embed.NewConfig()
			config.Dir = args[0]
			config.ListenClientUrls, config.AdvertiseClientUrls = client, client
			config.ListenPeerUrls, config.AdvertisePeerUrls = peer, peer
			config.InitialCluster = config.InitialClusterFromName(config.Name)
			config.UnsafeNoFsync = true // The data ends with the sandbox.
			config.LogLevel = "error"
			server, err := embed.StartEtcd(config)
			if err != nil {
				return err
			}
			return fmt.Errorf("serving: %w", <-server.Err())
		},
	}
}
