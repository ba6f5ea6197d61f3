package workload_test

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

func TestSizeOfASuccessor(t *testing.T) {
	for name, c := range map[string]struct {
		template, created, want string
		generation              int64
		// revision is that of a StatefulSet's pod. Without one, the pod is a Deployment's.
		revision string
	}{
		"as its template":              {template: "1", generation: 1, want: "1"},
		"made smaller by admission":    {template: "6", generation: 1, want: "1"},
		"shrunk in place":              {template: "6", generation: 2, want: "6"},
		"shrunk after admission":       {template: "1", created: "6", generation: 2, want: "6"},
		"shrunk, and small at first":   {template: "6", created: "2", generation: 2, want: "2"},
		"enlarged in place":            {template: "500m", generation: 2, want: "1"},
		"of an outdated revision":      {template: "6", generation: 1, revision: "old", want: "6"},
		"of the revision that is next": {template: "6", generation: 1, revision: "new", want: "1"},
	} {
		o, kind := &objects{}, "ReplicaSet"
		o.replicaSet("web", 1, 1).Template.Spec = requesting(c.template)
		if c.revision != "" {
			kind = "StatefulSet"
			o.controllers = append(o.controllers, workload.FromStatefulSet(&appsv1.StatefulSet{ObjectMeta: named("web"),
				Spec: appsv1.StatefulSetSpec{Template: corev1.PodTemplateSpec{Spec: requesting(c.template)}}, Status: appsv1.StatefulSetStatus{UpdateRevision: "new"}}))
		}
		pod := o.add(kind, "web", "R")
		if c.created != "" {
			o.created = map[*corev1.Pod]*corev1.Pod{pod: {Spec: requesting(c.created)}}
		}
		pod.Generation, pod.Labels = c.generation, map[string]string{appsv1.ControllerRevisionHashLabelKey: c.revision}
		got := o.view().AtSuccessorSize(pod).Spec.Containers[0].Resources.Requests.Cpu().String()
		if own := pod.Spec.Containers[0].Resources.Requests.Cpu().String(); got != c.want || own != "1" {
			t.Errorf("%s: the successor asks for %s, want %s, and the pod now for %s", name, got, c.want, own)
		}
	}
}

func TestShrunkPodsSuccessorIsLikeTheNewestReplica(t *testing.T) {
	// replica is a pod that was created this much later than the shrunk one. Its first size is known only if created is set.
	type replica struct {
		later                   time.Duration
		size, created, revision string
		generation              int64
	}
	for name, c := range map[string]struct {
		replicas []replica
		want     string
	}{
		"admitted as small":          {[]replica{{later: time.Minute, size: "1"}}, "1"},
		"admitted smaller":           {[]replica{{later: time.Minute, size: "500m"}}, "1"},
		"admitted at another size":   {[]replica{{later: time.Minute, size: "1"}, {later: 2 * time.Minute, size: "3"}}, "3"},
		"admitted large, and shrunk": {[]replica{{later: time.Minute, size: "1", created: "6", generation: 2}}, "6"},
		"admitted small, and grown":  {[]replica{{later: time.Minute, size: "4", created: "2", generation: 2}}, "2"},
		"first size unknown":         {[]replica{{later: time.Minute, size: "1", generation: 2}}, "6"},
		"older":                      {[]replica{{later: -time.Minute, size: "1"}}, "6"},
		"of another revision":        {[]replica{{later: time.Minute, size: "1", revision: "other"}}, "6"},
	} {
		for _, resizeSeen := range []bool{true, false} {
			o := &objects{created: map[*corev1.Pod]*corev1.Pod{}}
			o.replicaSet("web", 1, 1).Template.Spec = requesting("6")
			pod := o.add("ReplicaSet", "web", "R")
			if pod.Generation = 2; resizeSeen {
				o.created[pod] = &corev1.Pod{Spec: requesting("6")}
			}
			for _, r := range c.replicas {
				other := o.add("ReplicaSet", "web", "R")
				other.CreationTimestamp, other.Labels = metav1.NewTime(pod.CreationTimestamp.Add(r.later)), map[string]string{appsv1.ControllerRevisionHashLabelKey: r.revision}
				if r.created != "" {
					o.created[other] = &corev1.Pod{ObjectMeta: other.ObjectMeta, Spec: requesting(r.created)}
				}
				other.Spec, other.Generation = requesting(r.size), r.generation
			}
			if got := o.view().AtSuccessorSize(pod).Spec.Containers[0].Resources.Requests.Cpu().String(); got != c.want {
				t.Errorf("%s, resize seen %t: the successor asks for %s, want %s", name, resizeSeen, got, c.want)
			}
		}
	}
}

func TestRoomIsNeededWhileASpentPDBIsExpectedToRecover(t *testing.T) {
	for name, c := range map[string]struct {
		desiredHealthy int32
		spentFor       time.Duration
		drain          workload.Drain
		want           bool
	}{
		"waits its turn":               {desiredHealthy: 2, spentFor: time.Minute, want: true},
		"has waited for long":          {desiredHealthy: 2, spentFor: time.Hour},
		"allows nothing":               {desiredHealthy: 3},
		"the deadline is far off":      {desiredHealthy: 3, drain: workload.Drain{Deadline: now.Add(time.Hour)}},
		"the deadline is near":         {desiredHealthy: 3, drain: workload.Drain{Deadline: now.Add(5 * time.Minute)}, want: true},
		"the cloud takes the instance": {desiredHealthy: 3, drain: workload.Drain{ReclaimedAt: now.Add(2 * time.Minute)}, want: true},
	} {
		o := &objects{pdbs: []*policyv1.PodDisruptionBudget{{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
			Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 3, DesiredHealthy: c.desiredHealthy, Conditions: []metav1.Condition{{
				Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse, LastTransitionTime: metav1.NewTime(now.Add(-c.spentFor))}}}}}}
		pod := o.add("ReplicaSet", "web", "R")
		if got := o.view().NeedsRoom(o.pods, c.drain)(pod); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestNoRoomIsNeededBehindABlockedPod(t *testing.T) {
	o := &objects{}
	train, web, dns := o.add("Job", "train", "R"), o.add("ReplicaSet", "web", "R"), o.add("ReplicaSet", "dns", "R")
	dns.Spec.PriorityClassName = "system-cluster-critical"
	if needs := o.view().NeedsRoom(o.pods, workload.Drain{Motive: workload.Renewal, Began: now}); needs(train) || !needs(web) || needs(dns) {
		t.Errorf("while the Job runs, room is needed for it: %t, for an ordinary pod: %t, for a critical one: %t", needs(train), needs(web), needs(dns))
	}
	if !o.view().NeedsRoom(o.pods[1:], workload.Drain{Motive: workload.Renewal, Began: now})(dns) {
		t.Error("no room is needed for the critical pod once the Job has ended")
	}
}
