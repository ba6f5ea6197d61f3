package planning

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
)

func TestAProfileJudgesItsOwnPods(t *testing.T) {
	profile := func(edit func(*config.KubeSchedulerProfile)) simulator.Objects {
		defaults, err := latest.Default()
		must(t, err)
		defaults.Profiles[0].SchedulerName = "custom"
		edit(&defaults.Profiles[0])
		return simulator.Objects{Profiles: defaults.Profiles}
	}
	withArguments := profile(func(p *config.KubeSchedulerProfile) {
		for _, plugin := range p.PluginConfig {
			switch args := plugin.Args.(type) {
			case *config.NodeAffinityArgs:
				args.AddedAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
					NodeSelectorTerms: []corev1.NodeSelectorTerm{nodeTerm(zone, corev1.NodeSelectorOpIn, zoneC)}}}
			case *config.NodeResourcesFitArgs:
				args.IgnoredResourceGroups = []string{"example.com"}
			}
		}
	})
	withoutSpread := profile(func(p *config.KubeSchedulerProfile) {
		p.Plugins.MultiPoint.Enabled = slices.DeleteFunc(p.Plugins.MultiPoint.Enabled, func(p config.Plugin) bool { return p.Name == names.PodTopologySpread })
	})
	custom := func(p *corev1.Pod) { p.Spec.SchedulerName = "custom" }
	licence := requesting("example.com/licence", "1")
	checkPlans(t, map[string]planCase{
		"by its plugins' arguments": {world: world{pools: xlarge, objects: withArguments, pods: pods(replicas("ours", 1, "1", custom, licence), replicas("theirs", 1, "1", licence))},
			show: lines(zone), want: lines(zoneC+": 1 ours", "unplaced: 1 theirs")},
		"and by no plugin that it lacks": {world: world{pools: xlarge, objects: withoutSpread, pods: pods(replicas("web", 3, "1", custom, spreading(zone)))},
			want: lines("m6i.xlarge: 3 web")},
	})
}
