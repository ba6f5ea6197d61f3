package manifest

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
)

// createdBy lists, by kind, the kinds whose templates it is made from. Any other owner's pods are
// different pods: a Spark driver owns its executors, say.
var createdBy = map[string][]string{
	kindPod:        {kindReplicaSet, kindReplicationController, kindStatefulSet, kindDaemonSet, kindJob},
	kindReplicaSet: {kindDeployment, kindRollout},
	kindJob:        {kindCronJob},
}

// reference names an object in the namespace of the one that holds it.
type reference struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
}

// foreign reports whether the kind is another project's, which may have the name of one that a plan reads.
func (r reference) foreign() bool {
	group, _, _ := strings.Cut(r.APIVersion, "/")
	return strings.Contains(group, ".") && (group != rolloutVersion.Group || r.Kind != kindRollout)
}

// owners finds the workloads of the input that stand for the pods of others.
type owners map[identity]*workload

func newOwners(workloads []*workload) owners {
	all := owners{}
	for _, w := range workloads {
		if w.at.kind != kindPod {
			all[identity{w.at.kind, w.at.namespace, w.at.name}] = w
		}
	}
	return all
}

// find returns nil unless the workload is in the input, and its template is known.
func (o owners) find(namespace string, ref reference) *workload {
	if w := o[identity{ref.Kind, namespace, ref.Name}]; w != nil && w.template != nil && !ref.foreign() {
		return w
	}
	return nil
}

// of returns the nearest workload of the input from whose template w was made, or nil.
func (o owners) of(w *workload) *workload {
	if w.controller == nil {
		return o.ofOrphan(w)
	}
	ref := reference{w.controller.APIVersion, w.controller.Kind, w.controller.Name}
	if !slices.Contains(createdBy[w.at.kind], ref.Kind) || ref.foreign() {
		return nil
	}
	if owner := o.find(w.at.namespace, ref); owner != nil {
		return owner
	}
	// `kubectl get deployments,cronjobs,pods` leaves out the ReplicaSets and Jobs. Each is named
	// after its own owner, with the revision's hash or the scheduled minute.
	name, suffix := cutSuffix(ref.Name)
	for _, kind := range createdBy[ref.Kind] {
		switch owner := o.find(w.at.namespace, reference{Kind: kind, Name: name}); {
		case owner == nil:
		case kind == kindCronJob && len(suffix) >= minuteDigits && strings.Trim(suffix, "0123456789") == "",
			kind != kindCronJob && (isRevisionOf(w.template, suffix) || owner.selects(w.template)):
			return owner
		}
	}
	return nil
}

// minuteDigits is the length of the number of minutes since 1970.
const minuteDigits = 8

func isRevisionOf(pod *corev1.Pod, hash string) bool {
	return hash != "" && (pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == hash || pod.Labels[rolloutRevisionLabel] == hash)
}

// ofOrphan finds the owner of a running pod from a dump that was stripped of ownerReferences, by its name and labels.
func (o owners) ofOrphan(w *workload) *workload {
	if !w.running {
		return nil
	}
	for name, _ := cutSuffix(w.at.name); name != ""; name, _ = cutSuffix(name) {
		for _, kind := range slices.Concat(createdBy[kindPod], createdBy[kindReplicaSet]) {
			if owner := o.find(w.at.namespace, reference{Kind: kind, Name: name}); owner != nil && owner.selects(w.template) {
				return owner
			}
		}
	}
	return nil
}

// top returns the last of w's chain of owners, which may be w.
func (o owners) top(w *workload) *workload {
	for owner := o.of(w); owner != nil; owner = o.of(w) {
		w = owner
	}
	return w
}

// cutSuffix splits a name at its last hyphen. Without one, both parts are empty.
func cutSuffix(name string) (before, suffix string) {
	if i := strings.LastIndex(name, "-"); i >= 0 {
		return name[:i], name[i+1:]
	}
	return "", ""
}

func (w *workload) selects(pod *corev1.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(w.selector)
	return err == nil && selector.Matches(labels.Set(pod.Labels))
}

// countEachPodOnce leaves the pods of a chain of owners to the topmost one in the input.
func (l *loader) countEachPodOnce(owners owners) {
	activeJobs, daemonSets := map[*workload]sets.Set[string]{}, sets.New[identity]()
	for _, w := range l.workloads {
		if w.idle != "" {
			continue
		}
		switch owner := owners.of(w); {
		case owner != nil:
			w.idle = "its " + owner.at.kind + " is in the input and is counted instead"
			if owner.at.kind == kindCronJob {
				job := w.at.name
				if w.at.kind == kindPod {
					job = w.controller.Name
				}
				if activeJobs[owner] == nil {
					activeJobs[owner] = sets.New[string]()
				}
				activeJobs[owner].Insert(job)
			}
		case w.at.kind == kindPod && w.controller != nil && w.controller.Kind == kindDaemonSet:
			id := identity{kindDaemonSet, w.at.namespace, w.controller.Name}
			if daemonSets.Has(id) {
				w.idle = "another pod of its DaemonSet is counted on each node"
				continue
			}
			daemonSets.Insert(id)
			w.becomeDaemonSet()
			l.diagnostics.notef(w.at, "a DaemonSet's pod needs no node of its own; the DaemonSet is not in the input, "+
				"so it is counted on each node that its nodeSelector and tolerations allow")
		}
	}
	for _, w := range l.workloads {
		if w.at.kind != kindCronJob || w.idle != "" {
			continue
		}
		runs := max(w.runs, activeJobs[w].Len())
		if w.replicas *= runs; runs == 0 {
			w.idle = "the CronJob is suspended"
		} else {
			l.diagnostics.notef(w.at, "counted as running now, whatever the schedule")
		}
	}
}

// noteLargerPods tells of the workloads whose pods were enlarged at admission, which a plan cannot repeat.
func (l *loader) noteLargerPods(owners owners) {
	noted := sets.New[*workload]()
	for _, w := range l.workloads {
		if !w.running {
			continue
		}
		top := owners.top(w)
		if top == w || top.idle != "" || top.replicas == 0 || noted.Has(top) {
			continue
		}
		actual, planned := cluster.Requests(w.template), cluster.Requests(top.template)
		if actual[corev1.ResourceCPU] > planned[corev1.ResourceCPU] || actual[corev1.ResourceMemory] > planned[corev1.ResourceMemory] {
			noted.Insert(top)
			l.diagnostics.notef(top.at, "its pods in the input request more than its template, which is what is counted; "+
				"for injected sidecars or a LimitRange to count, plan for the pods alone")
		}
	}
}
