// Command kueue runs those of Kueue's controllers that admit a Job through a ProvisioningRequest,
// with Kueue's default configuration, on the cluster of $KUBECONFIG. It listens on no port and so
// serves no webhooks: a Job must be created suspended. `make test-kueue` runs it in a sandbox.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	autoscaling "k8s.io/autoscaler/cluster-autoscaler/apis/provisioningrequest/autoscaling.x-k8s.io/v1"
	kubescheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/cache/queue"
	schedulercache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/constants"
	"sigs.k8s.io/kueue/pkg/controller/admissionchecks/provisioning"
	"sigs.k8s.io/kueue/pkg/controller/core"
	"sigs.k8s.io/kueue/pkg/controller/core/indexer"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/controller/jobs/job"
	"sigs.k8s.io/kueue/pkg/scheduler"
	"sigs.k8s.io/kueue/pkg/scheduler/preemption/expectations"
)

func main() {
	ctrl.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Verbosity(2))))
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	// Without it, controller-runtime would look for a real cluster.
	if os.Getenv("KUBECONFIG") == "" {
		return errors.New("KUBECONFIG is not set")
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(kubescheme.AddToScheme(scheme), kueue.AddToScheme(scheme), autoscaling.AddToScheme(scheme)); err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	if err := provisioning.ServerSupportsProvisioningRequest(manager); err != nil {
		return fmt.Errorf("ProvisioningRequest is not served as Kueue expects: %w", err)
	}
	fields := manager.GetFieldIndexer()
	if err := errors.Join(indexer.Setup(ctx, fields), provisioning.SetupIndexer(ctx, fields), job.SetupIndexes(ctx, fields)); err != nil {
		return fmt.Errorf("adding the indexes: %w", err)
	}
	if err := addControllers(ctx, manager); err != nil {
		return fmt.Errorf("adding the controllers: %w", err)
	}
	return manager.Start(ctx)
}

// addControllers adds the queues, their scheduler, the admission check and the integration with Jobs.
func addControllers(ctx context.Context, manager ctrl.Manager) error {
	var settings configapi.Configuration
	configapi.SetDefaults_Configuration(&settings)
	client, preemptions, requeuer := manager.GetClient(), expectations.New(), queue.NewRequeuer()
	quotas := schedulercache.New(client)
	queues := queue.NewManager(client, quotas, requeuer, queue.WithPreemptionExpectations(preemptions))
	go queues.CleanUpOnContext(ctx)
	go quotas.CleanUpOnContext(ctx)
	if name, err := core.SetupControllers(manager, queues, quotas, &settings, nil, preemptions, nil); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	check, err := provisioning.NewController(client, manager.GetEventRecorderFor("kueue-provisioning"), nil)
	if err != nil {
		return err
	}
	jobs, err := job.NewReconciler(ctx, client, manager.GetFieldIndexer(), manager.GetEventRecorderFor(constants.JobControllerName),
		jobframework.WithCache(quotas), jobframework.WithQueues(queues), jobframework.WithManagedJobsNamespaceSelector(labels.Everything()))
	if err != nil {
		return err
	}
	admission := scheduler.New(queues, quotas, client, manager.GetEventRecorderFor(constants.AdmissionName), scheduler.WithPreemptionExpectations(preemptions))
	return errors.Join(check.SetupWithManager(manager), jobs.SetupWithManager(manager), manager.Add(requeuer), manager.Add(admission))
}
