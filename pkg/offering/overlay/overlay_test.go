package overlay_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1alpha1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
)

// types are a small and a large one, each on demand in zone a and as spot in zone b.
func types() []offering.InstanceType {
	sized := func(name, cpu string, price float64) offering.InstanceType {
		size := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("8Gi"), awsv1.ResourceNVIDIAGPU: resource.MustParse("1")}
		return offering.InstanceType{Name: name, Labels: map[string]string{awsv1.LabelInstanceCPU: cpu}, Capacity: size, Allocatable: size.DeepCopy(),
			Offerings: []offering.Offering{
				{Zone: "a", CapacityType: offering.OnDemand, Price: price, Labels: map[string]string{awsv1.LabelZoneID: "az1"}},
				{Zone: "b", CapacityType: offering.Spot, Price: price / 2}}}
	}
	return []offering.InstanceType{sized("large", "8", 4), sized("small", "2", 1)}
}

func pool(name string) *karpv1.NodePool {
	p := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}}
	p.Spec.Template.Labels = map[string]string{"team": name}
	p.Spec.Template.Spec.NodeClassRef = karpv1.NodeClassReference{Group: awsv1.Group, Kind: awsv1.KindEC2NodeClass, Name: "default"}
	return p
}

func where(key, operator string, values ...string) string {
	return fmt.Sprintf(`requirements: [{key: %s, operator: %s, values: ["%s"]}], `, key, operator, strings.Join(values, `", "`))
}

// resolve names the overlays a, b and so on, and has the pools web and batch.
func resolve(t testing.TB, sold []offering.InstanceType, specs ...string) *overlay.Set {
	t.Helper()
	var overlays []*v1alpha1.NodeOverlay
	for i, spec := range specs {
		o := &v1alpha1.NodeOverlay{ObjectMeta: metav1.ObjectMeta{Name: string(rune('a' + i))}}
		if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &o.Spec); err != nil {
			t.Fatal(err)
		}
		overlays = append(overlays, o)
	}
	return overlay.Resolve(overlays, []overlay.PoolTypes{{Pool: pool("web"), Types: sold}, {Pool: pool("batch"), Types: sold}})
}

func forWeb(s *overlay.Set, sold []offering.InstanceType) []offering.InstanceType {
	return s.Layer(pool("web").OwnLabels()).Apply("default", sold)
}

func TestPrices(t *testing.T) {
	spot, small := where(karpv1.LabelCapacityType, "In", "spot"), where(corev1.LabelInstanceTypeStable, "In", "small")
	for name, c := range map[string]struct {
		specs []string
		// prices are those of the pool web: large on demand and as spot, then small.
		prices, states string
	}{
		"price":          {[]string{small + `price: "0.25"`}, "4 2 0.25 0.25", "applied"},
		"amount":         {[]string{`priceAdjustment: "+0.1"`}, "4.1 2.1 1.1 0.6", "applied"},
		"percentage":     {[]string{spot + `priceAdjustment: "-28%"`}, "4 1.44 1 0.36", "applied"},
		"next to free":   {[]string{`priceAdjustment: "-2"`}, "2 2e-07 1e-07 5e-08", "applied"},
		"comparison":     {[]string{where(awsv1.LabelInstanceCPU, "Gte", "8") + `price: "3"`}, "3 3 1 0.5", "applied"},
		"alias":          {[]string{where(awsv1.LabelEBSZone, "In", "b") + `price: "3"`}, "4 3 1 3", "applied"},
		"offering label": {[]string{where(awsv1.LabelZoneID, "NotIn", "az1") + `price: "3"`}, "4 3 1 3", "applied"},
		"pool label":     {[]string{where("team", "In", "web") + `price: "3"`}, "3 3 3 3", "applied"},
		"class":          {[]string{where(awsv1.LabelEC2NodeClass, "In", "default") + `price: "3"`}, "3 3 3 3", "applied"},
		"another pool":   {[]string{where(karpv1.LabelNodePool, "In", "batch") + `price: "3"`}, "4 2 1 0.5", "applied"},
		"nothing":        {[]string{where("tema", "In", "web") + `price: "3"`}, "4 2 1 0.5", "unused"},
		"the heaviest alone applies": {
			[]string{small + `weight: 2, priceAdjustment: "+1"`, `weight: 1, priceAdjustment: "+50%"`}, "6 3 2 1.5", "applied applied"},
		"the later name wins, and the other is dropped whole": {
			[]string{`price: "9"`, small + `price: "3"`}, "4 2 3 3", "conflict applied"},
		"a clash in another pool counts": {
			[]string{`price: "9"`, where("team", "In", "batch") + `price: "3"`}, "4 2 1 0.5", "conflict applied"},
		"a dropped overlay clashes with none": {
			[]string{where(awsv1.LabelInstanceCPU, "In", "8") + `price: "7"`, `price: "9"`, small + `price: "3"`}, "7 7 3 3", "applied conflict applied"},
		"other offerings are no clash": {
			[]string{spot + `price: "9"`, where(corev1.LabelTopologyZone, "In", "a") + `price: "3"`}, "3 9 3 9", "applied applied"},
		"price and capacity are no clash": {
			[]string{`price: "9"`, `capacity: {x.io/a: 1}`, `capacity: {x.io/b: 1}`}, "9 9 9 9", "applied applied applied"},
		"a clash of capacity drops the price too": {
			[]string{`price: "9", capacity: {x.io/a: 2}`, `capacity: {x.io/a: 1}`}, "4 2 1 0.5", "conflict applied"},
		"invalid": {
			[]string{`price: "9", capacity: {vpc.amazonaws.com/efa: 1}`, `capacity: {x.io/a: -1}`, `price: "` + strings.Repeat("9", 400) + `"`,
				where("karpenter.sh/other", "In", "x") + `price: "9"`}, "4 2 1 0.5", "invalid invalid invalid invalid"},
	} {
		t.Run(name, func(t *testing.T) {
			sold := types()
			set := resolve(t, sold, c.specs...)
			var prices, states []string
			for i, each := range forWeb(set, sold) {
				for j, o := range each.Offerings {
					if prices = append(prices, fmt.Sprintf("%.9g", o.Price)); o.Listed() != sold[i].Offerings[j].Price {
						t.Errorf("the list price of %s is %v", each.Name, o.Listed())
					}
				}
			}
			for _, status := range set.Statuses {
				states = append(states, string(status.State))
			}
			if strings.Join(prices, " ") != c.prices || strings.Join(states, " ") != c.states {
				t.Errorf("got %v and %+v, want %s and %s", prices, set.Statuses, c.prices, c.states)
			}
			if !reflect.DeepEqual(sold, types()) {
				t.Error("the shared types were changed")
			}
		})
	}
}

func TestOnlyAnOverlayThatNamesReservedRepricesIt(t *testing.T) {
	const paid, price = 4e-7, `price: "3"`
	named, inZone := where(karpv1.LabelCapacityType, "In", "reserved", "spot"), where(corev1.LabelTopologyZone, "In", "c")
	for name, c := range map[string]struct {
		specs []string
		price float64
		state overlay.State
	}{
		"everything":          {[]string{price}, paid, overlay.Applied},
		"a licence":           {[]string{`priceAdjustment: "+1"`}, paid, overlay.Applied},
		"all but spot":        {[]string{where(karpv1.LabelCapacityType, "NotIn", "spot") + price}, paid, overlay.Applied},
		"nothing else":        {[]string{inZone + price}, paid, overlay.Unused},
		"its capacity counts": {[]string{inZone + price + `, capacity: {x.io/a: 1}`}, paid, overlay.Applied},
		"named":               {[]string{named + price}, 3, overlay.Applied},
		"under a heavier one": {[]string{named + price, `weight: 1, price: "9"`}, 3, overlay.Applied},
		"beside an equal one": {[]string{where(karpv1.LabelCapacityType, "In", "reserved") + price, `price: "9"`}, 3, overlay.Applied},
	} {
		sold := types()
		sold[0].Offerings = append(sold[0].Offerings, offering.Offering{Zone: "c", CapacityType: offering.Reserved, Price: paid})
		set := resolve(t, sold, c.specs...)
		if got := forWeb(set, sold)[0].Offerings[2]; got.Price != c.price || (got.PriceOverlay == "") != (c.price == paid) || set.Statuses[0].State != c.state {
			t.Errorf("%s: got %+v and %+v, want %v and %s", name, got, set.Statuses, c.price, c.state)
		}
	}
}

func TestAConflictNamesTheOtherOverlay(t *testing.T) {
	got := resolve(t, types(), `capacity: {x.io/a: 2}`, `capacity: {x.io/a: 1}`).Statuses[0].Message
	if want := "NodeOverlay b has the same weight, and also sets the x.io/a of large in NodePool batch"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCapacity(t *testing.T) {
	sold := types()
	got := forWeb(resolve(t, sold, `weight: 1, capacity: {x.io/a: 1, x.io/b: 1}`, where(corev1.LabelInstanceTypeStable, "In", "small")+
		`weight: 2, capacity: {x.io/a: 5, nvidia.com/gpu: 4, hugepages-2Mi: 2Gi}`, `capacity: {x.io/b: 9}`), sold)
	large, small := got[0], got[1]
	for _, c := range []struct {
		list       corev1.ResourceList
		name, want string
	}{
		{large.Allocatable, "x.io/a", "1"}, {large.Allocatable, "memory", "8Gi"}, {large.Capacity, "nvidia.com/gpu", "1"},
		{small.Allocatable, "x.io/a", "5"}, {small.Capacity, "x.io/b", "1"}, {small.Allocatable, "nvidia.com/gpu", "4"},
		{small.Allocatable, "memory", "6Gi"}, {small.Capacity, "memory", "8Gi"},
	} {
		if has := c.list[corev1.ResourceName(c.name)]; has.Cmp(resource.MustParse(c.want)) != 0 {
			t.Errorf("%s is %s, want %s", c.name, &has, c.want)
		}
	}
	if names := small.Overlays(small.Offerings[0]); !slices.Equal(names, []string{"a", "b"}) || !reflect.DeepEqual(sold, types()) {
		t.Errorf("the overlays are %v; the shared types are %v", names, sold)
	}
}

// The planner digests a slice of types once, however many pools have it.
func TestPoolsShareTypesUntilTheClassChanges(t *testing.T) {
	sold := types()
	set := resolve(t, sold, `priceAdjustment: "+1"`)
	if batch := set.Layer(pool("batch").OwnLabels()).Apply("default", sold); &batch[0] != &forWeb(set, sold)[0] {
		t.Error("two pools with the same overlays have a slice each")
	}
	dearer := types()
	dearer[0].Offerings[0].Price = 10
	if got := forWeb(set, dearer)[0].Offerings[0].Price; got != 11 {
		t.Errorf("after a change of price, got %v, want 11", got)
	}
}

func BenchmarkAnOverlayForEachType(b *testing.B) {
	sold := builtin.Catalog().InstanceTypes
	var overlays []*v1alpha1.NodeOverlay
	for _, each := range sold {
		overlays = append(overlays, &v1alpha1.NodeOverlay{ObjectMeta: metav1.ObjectMeta{Name: each.Name}, Spec: v1alpha1.NodeOverlaySpec{Price: new("1"),
			Requirements: []v1alpha1.Requirement{{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpIn, Values: []string{each.Name}}}}})
	}
	for b.Loop() {
		forWeb(overlay.Resolve(overlays, []overlay.PoolTypes{{Pool: pool("web"), Types: sold}}), sold)
	}
}
