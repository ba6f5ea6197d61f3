package aws

import (
	"sync"
	"testing"
	"time"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// burst launches 1,000 claims of 20 shapes, each with six types and three orders of zones, that
// arrive at the given interval. Like the lifecycle loop it calls again after an error.
func (w *world) burst(interval time.Duration) time.Duration {
	families, zones := []string{"m5", "m6i", "m6a", "m7i", "m6g", "m7g"}, []string{zoneA, zoneB, zoneC, zoneA, zoneB}
	sizes := []string{"large", "xlarge", "2xlarge", "4xlarge", "8xlarge"}
	claims := make([]*karpv1.NodeClaim, 1000)
	for i := range claims {
		shape := i % 20
		types := convert(families, func(family string) string { return family + "." + sizes[shape%5] })
		claim := w.newClaim(ofType(types...), inZone(zones[i%3:][:3]...), []karpv1.Requirement{spot, onDemand}[shape/5%2])
		claim.Labels[karpv1.LabelNodePool], claim.Spec.Resources = []string{"general", "batch"}[shape/10], requests("pods", "10")
		claims[i] = w.create(claim)
	}
	began, answers := time.Now(), make([]answer, len(claims))
	var running sync.WaitGroup
	for i, claim := range claims {
		running.Go(func() {
			for try := 1; try < 20 && (try == 1 || outcomeOf(answers[i]) == "call again"); try++ {
				time.Sleep(time.Duration(try-1) * 100 * time.Millisecond)
				answers[i].Launched, answers[i].err = w.Launch(w.process, claim, w.layerOf(claim))
			}
		})
		time.Sleep(interval)
	}
	running.Wait()
	w.expectOutcomes(answers, map[string]int{"launched": len(claims)})
	w.expectInstances(len(claims))
	return time.Since(began)
}

// The time is virtual, so it measures what EC2's buckets allow and not this machine.
func TestAThousandNodesFitTheDefaultBuckets(t *testing.T) {
	for _, interval := range []time.Duration{0, 5 * time.Millisecond} {
		withClass(t, func(w *world) {
			took := w.burst(interval)
			w.Logf("a claim every %s: %s, %d fleets, %d templates", interval, took, len(w.sim.Fleets()), len(w.sim.LaunchTemplates()))
			w.check(took <= 30*time.Second && w.sim.Throttled() == 0, "took %s, and was throttled %d times", took, w.sim.Throttled())
		}, allTypes)
	}
}

func TestABurstOutlastsThrottling(t *testing.T) {
	withClass(t, func(w *world) {
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateLaunchTemplate", Times: 40, Code: "RequestLimitExceeded"})
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 50, Code: "RequestLimitExceeded"})
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 20, LoseReply: true})
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Times: 20, Code: "RequestLimitExceeded", InFleetErrors: true})
		w.burst(0)
	}, allTypes)
}

// BenchmarkThousandNodes runs in real time. Claims arrive at 200 a second, the API client's default rate.
func BenchmarkThousandNodes(b *testing.B) {
	var took time.Duration
	var fleets, throttled int
	for b.Loop() {
		w := newWorld(b, func() {}, allTypes)
		w.ready(nil)
		took += w.burst(5 * time.Millisecond)
		fleets, throttled = fleets+len(w.sim.Fleets()), throttled+w.sim.Throttled()
		w.close()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took.Seconds()/float64(b.N), "s/burst")
	b.ReportMetric(float64(fleets)/float64(b.N), "fleets/burst")
	b.ReportMetric(float64(throttled)/float64(b.N), "throttled/burst")
}
