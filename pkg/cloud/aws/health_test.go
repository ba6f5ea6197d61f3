package aws

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

func (w *world) expectChecks(want map[string]cloud.InterruptionKind) {
	w.Helper()
	found, err := w.StatusChecks(w.process)
	w.must(err)
	got := map[string]cloud.InterruptionKind{}
	for _, news := range found {
		got[news.InstanceID] = news.Kind
	}
	w.check(maps.Equal(got, want), "status checks gave %v, want %v", got, want)
}

func TestAWarningComesBackUntilItIsAcknowledged(t *testing.T) {
	withClass(t, func(w *world) {
		claim, queue := w.node(ofType("m5.xlarge"), inZone(zoneA), spot), w.Interruptions()
		w.must(w.sim.Interrupt(w.instanceOf(claim).ID, 2*time.Minute))
		w.sim.SendMessage("not an event")
		var messages []cloud.Message
		for range 2 {
			var warnings, malformed int
			for messages = nil; len(messages) < 2; {
				more, err := queue.Receive(w.process)
				w.must(err)
				for _, m := range more {
					switch {
					case m.Malformed != nil:
						malformed++
					case len(m.Interruptions) == 1 && m.Interruptions[0].Kind == cloud.SpotInterrupted && m.Interruptions[0].InstanceID == w.instanceOf(claim).ID:
						warnings++
					default:
						w.must(queue.Acknowledge(w.process, m))
						continue
					}
					messages = append(messages, m)
				}
			}
			w.check(warnings == 1 && malformed == 1, "messages: %+v", messages)
		}
		w.must(queue.Acknowledge(w.process, messages...))
		w.check(len(w.sim.Messages()) == 0, "left in the queue: %q", w.sim.Messages())

		w.Interrupted(claim, cloud.RebalanceRecommended)
		w.check(w.unavailable() == "", "unavailable: %s", w.unavailable())
		w.Interrupted(claim, cloud.SpotInterrupted)
		w.check(w.unavailable() == "m5.xlarge spot a", "unavailable: %s", w.unavailable())
		replacement := w.instanceOf(w.node(ofType("m5.xlarge"), inZone(zoneA, zoneB), spot))
		w.check(replacement.Zone == zoneB && replacement.CapacityType == offering.Spot, "replaced in %s", replacement.Zone)
	})
}

func TestTheQueuesName(t *testing.T) {
	inWorld(t, func(w *world) {
		for name, want := range map[string]string{"missing": "interruption queue missing: ", w.sim.QueueURL(): ""} {
			w.options.InterruptionQueue = name
			w.start()
			_, err := w.Interruptions().Receive(w.process)
			w.check((err == nil) == (want == "") && (err == nil || strings.HasPrefix(err.Error(), want)), "queue %s: %v", name, err)
		}
		w.options.InterruptionQueue = ""
		w.start()
		w.check(w.Interruptions() == nil, "there is a queue without a name")
	})
}

func TestStatusChecks(t *testing.T) {
	withClass(t, func(w *world) {
		id := func() string { return w.instanceOf(w.node(ofType("m5.large"), onDemand)).ID }
		failing, retiring, rebooting := id(), id(), id()
		foreign, err := w.sim.AddInstance(awssim.Instance{Type: "m5.large", Zone: zoneA})
		w.must(err)
		w.pass(2 * time.Second)
		w.must(w.sim.FailStatusCheck(failing, awssim.SystemCheck, time.Now()))
		w.must(w.sim.FailStatusCheck(foreign.ID, awssim.SystemCheck, time.Now()))
		w.must(w.sim.ScheduleMaintenance(retiring))
		w.pass(time.Minute)
		w.must(w.sim.FailStatusCheck(rebooting, awssim.InstanceCheck, time.Now()))
		w.expectChecks(map[string]cloud.InterruptionKind{retiring: cloud.ScheduledChange})
		notices, err := w.StatusChecks(w.process)
		w.must(err)
		for len(notices) < 2 {
			messages, err := w.Interruptions().Receive(w.process)
			w.must(err)
			for _, message := range messages {
				notices = append(notices, message.Interruptions...)
			}
		}
		for _, notice := range notices {
			w.check(time.Until(notice.Due).Round(time.Hour) == 14*24*time.Hour, "the maintenance is due at %s", notice.Due)
		}
		w.pass(time.Minute)
		w.expectChecks(map[string]cloud.InterruptionKind{retiring: cloud.ScheduledChange, failing: cloud.StatusCheckFailed})
	})
}

func TestRepairPoliciesAreKarpenters(t *testing.T) {
	want := []string{
		"AcceleratedHardwareReady False for 10m0s",
		"ContainerRuntimeReady False for 30m0s",
		"KernelReady False for 30m0s",
		"NetworkingReady False for 30m0s",
		"Ready False for 30m0s",
		"Ready Unknown for 30m0s",
		"StorageReady False for 30m0s",
	}
	got := convert(new(Provider).RepairPolicies(), func(policy cloud.RepairPolicy) string {
		return fmt.Sprintf("%s %s for %s", policy.Condition, policy.Status, policy.Toleration)
	})
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
