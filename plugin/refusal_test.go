package plugin

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

func TestGroupIsKeptOffTheNodeThatWasDeniedToIt(t *testing.T) {
	p, pod := newPlugin(t, &slot.Slots{}), newPod("web", "1")
	p.pending.Observe(pod)
	p.Unreserve(t.Context(), nil, pod, "denying")
	p.pending.Rejected(pod, slot.Rejection{Denial: "no"})
	for _, c := range []struct{ app, node, want string }{{"web", "denying", reasonDenied}, {"web", "other", ""}, {"api", "denying", ""}} {
		pod := newPod(c.app, "1")
		if got := filter(t, p, &search{Route: p.pending.Route(pod), slots: p.pending.Slots()}, pod, newNode(c.node)); got != c.want {
			t.Errorf("%s on %s: got %q, want %q", c.app, c.node, got, c.want)
		}
	}
}

func TestOnlyWhatPlansCannotSeeIsReportedAsARefusal(t *testing.T) {
	p, pod := newPlugin(t, &slot.Slots{}), newPod("web", "1")
	p.Unsimulated = []string{"Licence"}
	statuses := framework.NewDefaultNodeToStatus()
	statuses.Set("full", fwk.NewStatus(fwk.Unschedulable, "Insufficient cpu").WithPlugin(names.NodeResourcesFit))
	statuses.Set("unlicensed", fwk.NewStatus(fwk.Unschedulable, "no licence").WithPlugin("Licence"))
	statuses.Set("failed", fwk.NewStatus(fwk.Unschedulable, "no card"))
	p.reportRefusals(pod, []string{"full", "unlicensed", "failed", "dropped"}, &framework.FitError{Diagnosis: framework.Diagnosis{
		NodeToStatus: statuses, UnschedulablePlugins: sets.New(names.NodeResourcesFit, "Licence", framework.ExtenderName)}})
	for node, want := range map[string]string{"full": "", "unlicensed": "filter Licence: no licence", "failed": "an extender: no card",
		"dropped": "an extender leaves it out, and gives no reason"} {
		if got := p.pending.Refusals.By(node)[p.pending.Key(pod)].Reason; got != want {
			t.Errorf("%s: got %q, want %q", node, got, want)
		}
	}
}
