package gather

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
)

// list reads page by page. A kind that the API server does not serve has no objects.
func list[T any, P interface {
	*T
	runtime.Object
}, L runtime.Object](ctx context.Context, page func(context.Context, metav1.ListOptions) (L, error), fields string) (items []T, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return page(ctx, options)
	})
	err = pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: fields}, func(item runtime.Object) error {
		items = append(items, *item.(P))
		return nil
	})
	return items, ignoreNotFound(err)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (s Sources) readCluster(ctx context.Context, f *check.Facts) {
	core, apps := s.Kube.CoreV1(), s.Kube.AppsV1()
	f.RootCA, _ = s.configValue(ctx, "kube-root-ca.crt", "ca.crt") // It is one of two ways to know the cluster.
	f.MapRoles = fact(s.configValue(ctx, "aws-auth", "mapRoles"))
	deployments, err := list[appsv1.Deployment](ctx, apps.Deployments(metav1.NamespaceAll).List, "")
	f.Controller.Installed = fact(check.FindInstallations(deployments), err)
	leases, err := list[coordinationv1.Lease](ctx, s.Kube.CoordinationV1().Leases(metav1.NamespaceAll).List, "metadata.namespace!="+corev1.NamespaceNodeLease)
	f.Controller.Provisioning = fact(check.Provisions(leases, time.Now()), err)
	f.DaemonSets = fact(list[appsv1.DaemonSet](ctx, apps.DaemonSets(metav1.NamespaceAll).List, ""))
	f.Nodes = fact(list[corev1.Node](ctx, core.Nodes().List, ""))
	for _, node := range f.Candidates() {
		pods, err := list[corev1.Pod](ctx, core.Pods(metav1.NamespaceAll).List, "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName="+node.Name)
		if f.Pods = fact(append(f.Pods.Value, pods...), err); err != nil {
			break
		}
	}
}

func (s Sources) configValue(ctx context.Context, name, key string) (string, error) {
	found, err := s.Kube.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", ignoreNotFound(err)
	}
	return found.Data[key], nil
}

func (s Sources) readKarpenterObjects(ctx context.Context, f *check.Facts) {
	groups, err := s.Kube.Discovery().ServerGroups()
	if f.Objects.Versions.Err = err; err == nil {
		for _, group := range groups.Groups {
			for _, version := range group.Versions {
				if group.Name == karpv1.Group {
					f.Objects.Versions.Value = append(f.Objects.Versions.Value, version.Version)
				}
			}
		}
	}
	f.Objects.Overlays = fact(list[v1alpha1.NodeOverlay](ctx, s.Karpenter.KarpenterV1alpha1().NodeOverlays().List, ""))
	f.Objects.Buffers = fact(list[autoscalingv1beta1.CapacityBuffer](ctx, s.Karpenter.AutoscalingV1beta1().CapacityBuffers(metav1.NamespaceAll).List, ""))

	leftover := func(object metav1.ObjectMeta) bool {
		_, is := object.Labels[check.TrialKey]
		if is {
			f.Objects.Leftovers = append(f.Objects.Leftovers, object.Name)
		}
		return is
	}
	pools, err := list[karpv1.NodePool](ctx, s.Karpenter.KarpenterV1().NodePools().List, "")
	f.Objects.Pools = fact(slices.DeleteFunc(pools, func(pool karpv1.NodePool) bool { return leftover(pool.ObjectMeta) }), err)
	classes, err := list[awsv1.EC2NodeClass](ctx, s.Karpenter.AWSV1().EC2NodeClasses().List, "")
	f.Objects.Classes.Err = err
	for _, class := range classes {
		if !leftover(class.ObjectMeta) {
			f.Objects.Classes.Value = append(f.Objects.Classes.Value, check.Class{EC2NodeClass: &class})
		}
	}
	s.Files.replace(f)
}

// replace puts the files' pools and classes in the place of the cluster's. A live pool goes along with the class that it names.
func (files Files) replace(f *check.Facts) {
	if len(files.Classes) > 0 {
		f.Objects.Classes = check.Fact[[]check.Class]{}
		f.Objects.Pools.Value = slices.DeleteFunc(f.Objects.Pools.Value, func(pool karpv1.NodePool) bool {
			ref := pool.Spec.Template.Spec.NodeClassRef
			return !ref.IsEC2NodeClass() || !slices.ContainsFunc(files.Classes, func(class *awsv1.EC2NodeClass) bool { return class.Name == ref.Name })
		})
	}
	if len(files.Pools) > 0 {
		f.Objects.Pools = check.Fact[[]karpv1.NodePool]{}
	}
	for _, class := range files.Classes {
		f.Objects.Classes.Value = append(f.Objects.Classes.Value, check.Class{EC2NodeClass: class})
	}
	for _, pool := range files.Pools {
		f.Objects.Pools.Value = append(f.Objects.Pools.Value, *pool)
	}
}
