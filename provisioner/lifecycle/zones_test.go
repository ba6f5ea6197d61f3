package lifecycle_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/internal/fake"
)

// zonedPool is a pool whose class has the zones a, b and c, and whose nodes never join.
type zonedPool struct {
	*fake.World
	pool *karpv1.NodePool
}

func runZoned(t *testing.T, test func(z zonedPool)) {
	fake.Run(t, func(w *fake.World) {
		w.Cloud.Set(neverJoin)
		w.Cloud.Set(func(b *fake.Behaviour) {
			b.Types = []offering.InstanceType{{Name: fake.InstanceType, Offerings: []offering.Offering{{Zone: "a"}, {Zone: "b"}, {Zone: "c"}}}}
		})
		w.Start()
		test(zonedPool{w, w.Pool()})
	})
}

func inZones(zones ...string) []karpv1.Requirement {
	return []karpv1.Requirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: zones}}
}

// launch makes a claim in each of the zones, and then waits.
func (z zonedPool) launch(wait time.Duration, zones ...string) {
	for _, zone := range zones {
		z.Claim(z.pool, func(claim *karpv1.NodeClaim) { claim.Spec.Requirements = inZones(zone) })
	}
	z.Pass(wait + fake.Moment)
}

func (z zonedPool) timeOut(zones ...string) { z.launch(15*time.Minute, zones...) }

// want compares with a list of what is paused and what is discouraged.
func (z zonedPool) want(want string) {
	z.Helper()
	pool := fake.Now(z.World, z.pool)
	types, err := z.Env.Offerings.TypesOfPool(pool)
	z.Must(err)
	var got []string
	if provisioner.LaunchBackoff(pool, time.Now()) != "" {
		got = append(got, "pool paused")
	}
	for _, o := range types[0].Offerings {
		if o.Unavailable != "" {
			got = append(got, o.Zone+" paused")
		} else if o.ZoneFailing {
			got = append(got, o.Zone+" discouraged")
		}
	}
	z.Check(strings.Join(got, ", ") == want, "got %q, want %q", got, want)
}

func TestAZoneWhoseNodesNeverJoinIsPausedAlone(t *testing.T) {
	runZoned(t, func(z zonedPool) {
		z.timeOut("a", "a", "a")
		z.want("a discouraged")
		z.WantEvent(z.pool.Name, "ZoneFailing", "did not start in a")
		for _, pause := range []time.Duration{5 * time.Minute, 10 * time.Minute, 20 * time.Minute, 40 * time.Minute, time.Hour, time.Hour} {
			z.timeOut("a", "a", "a")
			z.want("a paused")
			z.Pass(pause - 2*fake.Moment)
			z.want("a paused")
			z.Pass(2 * fake.Moment)
			z.want("a discouraged")
		}
		z.Pass(3 * time.Hour)
		z.want("")
	})
}

func TestAZoneIsClearedByANodeThereOrByAnEdit(t *testing.T) {
	runZoned(t, func(z zonedPool) {
		z.timeOut("a")
		z.EditPool(z.pool)
		z.want("")
		z.timeOut("a")
		z.Cloud.Set(func(b *fake.Behaviour) { b.Boot, b.Class.Generation = nil, 2 })
		z.want("")

		z.Cloud.Set(neverJoin)
		z.timeOut("a")
		z.timeOut("a")
		z.Cloud.Set(func(b *fake.Behaviour) { b.Boot = nil })
		z.launch(fake.BootTime, "b")
		z.want("a paused")
		z.launch(fake.BootTime, "a")
		z.want("")
	})
}

func TestAFaultInAllZonesPausesThePool(t *testing.T) {
	runZoned(t, func(z zonedPool) {
		z.timeOut("a")
		z.timeOut("b")
		z.want("a discouraged, b discouraged")
		z.timeOut("c")
		z.want("pool paused, b discouraged, c discouraged")
	})
}

func TestAPoolWithOneZoneIsPausedAsAWhole(t *testing.T) {
	runZoned(t, func(z zonedPool) {
		z.EditPool(z.pool, func(pool *karpv1.NodePool) { pool.Spec.Template.Spec.Requirements = inZones("a") })
		z.timeOut("a")
		z.want("")
		z.timeOut("a")
		z.want("pool paused")
	})
}

func TestAZoneForWhichTheCloudKeepsFailingIsPausedBriefly(t *testing.T) {
	runZoned(t, func(z zonedPool) {
		z.Cloud.Set(failLaunches(fmt.Errorf("InternalError: %w", cloud.ErrUnavailable)))
		z.launch(5*time.Minute, "a")
		z.want("a discouraged")
		for range 3 {
			z.launch(5*time.Minute, "a")
			z.want("a paused")
			z.Pass(5 * time.Minute)
			z.want("a discouraged")
		}
		z.launch(5*time.Minute, "a", "b", "c")
		z.want("")
		z.Cloud.Set(func(b *fake.Behaviour) { b.Boot = nil })
		z.Cloud.Set(failLaunches(nil))
		z.launch(fake.BootTime, "b")
		z.want("")
	})
}
