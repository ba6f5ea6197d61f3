package scheduler

import (
	"context"
	"slices"

	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/karpenter-scheduler/karpenter-scheduler/plugin"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/simulator"
)

// Filters builds a second instance of each profile's filters, for the planner. Call it before Run.
func (s *Scheduler) Filters(ctx context.Context) (*simulator.Filters, error) {
	only := func(name string) config.PluginSet {
		return config.PluginSet{Enabled: []config.Plugin{{Name: name}}, Disabled: []config.Plugin{{Name: "*"}}}
	}
	profiles := s.config.ComponentConfig.DeepCopy().Profiles
	unsimulated := map[string]string{}
	for _, profile := range profiles {
		running := s.scheduler.Profiles[profile.SchedulerName].ListPlugins()
		for _, p := range slices.Concat(running.Filter.Enabled, running.PreFilter.Enabled) {
			if slices.Contains(s.outOfTree, p.Name) {
				unsimulated[profile.SchedulerName] = p.Name
				break
			}
		}
		// A framework must have these two, and the profile's own may be among those left out.
		profile.Plugins.QueueSort, profile.Plugins.Bind = only(names.PrioritySort), only(names.DefaultBinder)
	}
	filters, err := simulator.New(ctx, simulator.Config{
		Profiles:           profiles,
		Informers:          s.Informers,
		Client:             s.config.Client,
		Without:            append([]string{plugin.Name}, s.outOfTree...),
		UnsimulatedFilters: unsimulated,
		Extenders:          s.scheduler.Extenders,
	})
	if err == nil {
		filters.UseDevices(s.devices)
	}
	return filters, err
}
