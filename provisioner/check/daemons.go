package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/requirement"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
)

// daemonPurpose is what a DaemonSet does for a new node.
type daemonPurpose string

const (
	network  daemonPurpose = "the network plugin"
	services daemonPurpose = "kube-proxy"
	devices  daemonPurpose = "a device plugin or a DRA or CSI driver"
	startup  daemonPurpose = "the agent that removes a startup taint"
)

// purposeOf goes by the host's folders that a plugin must write to, and by a toleration that names a startup taint.
func purposeOf(daemon *corev1.Pod, pool *karpv1.NodePool) daemonPurpose {
	mounts := func(folders ...string) bool {
		return slices.ContainsFunc(daemon.Spec.Volumes, func(v corev1.Volume) bool {
			return v.HostPath != nil && slices.ContainsFunc(folders, func(folder string) bool { return strings.HasSuffix(strings.TrimRight(v.HostPath.Path, "/"), folder) })
		})
	}
	switch {
	case mounts("/cni/net.d", "/cni/bin"):
		return network
	case daemon.Name == "kube-proxy":
		return services
	case slices.ContainsFunc(pool.Spec.Template.Spec.StartupTaints, func(taint corev1.Taint) bool {
		return slices.ContainsFunc(daemon.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == taint.Key })
	}):
		return startup
	case mounts("/kubelet/device-plugins", "/kubelet/plugins_registry"):
		return devices
	default:
		return ""
	}
}

func tolerates(daemon *corev1.Pod, taint corev1.Taint) bool {
	node := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{taint}}}
	return cluster.Tolerates(daemon, node, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute)
}

// maySelect reports whether the daemon's selectors may match some node of the pool.
func maySelect(f *Facts, daemon *corev1.Pod, pool *karpv1.NodePool) bool {
	own := pool.OwnLabels()
	if own[corev1.LabelOSStable] = "linux"; f.Objects.classOf(pool) != nil && IsWindows(f.Objects.classOf(pool)) {
		own[corev1.LabelOSStable] = "windows"
	}
	for key, value := range daemon.Spec.NodeSelector {
		if !mayMeet(karpv1.Requirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}, own, pool) {
			return false
		}
	}
	affinity := cmp.Or(cmp.Or(daemon.Spec.Affinity, &corev1.Affinity{}).NodeAffinity, &corev1.NodeAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution
	return affinity == nil || slices.ContainsFunc(affinity.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return len(term.MatchFields) == 0 && !slices.ContainsFunc(term.MatchExpressions, func(e corev1.NodeSelectorRequirement) bool {
			return !mayMeet(karpv1.Requirement{Key: e.Key, Operator: e.Operator, Values: e.Values}, own, pool)
		})
	})
}

func mayMeet(wanted karpv1.Requirement, own map[string]string, pool *karpv1.NodePool) bool {
	key := karpv1.CanonicalLabel(wanted.Key)
	if value, has := own[key]; has {
		return requirement.Allows(wanted, value, true)
	}
	// Node Feature Discovery and NVIDIA's operator label a node once it runs.
	mayHave := karpv1.IsWellKnownLabel(key) || strings.HasPrefix(key, "feature.node.kubernetes.io/") || strings.HasPrefix(key, "nvidia.com/")
	for _, r := range pool.Spec.Template.Spec.Requirements {
		if karpv1.CanonicalLabel(r.Key) != key {
			continue
		}
		if mayHave = r.Operator != corev1.NodeSelectorOpDoesNotExist; r.Operator == corev1.NodeSelectorOpIn {
			return slices.ContainsFunc(r.Values, func(value string) bool { return requirement.Allows(wanted, value, true) })
		}
	}
	return mayHave || requirement.Allows(wanted, "", false)
}

// gap is a taint that a DaemonSet does not tolerate.
type gap struct {
	daemon  string
	purpose daemonPurpose
	taint   corev1.Taint
	// consequence is a clause that the names of pools complete.
	consequence string
	status      Status
}

// gapsIn returns the gaps of the DaemonSets that a pool's nodes need.
func gapsIn(f *Facts, pool *karpv1.NodePool, daemons []*corev1.Pod) (gaps []gap) {
	spec := pool.Spec.Template.Spec
	byPurpose := map[daemonPurpose][]*corev1.Pod{}
	for _, daemon := range daemons {
		if purpose := purposeOf(daemon, pool); purpose != "" && maySelect(f, daemon, pool) {
			byPurpose[purpose] = append(byPurpose[purpose], daemon)
		}
	}
	for _, purpose := range []daemonPurpose{network, services, startup, devices} {
		blocking := spec.Taints
		if purpose == network || purpose == startup {
			// The others can wait until a startup taint is gone.
			blocking = slices.Concat(spec.Taints, spec.StartupTaints)
		}
		lacks := func(daemon *corev1.Pod) []corev1.Taint {
			return slices.DeleteFunc(slices.Clone(blocking), func(taint corev1.Taint) bool { return tolerates(daemon, taint) })
		}
		// Where another DaemonSet may do the same work, or no pod may want it done, the lack can be on purpose.
		status := Failed
		if purpose == devices || slices.ContainsFunc(byPurpose[purpose], func(daemon *corev1.Pod) bool { return len(lacks(daemon)) == 0 }) {
			status = Warning
		}
		for _, daemon := range byPurpose[purpose] {
			name := daemon.Namespace + "/" + daemon.Name
			for _, taint := range lacks(daemon) {
				gaps = append(gaps, gap{name, purpose, taint, "so it does not start on the nodes of", status})
			}
			if !tolerates(daemon, slot.TaintReserved) && f.Controller.reserves() {
				gaps = append(gaps, gap{name, purpose, slot.TaintReserved, "so it starts up to a minute late, when other schedulers can fill the new nodes of", Warning})
			}
		}
	}
	return gaps
}

func toleration(taint corev1.Taint) string {
	return fmt.Sprintf("{key: %s, operator: Exists, effect: %s}", taint.Key, taint.Effect)
}

func judgeDaemonSets(f *Facts) (lines []Line) {
	t := Topic{Check: DaemonSets}
	if err := cmp.Or(f.DaemonSets.Err, f.Objects.Pools.Err); err != nil {
		return []Line{t.Skip(err)}
	}
	var daemons []*corev1.Pod
	for i := range f.DaemonSets.Value {
		daemons = append(daemons, cluster.DaemonPod(&f.DaemonSets.Value[i]))
	}
	var gaps []gap
	pools := map[gap][]string{}
	for _, pool := range f.Objects.ourPools() {
		for _, found := range gapsIn(f, &pool, daemons) {
			if pools[found] == nil {
				gaps = append(gaps, found)
			}
			pools[found] = append(pools[found], pool.Name)
		}
		for _, taint := range pool.Spec.Template.Spec.StartupTaints {
			if !slices.ContainsFunc(daemons, func(daemon *corev1.Pod) bool { return tolerates(daemon, taint) && maySelect(f, daemon, &pool) }) {
				lines = append(lines, Topic{DaemonSets, "NodePool " + pool.Name}.Warn(
					"no DaemonSet tolerates the startup taint "+taint.ToString()+", so its nodes take no pods unless something else removes that",
					"give the DaemonSet that removes it the toleration "+toleration(taint)))
			}
		}
	}
	for _, g := range gaps {
		lines = append(lines, Topic{DaemonSets, "DaemonSet " + g.daemon}.line(g.status,
			fmt.Sprintf("it is %s and does not tolerate %s, %s NodePool %s", g.purpose, g.taint.Key, g.consequence, listed(pools[g])), "give its pods the toleration "+toleration(g.taint)))
	}
	return orElse(lines, t.Pass("none that a new node needs lacks a toleration"))
}
