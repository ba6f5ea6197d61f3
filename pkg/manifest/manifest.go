package manifest

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"

	autoscalingv1beta1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/autoscaling/v1beta1"
	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
)

// The limits on one call of Load.
const (
	maxBytes        = 128 << 20
	MaxPods         = 2_000_000
	maxVolumeClaims = 2_000_000
)

// Set is what some manifests describe, in the order in which they were read.
type Set struct {
	NodePools       []*karpv1.NodePool
	NodeClasses     []*awsv1.EC2NodeClass
	NodeOverlays    []*v1alpha1.NodeOverlay
	CapacityBuffers []*autoscalingv1beta1.CapacityBuffer
	// DaemonSets have templates that are admitted like pods, with the controller's tolerations.
	DaemonSets []*appsv1.DaemonSet
	// Namespaces include those that pods are in but no manifest declares.
	Namespaces        []*corev1.Namespace
	StorageClasses    []*storagev1.StorageClass
	PersistentVolumes []*corev1.PersistentVolume
	// PersistentVolumeClaims include those made from StatefulSets' and ephemeral volumes' templates.
	PersistentVolumeClaims []*corev1.PersistentVolumeClaim
	// Devices are the objects of Dynamic Resource Allocation. No claim among them is allocated.
	Devices device.Objects
	// Notes tell the user what was skipped or assumed.
	Notes []string

	workloads []*workload
	templates map[identity]runtime.Object
	gangs     []report.Gang
}

// Load reads files, directories and, for the path "-", stdin. An object may replace one that was exported
// from a cluster, or that an earlier path holds. Each line of the error names a file, an object, a field and a cause.
func Load(paths []string, stdin io.Reader) (*Set, error) {
	return LoadIn(corev1.NamespaceDefault, paths, stdin)
}

// LoadIn is Load with another namespace for the objects that state none.
func LoadIn(namespace string, paths []string, stdin io.Reader) (*Set, error) {
	files, err := readFiles(paths, stdin)
	if err != nil {
		return nil, err
	}
	l := newLoader(namespace)
	var names []string
	for _, file := range files {
		names = append(names, file.name)
		l.addFile(file)
	}
	l.noteNamesakes()
	l.readSources()
	// Objects refer to each other, so one that was rejected would make valid ones look invalid.
	if err := l.diagnostics.err(); err != nil {
		return nil, err
	}
	// This is what a failed command leaves in a pipe, and a plan that costs nothing would hide it.
	if l.objects == 0 {
		return nil, fmt.Errorf("%s: no objects were found", strings.Join(names, ", "))
	}
	l.resolve()
	if err := l.diagnostics.err(); err != nil {
		return nil, err
	}
	l.set.Notes = l.diagnostics.allNotes()
	return l.set, nil
}

// Find returns a PodTemplate, Deployment, StatefulSet or ReplicaSet, or nil.
func (s *Set) Find(kind, namespace, name string) runtime.Object {
	return s.templates[identity{kind, namespace, name}]
}

// Deployments returns those of the input, whether or not they have pods that need nodes.
func (s *Set) Deployments() (all []appsv1.Deployment) {
	for _, object := range s.templates {
		if deployment, is := object.(*appsv1.Deployment); is {
			all = append(all, *deployment)
		}
	}
	slices.SortFunc(all, func(a, b appsv1.Deployment) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// Pods yields each pod that needs a node. Pods are made as they are asked for, and those of one workload
// share their maps, slices and pointers: copy before changing anything below the top level.
func (s *Set) Pods() iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for _, w := range s.workloads {
			for i := range w.replicas {
				if !yield(w.pod(i)) {
					return
				}
			}
		}
	}
}
