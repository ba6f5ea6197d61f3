package scheduler

import (
	"slices"

	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	stockdefaults "k8s.io/kubernetes/pkg/scheduler/apis/config/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin"
)

// withDefaults has setUp see our defaults. The stock set-up loads and uses its configuration in one
// step, so the scheme's defaulting is the only place to tell an omitted field from a stock value.
func (o *Options) withDefaults(setUp func()) {
	register := func(apply func(*configv1.KubeSchedulerConfiguration)) {
		scheme.Scheme.AddTypeDefaultingFunc(&configv1.KubeSchedulerConfiguration{}, func(object any) {
			apply(object.(*configv1.KubeSchedulerConfiguration))
		})
	}
	register(o.setDefaults)
	defer register(stockdefaults.SetObjectDefaults_KubeSchedulerConfiguration)
	setUp()
}

func (o *Options) setDefaults(config *configv1.KubeSchedulerConfiguration) {
	setIfZero(&config.LeaderElection.ResourceName, SchedulerName)
	setIfZero(&config.ClientConnection.Kubeconfig, o.scheduler.Deprecated.Kubeconfig)
	setIfZero(&config.ClientConnection.QPS, o.scheduler.Deprecated.QPS)
	setIfZero(&config.ClientConnection.Burst, o.scheduler.Deprecated.Burst)
	// Without a file, the stock set-up has turned profiling on already.
	if config.EnableProfiling == nil || o.scheduler.ConfigFile == "" {
		config.EnableProfiling = new(o.scheduler.Deprecated.EnableProfiling)
	}
	if len(config.Profiles) == 0 {
		config.Profiles = []configv1.KubeSchedulerProfile{{}}
	}
	if len(config.Profiles) == 1 {
		setIfZero(&config.Profiles[0].SchedulerName, new(SchedulerName))
	}
	for i := range config.Profiles {
		leavePackingToPlugin(&config.Profiles[i])
	}
	stockdefaults.SetObjectDefaults_KubeSchedulerConfiguration(config)
	for i := range config.Profiles {
		enablePlugin(config.Profiles[i].Plugins)
	}
}

func setIfZero[T comparable](field *T, value T) {
	var zero T
	if *field == zero {
		*field = value
	}
}

// leavePackingToPlugin turns off the stock preference for empty nodes, unless the user has said
// how to score resources or has turned off our score.
func leavePackingToPlugin(profile *configv1.KubeSchedulerProfile) {
	setIfZero(&profile.Plugins, &configv1.Plugins{})
	plugins := profile.Plugins
	chosen := slices.ContainsFunc(profile.PluginConfig, func(c configv1.PluginConfig) bool {
		args, ok := c.Args.Object.(*configv1.NodeResourcesFitArgs)
		return ok && args.ScoringStrategy != nil
	})
	if !chosen && index(plugins.Score.Enabled, names.NodeResourcesFit) < 0 && index(plugins.Score.Disabled, plugin.Name) < 0 {
		plugins.Score.Disabled = append(plugins.Score.Disabled, configv1.Plugin{Name: names.NodeResourcesFit})
	}
}

// enablePlugin puts our plugin in a profile, just before preemption, wherever the user has listed it.
func enablePlugin(plugins *configv1.Plugins) {
	plugins.MultiPoint.Enabled = beforePreemption(plugins.MultiPoint.Enabled, configv1.Plugin{Name: plugin.Name, Weight: ptr.To[int32](plugin.Weight)})
	for _, point := range []*configv1.PluginSet{&plugins.PostFilter, &plugins.PodGroupPostFilter} {
		if index(point.Enabled, names.DefaultPreemption) >= 0 {
			point.Enabled = beforePreemption(point.Enabled, configv1.Plugin{Name: plugin.Name})
		}
	}
}

func beforePreemption(list []configv1.Plugin, ours configv1.Plugin) []configv1.Plugin {
	if i := index(list, ours.Name); i >= 0 {
		if list[i].Weight != nil {
			ours = list[i]
		}
		list = slices.Delete(list, i, i+1)
	}
	if i := index(list, names.DefaultPreemption); i >= 0 {
		return slices.Insert(list, i, ours)
	}
	return append(list, ours)
}

func index(list []configv1.Plugin, name string) int {
	return slices.IndexFunc(list, func(p configv1.Plugin) bool { return p.Name == name })
}
