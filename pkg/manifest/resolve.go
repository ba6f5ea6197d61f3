package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// resolve does what admission and the controllers would do once every object existed.
func (l *loader) resolve() {
	owners := newOwners(l.workloads)
	l.resolveRollouts(owners)
	l.countEachPodOnce(owners)
	l.applyAutoscalers(owners)
	pods := 0
	for _, w := range l.workloads {
		if l.diagnostics.full() {
			return
		}
		if w.idle != "" {
			l.diagnostics.notef(w.at, "skipped: %s", w.idle)
			continue
		}
		if pods += w.replicas; pods > MaxPods {
			l.diagnostics.fail(w.at, fmt.Errorf("%s: brings the number of pods to %d, above the limit of %d", w.countField, pods, MaxPods))
			return
		}
		if w.replicas > 0 || w.daemonSet != nil {
			l.admit(w)
		}
	}
	l.resolveRequests()
	if len(l.diagnostics.errs) == 0 {
		l.noteLargerPods(owners)
		l.noteMissingGangs()
		l.separateNames()
		l.addMissingNamespaces()
		l.resolveVolumes()
		l.noteUnpairedDevices()
	}
}

func (l *loader) admit(w *workload) {
	admitted, err := l.admission.admit(w.template, w.at, &l.diagnostics)
	if err != nil {
		for _, cause := range causes(err) {
			l.diagnostics.fail(w.at, errors.New(w.templatePath+cause))
		}
		return
	}
	w.template = admitted
	switch {
	case w.daemonSet != nil:
		w.daemonSet.Spec.Template.Labels, w.daemonSet.Spec.Template.Spec = w.template.Labels, w.template.Spec
		l.set.DaemonSets = append(l.set.DaemonSets, w.daemonSet)
	case w.template.Spec.NodeName != "":
		l.diagnostics.notef(w.at, "skipped: a pod with a nodeName is not pending")
	case len(w.template.Spec.SchedulingGates) > 0:
		l.diagnostics.notef(w.at, "skipped: a pod with schedulingGates gets no node until they are removed")
	default:
		l.set.workloads = append(l.set.workloads, w)
	}
}

func (l *loader) addMissingNamespaces() {
	var names []string
	for _, w := range l.workloads {
		names = append(names, w.at.namespace)
	}
	for _, buffer := range l.set.CapacityBuffers {
		names = append(names, buffer.Namespace)
	}
	for _, r := range l.requests {
		names = append(names, r.at.namespace)
	}
	for _, name := range names {
		id := identity{kind: "Namespace", name: name}
		if _, declared := l.seen[id]; !declared {
			l.seen[id] = &source{}
			l.set.Namespaces = append(l.set.Namespaces, &corev1.Namespace{
				ObjectMeta: metav1.ObjectMeta{Name: id.name, Labels: map[string]string{corev1.LabelMetadataName: id.name}},
				Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
			})
		}
	}
}

// separateNames renames pods where workloads of different kinds share a name. Bare Pods and
// StatefulSets keep theirs, which are the names that they would have in a cluster.
func (l *loader) separateNames() {
	type stem struct{ namespace, prefix string }
	bare := map[stem][]int{}
	taken := sets.New[stem]()
	for _, w := range l.set.workloads {
		if w.at.kind == kindStatefulSet {
			taken.Insert(stem{w.at.namespace, w.prefix})
		}
		if cut := strings.LastIndex(w.at.name, "-"); w.at.kind == kindPod && cut > 0 {
			suffix := w.at.name[cut+1:]
			if index, err := strconv.Atoi(suffix); err == nil && strconv.Itoa(index) == suffix {
				key := stem{w.at.namespace, w.at.name[:cut]}
				bare[key] = append(bare[key], index)
			}
		}
	}
	for _, w := range l.set.workloads {
		clashesWithBarePod := func() bool {
			return slices.ContainsFunc(bare[stem{w.at.namespace, w.prefix}], func(i int) bool { return i >= w.first && i < w.first+w.replicas })
		}
		switch w.at.kind {
		case kindPod:
		case kindStatefulSet:
			if clashesWithBarePod() {
				l.diagnostics.fail(w.at, fmt.Errorf("metadata.name: a Pod in the input already has the name of one of its pods, %s and up", w.podName(0)))
			}
		default:
			for taken.Has(stem{w.at.namespace, w.prefix}) || clashesWithBarePod() {
				w.prefix += "-" + strings.ToLower(w.at.kind)
			}
			taken.Insert(stem{w.at.namespace, w.prefix})
			if w.prefix != w.at.name {
				l.diagnostics.notef(w.at, "its pods are named %s and up, because other pods have the usual names", w.podName(0))
			}
		}
	}
}
