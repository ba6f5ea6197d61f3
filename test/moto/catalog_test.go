package moto

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/builtin"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

var catalogPath = flag.String("catalog", "", "a catalogue of Karpenter's figures to compare with moto's instance types, besides the built-in one")

// difference is a label or a quantity on which a catalogue disagrees with what the provider makes of moto's description.
type difference struct {
	instanceType api.InstanceType
	// field is a label's key, or "capacity" or "allocatable" and a resource.
	field        string
	ours, listed string
}

func TestCataloguesAgreeWithMotosTypes(t *testing.T) {
	types := must(must(api.Connect(t.Context(), config())).InstanceTypes(t.Context()))
	t.Run("built-in", func(t *testing.T) { compare(t, types, builtin.Catalog(), explainBuiltIn) })
	if *catalogPath != "" {
		t.Run("given", func(t *testing.T) { compare(t, types, must(offering.LoadCatalog(*catalogPath)), explainKarpenter) })
	}
}

func compare(t *testing.T, types []api.InstanceType, catalog *offering.Catalog, explain func(difference) string) {
	listed := map[string]offering.InstanceType{}
	for _, instanceType := range catalog.InstanceTypes {
		listed[instanceType.Name] = instanceType
	}
	var shared, values, equal int
	explained, unexplained := map[string]sets.Set[string]{}, map[string][]string{}
	for _, instanceType := range types {
		entry, both := listed[instanceType.Name]
		if !both {
			continue
		}
		shared++
		ours, theirs := fields(sizing.Default().InstanceType(instanceType.Machine)), fields(entry)
		for field := range sets.KeySet(ours).Union(sets.KeySet(theirs)) {
			d := difference{instanceType, field, ours[field], theirs[field]}
			values++
			if d.ours == d.listed {
				equal++
			} else if reason := explain(d); reason != "" {
				explained[reason] = sets.New(instanceType.Name).Union(explained[reason])
			} else {
				unexplained[field] = append(unexplained[field], fmt.Sprintf("%s: %s, listed %s", instanceType.Name, cmp.Or(d.ours, "none"), cmp.Or(d.listed, "none")))
			}
		}
	}
	if shared == 0 {
		t.Fatal("the catalogue has none of moto's types")
	}
	t.Logf("moto describes %d of the catalogue's %d types; %d of their %d values are equal", shared, len(listed), equal, values)
	for _, reason := range slices.Sorted(maps.Keys(explained)) {
		t.Logf("%d types: %s", len(explained[reason]), reason)
	}
	for _, field := range slices.Sorted(maps.Keys(unexplained)) {
		t.Errorf("%s differs on %d types: %.1500s", field, len(unexplained[field]), strings.Join(unexplained[field], "; "))
	}
}

func fields(t offering.InstanceType) map[string]string {
	all := maps.Clone(t.Labels)
	for kind, list := range map[string]corev1.ResourceList{"capacity": t.Capacity, "allocatable": t.Allocatable} {
		for name, quantity := range list {
			all[kind+" "+string(name)] = strconv.FormatFloat(quantity.AsApproximateFloat64(), 'g', 15, 64)
		}
	}
	return all
}

func (d difference) on(names ...string) bool { return slices.Contains(names, d.instanceType.Name) }

// explainBuiltIn allows only what the table says that it approximates.
func explainBuiltIn(d difference) string {
	switch {
	case d.field == awsv1.LabelInstanceNetworkBandwidth, d.field == awsv1.LabelInstanceEBSBandwidth:
		return "the table estimates bandwidths from vCPUs"
	case d.field == awsv1.LabelInstanceCPUSustainedClockSpeedMHz && d.on("c5.12xlarge", "c5.24xlarge", "c8g.48xlarge", "m8g.48xlarge", "r8g.48xlarge"):
		return "the table has one clock speed for a family"
	default:
		return ""
	}
}

// explainKarpenter knows where a catalogue of Karpenter's figures departs from DescribeInstanceTypes.
func explainKarpenter(d difference) string {
	family, size, _ := strings.Cut(d.instanceType.Name, ".")
	eighthNetwork := strings.HasSuffix(family, "8gn")
	switch {
	case strings.HasSuffix(family, "6f") && d.ours == "1" && (d.field == awsv1.LabelInstanceGPUCount || strings.HasSuffix(d.field, string(awsv1.ResourceNVIDIAGPU))):
		return "a fraction of a GPU counts as one device here, and as none there"
	case strings.HasSuffix(d.field, string(awsv1.ResourcePodENI)) && d.listed == "" &&
		(family == "hpc7g" || d.on("i4i.large") || strings.HasPrefix(size, "metal") && (eighthNetwork || strings.HasSuffix(family, "8gb"))):
		return "the VPC resource controller's table gives branch interfaces that the catalogue lacks"
	case d.field == awsv1.LabelInstanceEBSBandwidth && eighthNetwork && strings.Contains(size, "48xl"):
		return "moto's description has half the listed EBS bandwidth"
	case d.field != awsv1.LabelInstanceNetworkBandwidth:
		return ""
	case d.listed == "" && !d.instanceType.Nitro:
		return "Karpenter has no network bandwidth for old types that EC2 gives a baseline for"
	case d.on("i7i.12xlarge", "i8g.12xlarge", "i8g.metal-48xl", "i8ge.48xlarge", "i8ge.metal-48xl"):
		return "Karpenter's table of network bandwidths disagrees with moto's description"
	default:
		return ""
	}
}
