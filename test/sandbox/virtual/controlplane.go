package virtual

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	manager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app/options"
	"k8s.io/kubernetes/pkg/scheduler"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/controlplane"
)

// needDiscovery are the controllers that ask the API server for all its kinds, which package memapi does not answer.
var needDiscovery = []string{"garbage-collector", "namespace", "resourcequota"}

// verbosity has kube-scheduler log its bindings, which a conflict with ours cannot be explained without.
var verbosity = map[string]int{controlplane.Scheduler: 2}

func startControlPlane(ctx context.Context, s *sandbox.Sandbox) error {
	// A real API server creates these itself.
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem} {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if _, err := s.Kube.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	for name, start := range map[string]func(context.Context, *sandbox.Sandbox) error{
		controlplane.ControllerManager: startControllers, controlplane.Scheduler: startStockScheduler,
	} {
		log, err := os.Create(s.Dir.Log(name))
		if err != nil {
			return err
		}
		if err := start(klog.NewContext(ctx, textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log), textlogger.Verbosity(verbosity[name])))), s); err != nil {
			return fmt.Errorf("starting %s: %w", name, err)
		}
	}
	return nil
}

func startControllers(ctx context.Context, s *sandbox.Sandbox) error {
	o, err := options.NewKubeControllerManagerOptions()
	if err != nil {
		return err
	}
	known, disabled, aliases := manager.KnownControllers(), manager.ControllersDisabledByDefault(), manager.ControllerAliases()
	var flags pflag.FlagSet
	for _, section := range o.Flags(known, disabled, aliases).FlagSets {
		flags.AddFlagSet(section)
	}
	controllers := slices.DeleteFunc(slices.Clone(controlplane.Controllers), func(name string) bool { return slices.Contains(needDiscovery, name) })
	if err := flags.Parse([]string{
		"--master=" + s.Config.Host, "--secure-port=0", "--leader-elect=false",
		"--controllers=" + strings.Join(controllers, "-controller,") + "-controller",
		// Some controllers send requests under a mutex, where a wait for the rate limit would stop the clock.
		"--kube-api-qps=-1",
		// Watching a folder would stop the clock.
		"--flex-volume-plugin-dir=",
	}); err != nil {
		return err
	}
	config, err := o.Config(ctx, known, disabled, aliases)
	if err != nil {
		return err
	}
	go func() {
		if err := manager.Run(ctx, config.Complete()); err != nil {
			exit(fmt.Errorf("%s: %w", controlplane.ControllerManager, err))
		}
	}()
	return nil
}

func startStockScheduler(ctx context.Context, s *sandbox.Sandbox) error {
	informers := scheduler.NewInformerFactory(s.Kube, 0, nil)
	stock, err := scheduler.New(ctx, s.Kube, informers, nil, func(string) events.EventRecorderLogger { return &events.FakeRecorder{} })
	if err != nil {
		return err
	}
	informers.Start(ctx.Done())
	informers.WaitForCacheSync(ctx.Done())
	go stock.Run(ctx)
	return nil
}
