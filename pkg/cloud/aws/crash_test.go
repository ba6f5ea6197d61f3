package aws

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/launch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// limitWrites lets so many patches of claims through, and fails the rest until the result is called.
func (w *world) limitWrites(allowed int64) (lift func()) {
	var lifted atomic.Bool
	var count atomic.Int64
	w.api.PrependReactor("patch", "nodeclaims", func(clienttesting.Action) (bool, runtime.Object, error) {
		return count.Add(1) > allowed && !lifted.Load(), nil, errors.New("the API server is away")
	})
	return func() { lifted.Store(true) }
}

// finish launches the claims, and checks that each has one instance and each instance one claim.
func (w *world) finish(claims []*karpv1.NodeClaim) []answer {
	w.Helper()
	answers := w.launchAll(claims...)
	w.expectOutcomes(answers, map[string]int{"launched": len(claims)})
	w.expectInstances(len(claims))
	return answers
}

var (
	throttling = awssim.Fault{Action: "ec2:CreateFleet", Code: "RequestLimitExceeded"}
	lostReply  = awssim.Fault{Action: "ec2:CreateFleet", LoseReply: true}
)

func TestNoInterruptionLeaksOrDoublesAnInstance(t *testing.T) {
	for name, test := range map[string]struct {
		writes int64
		fault  awssim.Fault
		// launched is the number of instances when the work is cut short.
		launched int
	}{
		"nothing recorded":               {writes: 0, launched: 0},
		"one record, no call":            {writes: 1, fault: throttling, launched: 0},
		"every record, no call":          {writes: 10, fault: throttling, launched: 0},
		"one record, reply lost":         {writes: 1, fault: lostReply, launched: 10},
		"every record, reply lost":       {writes: 10, fault: lostReply, launched: 10},
		"reply later than the caller":    {writes: 10, fault: awssim.Fault{Action: "ec2:CreateFleet", Delay: time.Hour}, launched: 10},
		"answered, but nothing recorded": {writes: 10, launched: 10},
	} {
		for then, carryOn := range map[string]func(*world){
			"same process": func(*world) {},
			"new process":  (*world).start,
			"new process and edit": func(w *world) {
				w.start()
				w.changeClass(func(c *awsv1.EC2NodeClass) { c.Spec.Tags = map[string]string{"a": "b"} })
			},
			"hours later": func(w *world) { w.stop(); w.pass(2 * time.Hour); w.start() },
		} {
			t.Run(name+"/"+then, func(t *testing.T) {
				withClass(t, func(w *world) {
					claims := w.batch(10, ofType("m5.large", "c5.large"), onDemand)
					w.must(w.sim.SetCapacity(awssim.Pool{InstanceType: "c5.large"}, 4))
					lift, process := w.limitWrites(test.writes), w.process
					w.sim.Inject(test.fault)
					brief, cancel := context.WithTimeout(process, 20*time.Second)
					defer cancel()
					w.process = brief
					before := w.launchAll(claims...)
					w.expectInstances(test.launched)

					w.process = process
					lift()
					w.sim.ClearFaults()
					carryOn(w)
					w.expectAwaited(test.launched)
					for i, a := range w.finish(claims) {
						w.check(before[i].err != nil || before[i].ProviderID == a.ProviderID, "claim %d changed instances", i)
						claim := w.record(claims[i], a)
						w.check(claim.Labels["node.kubernetes.io/instance-type"] == w.instanceOf(claim).Type, "claim %d has the labels of another type", i)
					}
					w.expectAwaited(0)
				})
			})
		}
	}
}

func (w *world) expectAwaited(want int) {
	w.Helper()
	listed, err := w.List(w.process)
	w.must(err)
	awaited := 0
	for _, instance := range listed {
		if instance.Awaited {
			awaited++
		}
	}
	w.check(awaited == want, "%d instances are awaited, want %d", awaited, want)
}

func TestACrashWhileAnswersAreRecorded(t *testing.T) {
	for _, downtime := range []time.Duration{0, 2 * time.Hour} {
		withClass(t, func(w *world) {
			claims := w.batch(6, ofType("m5.large"), onDemand)
			before := w.launchAll(claims...)
			w.record(claims[0], before[0])
			w.record(claims[3], before[3])
			w.must(w.sim.Terminate(cloud.InstanceID(before[3].ProviderID)))
			w.remove(claims[3])
			w.stop()
			w.pass(downtime)
			w.start()
			for _, i := range []int{5, 1, 2, 4} {
				got := w.launch(claims[i]).Status.ProviderID
				w.check(got == before[i].ProviderID, "after %s claim %d got %s, want %s", downtime, i, got, before[i].ProviderID)
			}
		})
	}
}

func TestACrashBetweenTwoAttemptsFollowsTheLater(t *testing.T) {
	withClass(t, func(w *world) {
		w.must(w.sim.SellOut(awssim.Pool{CapacityType: offering.Spot}))
		claims := w.batch(4, ofType("m5.large"))
		// The spot attempt is recorded on all four, the on-demand one on just one.
		lift := w.limitWrites(5)
		w.launchAll(claims...)
		lift()
		w.start()
		w.finish(claims)
	})
}

func TestWhenTheCallCannotBeRepeatedInstancesAreFoundByTag(t *testing.T) {
	for _, code := range []string{"IdempotentParameterMismatch", "UnauthorizedOperation", "InvalidLaunchTemplateName.NotFoundException", ""} {
		t.Run(code, func(t *testing.T) {
			withClass(t, func(w *world) {
				w.must(w.sim.Terminate(w.instanceOf(w.node(ofType("m5.large"), onDemand)).ID))
				w.pass(time.Minute)
				w.sim.SetLag(time.Minute)
				claims := w.batch(3, ofType("m5.large"), onDemand)
				w.launchAll(claims...)
				w.start()
				w.sim.ForgetFleetReplies()
				w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Code: code})
				w.expectOutcomes(w.launchAll(claims...), map[string]int{"call again": 3})
				w.pass(time.Minute)
				w.finish(claims)
			})
		})
	}
}

func TestADeletedClaimFindsItsUnrecordedInstance(t *testing.T) {
	withClass(t, func(w *world) {
		claim, idle := w.claim(ofType("m5.large"), onDemand), w.claim(ofType("m5.large"), onDemand)
		w.sim.Inject(lostReply)
		w.launchAll(claim)
		w.start()
		_, err := w.Find(w.process, w.stored(claim))
		w.check(err != nil && !errors.Is(err, cloud.ErrInstanceNotFound), "while EC2 does not answer: %v", err)
		w.sim.ClearFaults()
		found, err := w.Find(w.process, w.stored(claim))
		w.check(err == nil && cloud.InstanceID(found.ProviderID) == w.sim.LiveInstances()[0].ID, "found %+v, %v", found, err)
		_, err = w.Find(w.process, idle)
		w.check(errors.Is(err, cloud.ErrInstanceNotFound), "a claim that never launched: %v", err)

		w.remove(claim)
		w.expectAwaited(0)
	})
}

func TestAThrottledFleetIsNotSentAgainOnceItsClaimsAreDeleted(t *testing.T) {
	withClass(t, func(w *world) {
		claim := w.claim(ofType("m5.large"), onDemand)
		w.sim.Inject(awssim.Fault{Action: "ec2:CreateFleet", Code: "RequestLimitExceeded"})
		w.launchAll(claim)
		w.sim.ClearFaults()
		deleted := w.edit(w.stored(claim), func(claim *karpv1.NodeClaim) { claim.DeletionTimestamp = new(metav1.Now()) })
		w.pass(time.Second)
		_, err := w.Find(w.process, deleted)
		w.check(errors.Is(err, cloud.ErrInstanceNotFound), "finding: %v", err)
		w.expectInstances(0)
	})
}

func TestAnUnansweredFleetIsNotSentAgainOnceItsClaimsAreDeleted(t *testing.T) {
	for fault, launched := range map[*awssim.Fault]int{{Action: "ec2:CreateFleet", Code: "InternalError"}: 0, &lostReply: 1} {
		for _, restart := range []bool{false, true} {
			withClass(t, func(w *world) {
				claim := w.claim(ofType("m5.large"), onDemand)
				w.sim.Inject(*fault)
				w.launchAll(claim)
				w.sim.ClearFaults()
				deleted := w.edit(w.stored(claim), func(claim *karpv1.NodeClaim) { claim.DeletionTimestamp = new(metav1.Now()) })
				if restart {
					w.start()
				}
				w.pass(time.Second)
				_, err := w.Find(w.process, deleted)
				w.expectInstances(launched)
				w.check(!errors.Is(err, cloud.ErrInstanceNotFound), "the claim is released before EC2 is sure to show its instance")

				w.pass(5 * time.Minute)
				found, err := w.Find(w.process, deleted)
				if launched == 0 {
					w.check(errors.Is(err, cloud.ErrInstanceNotFound) && w.unavailable() == "", "finding: %v; unavailable: %s", err, w.unavailable())
				} else {
					w.check(err == nil && cloud.InstanceID(found.ProviderID) == w.sim.LiveInstances()[0].ID, "found %+v, %v", found, err)
				}
				w.expectInstances(launched)
			})
		}
	}
}

func TestAForeignRecordLaunchesNothingTwice(t *testing.T) {
	withClass(t, func(w *world) {
		original := w.node(ofType("m5.large"), onDemand)
		copied := w.newClaim(ofType("m5.large"), onDemand)
		copied.Annotations = original.Annotations
		w.check(w.launch(w.create(copied)).Status.ProviderID != original.Status.ProviderID, "a copied claim took the original's instance")

		for _, text := range []string{`{"version":2}`, `{"version":1,"token":"t","members":["a"]}`, `{`} {
			claim := w.newClaim(ofType("m5.large"), onDemand)
			claim.Annotations = map[string]string{launch.Annotation: text}
			err := w.launchAll(w.create(claim))[0].err
			w.check(err != nil && strings.Contains(err.Error(), claim.Name+": annotation "+launch.Annotation), "record %s: %v", text, err)
		}
		w.expectInstances(2)
	})
}
