package planning

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/device"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/drain"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
)

// checkDevicePlans is checkPlans for worlds with devices, which its oracle leaves out. Each case fills in a new dra.
func checkDevicePlans(t *testing.T, cases map[string]func(*dra) planCase) {
	for name, build := range cases {
		t.Run(name, func(t *testing.T) {
			d := newDRA()
			c := build(d)
			if c.objects = d.objects(); c.pools == nil {
				c.pools = pools(pool("default"))
			}
			r := c.solve(t)
			if c.show == nil {
				c.show = []string{instanceType}
			}
			if got := describe(r.Plan, c.show...); !slices.Equal(got, slices.Sorted(slices.Values(c.want))) {
				t.Errorf("the plan is\n  %s\nand should be\n  %s\n%v", strings.Join(got, "\n  "), strings.Join(c.want, "\n  "), reasons(r))
			}
			for _, part := range c.because {
				if !strings.Contains(reasons(r), part) {
					t.Errorf("the reason %q should say %q", reasons(r), part)
				}
			}
			if len(r.refusals) > 0 && !c.leftToFilters {
				t.Errorf("the filters refused a proposal: %s", r.refusals[0].Reason)
			}
			checkEveryChoice(t, c.world, r)
		})
	}
}

func onlyTypes(names ...string) []planner.Pool { return pools(pool("default", only(names...))) }

func TestClaimsGetNewNodes(t *testing.T) {
	checkDevicePlans(t, map[string]func(*dra) planCase{
		"each pod has a GPU to itself": func(d *dra) planCase {
			return planCase{world: world{pods: pods(replicas("infer", 3, "1", d.template(asking(1, gpuClass))))}, want: times(3, "g4dn.xlarge: 1 infer")}
		},
		"a selector chooses the model": func(d *dra) planCase {
			return planCase{world: world{pods: pods(replicas("infer", 1, "1", d.template(asking(1, gpuClass, gpuMemoryOver("20Gi")))),
				replicas("train", 1, "1", d.template(asking(1, gpuClass, `device.attributes["gpu.nvidia.com"].architecture == "Hopper"`))))},
				want: lines("g6.xlarge: 1 infer", "p5.4xlarge: 1 train")}
		},
		"different claims fill one node": func(d *dra) planCase {
			return planCase{world: world{pools: onlyTypes("g5.48xlarge"), pods: pods(replicas("three", 2, "1", d.template(asking(3, gpuClass))),
				replicas("one", 2, "1", d.template(asking(1, gpuClass))), replicas("web", 1, "1"))}, want: lines("g5.48xlarge: 2 one, 2 three, 1 web")}
		},
		"a claim for all GPUs leaves none, whatever the type has": func(d *dra) planCase {
			return planCase{world: world{pools: onlyTypes("g4dn.xlarge", "g4dn.12xlarge"), pods: pods(replicas("all", 1, "8", d.template(asking(0, gpuClass))),
				replicas("one", 1, "1", d.template(asking(1, gpuClass))))}, want: lines("g4dn.12xlarge: 1 all", "g4dn.xlarge: 1 one")}
		},
		"GPUs are paired with adapters": func(d *dra) planCase {
			return planCase{world: world{pods: pods(replicas("train", 9, "1", d.template(asking(1, gpuClass), asking(4, efaClass), matchingIn(pcieRoot)))),
				pools: pools(pool("default", limits("nodes", "1")))}, want: lines("p5.48xlarge: 8 train", "unplaced: 1 train"), because: lines("limits.nodes")}
		},
		"many adapters are found at once": func(d *dra) planCase {
			return planCase{world: world{pods: pods(replicas("train", 2, "1", d.template(asking(17, efaClass))))}, want: times(2, "p5.48xlarge: 1 train")}
		},
		"connected Neuron devices": func(d *dra) planCase {
			return planCase{world: world{pods: pods(replicas("infer", 3, "1", d.template(asking(4, neuronClass), matchingIn("resource.aws.com/devicegroup4_id"))))},
				want: lines("inf2.48xlarge: 3 infer")}
		},
		"a value that is unknown can still be required to match": func(d *dra) planCase {
			return planCase{world: world{pods: pods(replicas("train", 1, "1", d.template(asking(2, gpuClass), matchingIn("gpu.nvidia.com/driverVersion"))))},
				want: lines("g4dn.12xlarge: 1 train")}
		},
		"any alternative will do": func(d *dra) planCase {
			return planCase{world: world{pools: onlyTypes("inf2.xlarge", "g5.xlarge"), pods: pods(replicas("infer", 1, "1", d.template(askingEither(gpuClass, neuronClass))))},
				want: lines("inf2.xlarge: 1 infer")}
		},
		"admin access takes nothing": func(d *dra) planCase {
			return planCase{world: world{pods: pods(replicas("watch", 2, "100m", d.template(asking(1, gpuClass), forAdmin)), replicas("infer", 1, "1", d.template(asking(1, gpuClass))))},
				want: lines("g4dn.xlarge: 1 infer, 2 watch")}
		},
		"a DaemonSet's claim comes first": func(d *dra) planCase {
			return planCase{world: world{pools: onlyTypes("g4dn.xlarge", "g4dn.12xlarge"), daemons: daemons(daemonSet("agent", "0", d.template(asking(1, gpuClass)))),
				pods: pods(replicas("infer", 3, "1", d.template(asking(1, gpuClass))))}, want: lines("g4dn.12xlarge: 3 infer")}
		},
		"claimed GPUs are no last resort": func(d *dra) planCase {
			d.node("sample", "m5.24xlarge", device.DriverNVIDIA, numberedDevices(1))
			return planCase{world: world{pods: pods(replicas("infer", 1, "1", d.template(asking(1, gpuClass))))}, want: lines("g4dn.xlarge: 1 infer")}
		},
		"claimed GPUs count against limits": func(d *dra) planCase {
			return planCase{world: world{pools: pools(pool("default", limits(string(gpu), "2"))), pods: pods(replicas("infer", 3, "1", d.template(asking(1, gpuClass))))},
				want: append(times(2, "g4dn.xlarge: 1 infer"), "unplaced: 1 infer"), because: lines("limits.nvidia.com/gpu of 2")}
		},
		"plain requests and claims draw on the same GPUs": func(d *dra) planCase {
			return planCase{world: world{pools: onlyTypes("g4dn.12xlarge"), pods: pods(replicas("plain", 1, "1", requesting(gpu, "3")),
				replicas("claim", 1, "1", d.servingGPUs().template(asking(2, gpuClass))))}, want: lines("g4dn.12xlarge: 1 plain", "g4dn.12xlarge: 1 claim")}
		},
		"a class is a resource under its own name": func(*dra) planCase {
			return planCase{world: world{pods: pods(replicas("infer", 2, "1", requesting(implicitGPU, "1")))}, want: times(2, "g4dn.xlarge: 1 infer")}
		},
	})
}

func TestClaimsThatCannotBeMetSayWhy(t *testing.T) {
	unplaced := func(option podOption, because ...string) planCase {
		return planCase{world: world{pods: pods(replicas("infer", 1, "1", option), replicas("web", 1, "1")), pools: onlyTypes("m5.large", "g4dn.xlarge", "g5.12xlarge")},
			want: lines("m5.large: 1 web", "unplaced: 1 infer"), because: because}
	}
	const newDriver = `device.attributes["gpu.nvidia.com"].driverVersion.isGreaterThan(semver("500.0.0"))`
	checkDevicePlans(t, map[string]func(*dra) planCase{
		"a selector": func(d *dra) planCase {
			return unplaced(d.template(asking(1, gpuClass, gpuMemoryOver("20Gi"), gpuMemoryOver("1Ti"))), "its claim own needs", "matches the selector "+gpuMemoryOver("1Ti"))
		},
		"a count": func(d *dra) planCase {
			return unplaced(d.template(asking(5, gpuClass)), "5 devices of class gpu.nvidia.com", "more than 4")
		},
		"a driver that no node has run": func(d *dra) planCase {
			return unplaced(d.template(asking(1, fpgaClass)), "known to have a device of that class", fpgaDriver)
		},
		"an attribute that only a running node knows": func(d *dra) planCase {
			return unplaced(d.template(asking(1, gpuClass, newDriver)), newDriver, "no such key: driverVersion")
		},
		"a constraint": func(d *dra) planCase {
			return unplaced(d.template(asking(2, gpuClass), matchingIn("gpu.nvidia.com/uuid")), "constraints on gpu.nvidia.com/uuid")
		},
		"a tainted driver": func(d *dra) planCase {
			d.TaintRules = append(d.TaintRules, &resourceapi.DeviceTaintRule{Spec: resourceapi.DeviceTaintRuleSpec{
				DeviceSelector: &resourceapi.DeviceTaintSelector{Driver: new(device.DriverNVIDIA)}, Taint: resourceapi.DeviceTaint{Key: "repair", Effect: resourceapi.DeviceTaintEffectNoSchedule}}})
			return unplaced(d.template(asking(1, gpuClass)), "cannot allocate all claims")
		},
		"a missing class": func(d *dra) planCase {
			return unplaced(d.template(asking(1, "tpu")), "DeviceClass tpu, which does not exist")
		},
		"a missing template": func(*dra) planCase {
			return unplaced(withEntry(corev1.PodResourceClaim{Name: "own", ResourceClaimTemplateName: new("gone")}), "ResourceClaimTemplate gone does not exist")
		},
		"a missing claim": func(*dra) planCase {
			return unplaced(withEntry(corev1.PodResourceClaim{Name: "own", ResourceClaimName: new("gone")}), "ResourceClaim gone does not exist")
		},
		"a driver that is not installed": func(d *dra) planCase {
			d.Classes = []*resourceapi.DeviceClass{{ObjectMeta: metav1.ObjectMeta{Name: "anything"}}}
			return unplaced(d.template(asking(1, "anything")), "known to have a device of that class")
		},
		"a pool that runs the device plugin": func(d *dra) planCase {
			plugin := node("plugin", "g4dn.xlarge", zoneA)
			plugin.Node.Labels[karpv1.LabelNodePool], d.Nodes = "default", append(d.Nodes, plugin.Node)
			return unplaced(d.template(asking(1, gpuClass)), "known to have a device of that class")
		},
		"the flag, which leaves plain requests alone": func(d *dra) planCase {
			return planCase{world: world{options: planner.Options{IgnoreDRARequests: true},
				pods: pods(replicas("claim", 1, "1", d.servingGPUs().template(asking(1, gpuClass))), replicas("plain", 1, "1", requesting(gpu, "1")))},
				want: lines("g4dn.xlarge: 1 plain", "unplaced: 1 claim"), because: lines("--ignore-dra-requests")}
		},
	})
}

func TestDevicesAreLearntFromNodes(t *testing.T) {
	checkDevicePlans(t, map[string]func(*dra) planCase{
		"a driver of any kind": func(d *dra) planCase {
			d.node("sample", "m5.xlarge", fpgaDriver, numberedDevices(2))
			return planCase{world: world{pools: pools(pool("other")), pods: pods(replicas("fpga", 4, "100m", d.template(asking(1, fpgaClass))))}, want: times(2, "m5.xlarge: 2 fpga")}
		},
		"partitions, and the driver's version": func(d *dra) planCase {
			d.node("sample", "p5.4xlarge", device.DriverNVIDIA, numberedDevices(7))
			claim := d.template(asking(1, gpuClass, `device.attributes["gpu.nvidia.com"].driverVersion.major() == 580`))
			return planCase{world: world{pods: pods(replicas("infer", 7, "1", claim))}, want: lines("p5.4xlarge: 7 infer")}
		},
		"another pool's partitions are not this one's": func(d *dra) planCase {
			d.node("sample", "p5.4xlarge", device.DriverNVIDIA, numberedDevices(7))
			return planCase{world: world{pools: pools(pool("other", only("p5.4xlarge"))), pods: pods(replicas("infer", 2, "1", d.template(asking(1, gpuClass))))},
				want: times(2, "p5.4xlarge: 1 infer")}
		},
		"a node that has lost a GPU teaches nothing": func(d *dra) planCase {
			d.node("sample", "g4dn.12xlarge", device.DriverNVIDIA, numberedDevices(3))
			return planCase{world: world{pods: pods(replicas("train", 1, "1", d.template(asking(4, gpuClass))))}, want: lines("g4dn.12xlarge: 1 train")}
		},
		"no new node has another's serial number": func(d *dra) planCase {
			d.node("sample", "m5.xlarge", fpgaDriver, numberedDevices(1))
			return planCase{world: world{pods: pods(replicas("fpga", 1, "1", d.template(asking(1, fpgaClass, `device.attributes["fpga.example.com"].uuid == "uuid-0"`))))},
				want: lines("unplaced: 1 fpga"), because: lines("no such key: uuid")}
		},
		"pods share a device by its capacity": func(d *dra) planCase {
			d.node("sample", "m5.xlarge", fpgaDriver, numberedDevices(1, shareable("40Gi")))
			return planCase{world: world{pods: pods(replicas("half", 3, "100m", d.template(asking(1, fpgaClass), consuming("20Gi"))),
				replicas("quarter", 2, "100m", d.template(asking(1, fpgaClass), consuming("10Gi"))))}, want: lines("m5.xlarge: 2 half", "m5.xlarge: 1 half, 2 quarter")}
		},
	})
}

func TestDevicesOfExistingNodes(t *testing.T) {
	gpuNode := func(d *dra) cluster.Node {
		return d.node("old", "g4dn.12xlarge", device.DriverNVIDIA, numberedDevices(4))
	}
	checkDevicePlans(t, map[string]func(*dra) planCase{
		"free ones are used first": func(d *dra) planCase {
			claim := d.template(asking(1, gpuClass))
			return planCase{world: world{nodes: nodes(d.running(gpuNode(d), replicas("running", 2, "1", claim))), pods: pods(replicas("infer", 3, "1", claim))},
				want: lines("old: 2 infer", "g4dn.xlarge: 1 infer")}
		},
		"so they are by plain requests": func(d *dra) planCase {
			plain := requesting(gpu, "1")
			return planCase{world: world{nodes: nodes(d.running(gpuNode(d.servingGPUs()), replicas("running", 3, "1", plain))), pods: pods(replicas("infer", 2, "1", plain))},
				want: lines("old: 1 infer", "g4dn.xlarge: 1 infer")}
		},
		"a device plugin still serves its own node": func(d *dra) planCase {
			d.servingGPUs()
			plain := requesting(gpu, "1")
			return planCase{world: world{nodes: nodes(settled(node("old", "g4dn.12xlarge", zoneA, replicas("running", 3, "1", plain)))), pods: pods(replicas("infer", 2, "1", plain))},
				want: lines("old: 1 infer", "g4dn.xlarge: 1 infer")}
		},
		"slots, and pods that are being bound, hold theirs": func(d *dra) planCase {
			old, claim := gpuNode(d), d.template(asking(1, gpuClass))
			waiting := replicas("waiting", 1, "1", claim)[0]
			old.Pods = []*corev1.Pod{waiting, waiting, boundTo("old", waiting)}
			return planCase{world: world{nodes: nodes(old), pods: pods(replicas("infer", 2, "1", claim))}, want: lines("old: 1 infer", "g4dn.xlarge: 1 infer")}
		},
		"a pod that is taken off its node frees them": func(d *dra) planCase {
			claim := d.template(asking(1, gpuClass))
			old := d.running(gpuNode(d), replicas("running", 4, "1", claim))
			old.Pods = old.Pods[:3]
			return planCase{world: world{nodes: nodes(old), pods: pods(replicas("infer", 2, "1", claim))}, want: lines("old: 1 infer", "g4dn.xlarge: 1 infer")}
		},
		"a successor gets a claim of its own": func(d *dra) planCase {
			old := d.running(gpuNode(d), replicas("infer", 1, "1", d.template(asking(1, gpuClass))))
			successor := cluster.Recreated(old.Pods[0])
			old.Pods, old.Closed = nil, true
			return planCase{world: world{nodes: nodes(old), pods: pods([]*corev1.Pod{successor})}, want: lines("g4dn.xlarge: 1 infer")}
		},
		"a node on its way has the expected ones": func(d *dra) planCase {
			return planCase{world: world{nodes: nodes(node("starting", "g4dn.12xlarge", zoneA)), pods: pods(replicas("infer", 5, "1", d.template(asking(1, gpuClass))))},
				want: lines("starting: 4 infer", "g4dn.xlarge: 1 infer")}
		},
		"once it has published, it has only those": func(d *dra) planCase {
			starting := d.node("starting", "g4dn.12xlarge", device.DriverNVIDIA, numberedDevices(3))
			starting.CSINode = nil
			return planCase{world: world{nodes: nodes(starting), pods: pods(replicas("infer", 4, "1", d.template(asking(1, gpuClass))))},
				want: lines("starting: 3 infer", "g4dn.xlarge: 1 infer")}
		},
		"a node whose driver never came has none": func(d *dra) planCase {
			return planCase{world: world{nodes: nodes(settled(node("old", "g4dn.12xlarge", zoneA))), pods: pods(replicas("infer", 1, "1", d.template(asking(1, gpuClass))))},
				want: lines("g4dn.xlarge: 1 infer")}
		},
	})
}

func TestSharedClaims(t *testing.T) {
	checkDevicePlans(t, map[string]func(*dra) planCase{
		"their pods get one node and one device": func(d *dra) planCase {
			first, second := d.shared("first", asking(1, gpuClass)), d.shared("second", asking(1, gpuClass))
			return planCase{world: world{pods: pods(replicas("a", 2, "2", first), replicas("b", 1, "2", first), replicas("c", 1, "1", second))},
				want: lines("g4dn.2xlarge: 2 a, 1 b", "g4dn.xlarge: 1 c")}
		},
		"a later pod joins those that run, or waits": func(d *dra) planCase {
			claim := d.shared("model", asking(1, gpuClass))
			old := d.running(d.node("old", "g4dn.xlarge", device.DriverNVIDIA, numberedDevices(1)), replicas("running", 1, "1", claim))
			return planCase{world: world{nodes: nodes(old), pods: pods(replicas("later", 2, "2", claim))},
				want: lines("old: 1 later", "unplaced: 1 later"), because: lines("shares the ResourceClaim model with pods on node old")}
		},
		"a later pod joins a slot": func(d *dra) planCase {
			claim, starting := d.shared("model", asking(1, gpuClass)), node("starting", "g4dn.xlarge", zoneA)
			starting.Pods = replicas("waiting", 1, "1", claim)
			return planCase{world: world{nodes: nodes(node("other", "g4dn.xlarge", zoneA), starting), pods: pods(replicas("later", 1, "1", claim))}, want: lines("starting: 1 later")}
		},
		"the claim moves if all of its pods do": func(d *dra) planCase {
			old := d.running(d.node("old", "g4dn.xlarge", device.DriverNVIDIA, numberedDevices(1)), replicas("infer", 2, "1", d.shared("model", asking(1, gpuClass))))
			successors := []*corev1.Pod{cluster.Recreated(old.Pods[0]), cluster.Recreated(old.Pods[1])}
			old.Pods, old.Closed = nil, true
			return planCase{world: world{nodes: nodes(old), pods: pods(successors)}, want: lines("g4dn.xlarge: 2 infer")}
		},
		"and not if one stays": func(d *dra) planCase {
			old := d.running(d.node("old", "g4dn.xlarge", device.DriverNVIDIA, numberedDevices(1)), replicas("infer", 2, "1", d.shared("model", asking(1, gpuClass))))
			successors := []*corev1.Pod{cluster.Recreated(old.Pods[1])}
			old.Pods, old.Closed = old.Pods[:1], true
			return planCase{world: world{nodes: nodes(old), pods: pods(successors)}, want: lines("unplaced: 1 infer"), because: lines("on node old")}
		},
	})
}

// The successor of the first pod to go cannot have the claim until the last has gone.
func TestPodsThatShareAClaimCanLeaveOnlyTogether(t *testing.T) {
	d := newDRA()
	old := d.running(d.node("old", "g4dn.xlarge", device.DriverNVIDIA, numberedDevices(1)), replicas("infer", 2, "1", d.shared("model", asking(1, gpuClass))))
	w := world{pools: onlyTypes("g4dn.xlarge"), pods: pods([]*corev1.Pod{cluster.Recreated(old.Pods[0]), cluster.Recreated(old.Pods[1])}), objects: d.objects()}
	move := drain.Move{Input: w.input(t), Plan: w.solve(t).Plan, Nodes: []drain.Node{{Node: old.Node, Pods: old.Pods}}}
	for _, yields := range []bool{true, false} {
		move.Limit = func(*corev1.Pod) workload.Limit { return workload.Limit{Scope: "infer", AtOnce: 1, Yields: yields} }
		together, err := drain.Verify(t.Context(), move)
		if yields && (err != nil || together["infer"] != 2) {
			t.Errorf("under a limit that yields, %v go together, and the error is %v", together, err)
		}
		if !yields && (err == nil || !strings.Contains(err.Error(), "shares the ResourceClaim model")) {
			t.Errorf("under a limit that holds, the error is %v", err)
		}
	}
}

func TestDevicesOnANetwork(t *testing.T) {
	checkDevicePlans(t, map[string]func(*dra) planCase{
		"nodes are bought within their reach, for as many as there are": func(d *dra) planCase {
			d.publish("rack", fpgaDriver, numberedDevices(2)).NodeSelector = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{nodeTerm(zone, corev1.NodeSelectorOpIn, zoneC)}}
			return planCase{world: world{pools: onlyTypes("m5.large"), pods: pods(replicas("fpga", 3, "1500m", d.template(asking(1, fpgaClass))))}, show: lines(zone),
				want: append(times(2, zoneC+": 1 fpga"), "unplaced: 1 fpga"), because: lines("cannot allocate all claims"), leftToFilters: true}
		},
	})
}

func TestANewNodeSaysWhatItWaitsFor(t *testing.T) {
	d, large := newDRA().servingGPUs(), lines("g4dn.8xlarge", "g6.8xlarge")
	for name, c := range map[string]struct {
		pod      podOption
		types    []string
		drivers  []string
		devices  map[string]int64
		requests []corev1.ResourceName
	}{
		"a claim":         {d.template(asking(1, gpuClass)), large, lines(device.DriverNVIDIA), map[string]int64{device.DriverNVIDIA: 1}, nil},
		"a plain request": {requesting(gpu, "1"), large, nil, map[string]int64{device.DriverNVIDIA: 1}, []corev1.ResourceName{gpu}},
		// No instance type lists this resource, so no claim that requested it could be launched.
		"a class's own name": {requesting(implicitGPU, "1"), large, lines(device.DriverNVIDIA), map[string]int64{device.DriverNVIDIA: 1}, nil},
		"an adapter":         {d.template(asking(1, efaClass)), large, lines(device.DriverEFA), map[string]int64{device.DriverEFA: 1}, []corev1.ResourceName{awsv1.ResourceEFA}},
		// Fleet may launch a type of either driver, and the node must not wait for the other.
		"alternatives": {d.template(askingEither(gpuClass, neuronClass)), lines("g6.xlarge", "inf2.xlarge"), nil, map[string]int64{device.DriverNeuron: 1}, nil},
	} {
		w := world{pools: onlyTypes(c.types...), pods: pods(replicas("app", 1, "1", c.pod)), objects: d.objects()}
		n := w.solve(t).Nodes[0]
		requests := slices.Sorted(maps.Keys(n.Requests))
		if want := slices.Sorted(slices.Values(append(c.requests, "cpu", "pods"))); !slices.Equal(n.Drivers, c.drivers) || !maps.Equal(n.Devices, c.devices) || !slices.Equal(requests, want) {
			t.Errorf("%s: the node waits for %v, gives %v and requests %v", name, n.Drivers, n.Devices, requests)
		}
		if n.InstanceType != typeNamed(w.pools[0].InstanceTypes, n.InstanceType.Name) {
			t.Errorf("%s: the instance type is not the pool's own", name)
		}
	}
}

// Whole GPUs are a resource like any other, so claiming them must not make a plan worse than requesting them.
func TestClaimsCostWhatRequestsDo(t *testing.T) {
	d := newDRA()
	asRequests, asClaims := world{pools: pools(pool("default"))}, world{pools: pools(pool("default"))}
	for i, gpus := range []int64{1, 1, 2, 3, 4, 8} {
		app, count, cpu := fmt.Sprint("app", i), 9-i, fmt.Sprint(2+3*i)
		asRequests.pods = append(asRequests.pods, replicas(app, count, cpu, requesting(gpu, fmt.Sprint(gpus))))
		asClaims.pods = append(asClaims.pods, replicas(app, count, cpu, d.template(asking(gpus, gpuClass))))
	}
	served := asRequests
	asClaims.objects, served.objects = d.objects(), newDRA().servingGPUs().objects()
	want := asRequests.solve(t).HourlyCost()
	for _, w := range []world{asClaims, served} {
		if r := w.solve(t); len(r.Unplaced) > 0 || r.HourlyCost() > want+1e-9 {
			t.Errorf("the plan costs %.3f and leaves out %q, where that for device plugins costs %.3f", r.HourlyCost(), reasons(r), want)
		}
	}
}

func TestAnyTwoKindsOfClaimArePlannedAtTheFirstAttempt(t *testing.T) {
	d := newDRA().servingGPUs()
	d.node("sample", "g5.xlarge", device.DriverNVIDIA, numberedDevices(1, shareable("24Gi")))
	kinds := []podOption{requesting(gpu, "1"), d.template(asking(3, gpuClass)), d.template(asking(0, gpuClass)),
		d.template(asking(2, gpuClass, gpuMemoryOver("20Gi"))), d.template(asking(1, gpuClass), consuming("7Gi"))}
	for i, first := range kinds {
		for j, second := range kinds[:i] {
			w := world{pools: onlyTypes("g4dn.xlarge", "g5.xlarge", "g4dn.12xlarge", "g6.48xlarge"), objects: d.objects(),
				pods: pods(replicas("first", 3, "500m", first), replicas("second", 2, "500m", second))}
			r := w.solve(t)
			if len(r.Unplaced)+len(r.refusals) > 0 {
				t.Errorf("kinds %d and %d: left out %q, and the filters refused %v", i, j, reasons(r), r.refusals)
			}
			checkEveryChoice(t, w, r)
		}
	}
}

func BenchmarkDevices(b *testing.B) {
	d := newDRA()
	w := world{pools: pools(pool("default"))}
	for i := range 10 {
		w.pods = append(w.pods, replicas(fmt.Sprint("app", i), 100, fmt.Sprint(1+i), d.template(asking(int64(1+i%4), gpuClass, gpuMemoryOver(fmt.Sprint(10+i, "Gi"))))))
	}
	w.objects = d.objects()
	for b.Loop() {
		if r := w.solve(b); len(r.Unplaced) > 0 {
			b.Fatal(reasons(r))
		}
	}
}
