package manifest

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
)

// autoscaler is a HorizontalPodAutoscaler.
type autoscaler struct {
	at                       origin
	target                   reference
	minReplicas, maxReplicas int
}

// scalableKinds are the workloads that have a scale subresource.
var scalableKinds = []string{kindDeployment, kindReplicaSet, kindReplicationController, kindRollout, kindStatefulSet}

// applyAutoscalers brings replicas within each autoscaler's range, as its controller does whatever the metrics say.
func (l *loader) applyAutoscalers(owners owners) {
	// Where several have one target, the highest floor holds.
	floors := map[*workload]int{}
	for _, a := range l.autoscalers {
		w := owners.find(a.at.namespace, a.target)
		switch {
		case w == nil || !slices.Contains(scalableKinds, w.at.kind):
			l.diagnostics.notef(a.at, "skipped: spec.scaleTargetRef names no workload of the input that can be scaled")
			continue
		case w.idle != "":
			l.diagnostics.notef(a.at, "skipped: the pods of its target are counted under another workload")
			continue
		case w.replicas == 0 && a.minReplicas > 0:
			l.diagnostics.notef(a.at, "skipped: its target has 0 replicas, which turns autoscaling off")
			continue
		}
		floors[w] = max(floors[w], a.minReplicas)
		switch replicas := max(floors[w], min(w.replicas, a.maxReplicas)); {
		case replicas > w.replicas:
			l.diagnostics.notef(a.at, "its target is counted at minReplicas")
			l.scale(w, replicas)
		case replicas < w.replicas:
			l.diagnostics.notef(a.at, "its target is counted at maxReplicas")
			l.scale(w, replicas)
		}
	}
}

// scale also changes the stored object, of whose replicas a CapacityBuffer may keep a percentage.
func (l *loader) scale(w *workload, replicas int) {
	w.replicas, w.countField = replicas, "spec.replicas, as its HorizontalPodAutoscaler sets it"
	switch o := l.set.Find(w.at.kind, w.at.namespace, w.at.name).(type) {
	case *appsv1.Deployment:
		o.Spec.Replicas = new(int32(replicas))
	case *appsv1.StatefulSet:
		o.Spec.Replicas = new(int32(replicas))
	case *appsv1.ReplicaSet:
		o.Spec.Replicas = new(int32(replicas))
	}
}
