package interruption_test

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clienttesting "k8s.io/client-go/testing"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

const (
	noticeKey     = "karpenter-scheduler/interruption.v1"
	storedWarning = `{"kind":"spot_interrupted","at":"2000-01-01T00:00:32Z"}`
)

// blockedMachine returns a machine whose drain never ends.
func blockedMachine(w *fake.World) fake.Machine {
	m := w.Machine(w.Pool())
	m.Pod("web", fake.OwnedBy("ReplicaSet"), fake.DoNotDisrupt("true"))
	return m
}

func TestNoticeIsStoredInTheOneWriteBeforeTheDeletion(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := blockedMachine(w)
		var mu sync.Mutex
		var verbs []string
		w.Intercept(func(action clienttesting.Action) error {
			mu.Lock()
			defer mu.Unlock()
			if action.GetResource().Resource == "nodeclaims" && action.GetSubresource() == "" {
				verbs = append(verbs, action.GetVerb())
			}
			return nil
		})
		w.Cloud.Queue.Notify(cloud.SpotInterrupted, m.Claim.Status.ProviderID)
		w.Pass(time.Second)
		mu.Lock()
		requests := slices.Clone(verbs)
		mu.Unlock()
		w.Check(slices.Equal(requests, []string{"patch", "delete"}), "the requests were %v", requests)
		stored := fake.Now(w, m.Claim).Annotations[noticeKey]
		w.Check(stored == storedWarning, "stored as %s, want %s", stored, storedWarning)
	})
}

func TestOnlyAMoreUrgentNoticeReplacesTheStoredOne(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := blockedMachine(w)
		w.Delete(m.Claim)
		var want provisioner.Interruption
		for _, step := range []struct {
			kind     cloud.InterruptionKind
			replaces bool
		}{
			{cloud.RebalanceRecommended, false},
			{cloud.ScheduledChange, true},
			{cloud.ReservationInterrupted, true},
			{cloud.SpotInterrupted, true},
			{cloud.SpotInterrupted, false},
			{cloud.ScheduledChange, false},
			{cloud.Terminated, true},
			{cloud.SpotInterrupted, false},
		} {
			if step.replaces {
				want = provisioner.Interruption{Kind: step.kind, At: time.Now().Truncate(time.Second)}
			}
			w.Cloud.Queue.Notify(step.kind, m.Claim.Status.ProviderID)
			w.Pass(10 * time.Second)
			got, _ := provisioner.InterruptionOf(fake.Now(w, m.Claim))
			w.Check(got.Kind == want.Kind && got.At.Equal(want.At), "after %s the notice is %+v, want %+v", step.kind, got, want)
		}
		w.WantEvent(m.Node.Name, "SpotInterrupted", "interrupted")
	})
}

func TestNewProcessActsOnAStoredNotice(t *testing.T) {
	for text, goes := range map[string]bool{storedWarning: true, "{": false, "{}": false, `{"kind":"rebalance_recommendation"}`: false} {
		fake.Run(t, func(w *fake.World) {
			w.Start()
			m := blockedMachine(w)
			w.Stop()
			fake.Edit(w, m.Claim, func(claim *karpv1.NodeClaim) { claim.Annotations[noticeKey] = text })
			w.Start()
			w.Pass(time.Second)
			w.Check(m.Deleted() == goes && w.Cloud.Avoided(m.Claim.Name) == goes,
				"%s: deleted: %t, offering avoided: %t, want %t", text, m.Deleted(), w.Cloud.Avoided(m.Claim.Name), goes)
		})
	}
}

func TestNoticeThatCannotBeStoredYetDoesNotDelayTheDeletion(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := blockedMachine(w)
		w.Intercept(func(action clienttesting.Action) error {
			if patch, patches := action.(clienttesting.PatchAction); patches && strings.Contains(string(patch.GetPatch()), noticeKey) {
				return errors.New("the API server is overloaded")
			}
			return nil
		})
		w.Cloud.Queue.Notify(cloud.SpotInterrupted, m.Claim.Status.ProviderID)
		w.Within(200*time.Millisecond, "the claim is deleted", m.Deleted)
		w.Intercept(nil)
		w.Pass(fake.Visibility + fake.Moment)
		stored := fake.Now(w, m.Claim).Annotations[noticeKey]
		w.Check(stored == storedWarning, "the second delivery stored %q, want the time of the warning itself", stored)
	})
}

func TestNoticeOfOurOwnTerminationCostsNoWrite(t *testing.T) {
	fake.Run(t, func(w *fake.World) {
		w.Start()
		m := w.Machine(w.Pool())
		w.Delete(m.Claim)
		w.Within(time.Minute, "the instance shuts down", func() bool { return w.Has(m.Claim, karpv1.ConditionInstanceTerminating) })
		w.Cloud.Queue.Notify(cloud.Terminated, m.Claim.Status.ProviderID)
		w.Pass(time.Second)
		w.Check(w.Cloud.Queue.Len() == 0 && fake.Now(w, m.Claim).Annotations[noticeKey] == "", "the notice is still queued, or was stored")
	})
}
