package scheduler

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/validation"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/karpenter-scheduler/karpenter-scheduler/manifests"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin"
)

func TestChooseVersion(t *testing.T) {
	for name, c := range map[string]struct {
		server                 apiversion.Info
		want, warning, refusal string
	}{
		"own":           {server: apiversion.Info{Major: "1", Minor: "37"}, want: "1.37"},
		"oldest":        {server: apiversion.Info{Major: "1", Minor: "34"}, want: "1.34"},
		"managed":       {server: apiversion.Info{Major: "1", Minor: "35+"}, want: "1.35"},
		"emulating":     {server: apiversion.Info{Major: "1", Minor: "37", EmulationMajor: "1", EmulationMinor: "36"}, want: "1.36"},
		"only git":      {server: apiversion.Info{GitVersion: "v1.34.3-eks-1a2b3c"}, want: "1.34"},
		"newer":         {server: apiversion.Info{Major: "1", Minor: "41"}, want: "1.37", warning: "Kubernetes 1.41, newer"},
		"too old":       {server: apiversion.Info{Major: "1", Minor: "33"}, refusal: "is Kubernetes 1.33, and this release needs 1.34 or later"},
		"not a version": {server: apiversion.Info{GitVersion: "main"}, refusal: "pass --emulated-version"},
	} {
		t.Run(name, func(t *testing.T) {
			got, warning, err := chooseVersion(&c.server, version.MajorMinor(1, 37))
			if c.refusal != "" {
				if err == nil || !strings.Contains(err.Error(), c.refusal) {
					t.Errorf("got %v, %v", got, err)
				}
				return
			}
			if err != nil || got.String() != c.want || !strings.Contains(warning, c.warning) || (warning == "") != (c.warning == "") {
				t.Errorf("got %v, %q, %v", got, warning, err)
			}
		})
	}
}

func TestDiscoveryOutlastsAnOutageButNotARefusal(t *testing.T) {
	var status atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(int(status.Swap(http.StatusOK)))
		_ = json.NewEncoder(w).Encode(apiversion.Info{Major: "1", Minor: "33"})
	}))
	defer server.Close()
	o := NewOptions()
	o.scheduler.Master = server.URL
	for first, want := range map[int32]string{
		http.StatusServiceUnavailable: "needs 1.34 or later", http.StatusForbidden: "needs 1.34 or later", http.StatusUnauthorized: "for its version",
	} {
		status.Store(first)
		if _, err := o.emulateServer(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after a status of %d: got %v", first, err)
		}
	}
}

const header = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"

// load reads a configuration as the stock set-up does. An empty text stands for no file.
func load(t *testing.T, text string) (loaded *config.KubeSchedulerConfiguration) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	err := os.WriteFile(path, []byte(text), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	o := NewOptions()
	o.withDefaults(func() {
		if text == "" {
			loaded, err = latest.Default()
		} else {
			o.scheduler.ConfigFile = path
			loaded, err = options.LoadConfigFromFile(klog.Background(), path)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := validation.ValidateKubeSchedulerConfiguration(loaded); err != nil {
		t.Fatal(err)
	}
	return loaded
}

func shipped(t *testing.T, name string) string {
	t.Helper()
	text, err := manifests.Config.ReadFile("config/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func position(list []config.Plugin, name string) int {
	return slices.IndexFunc(list, func(p config.Plugin) bool { return p.Name == name })
}

func TestDefaults(t *testing.T) {
	for name, c := range map[string]struct{ text, profiles, lease string }{
		"no file":         {"", SchedulerName, SchedulerName},
		"empty file":      {header, SchedulerName, SchedulerName},
		"unnamed profile": {header + "profiles: [{}]\nleaderElection: {leaseDuration: 30s}", SchedulerName, SchedulerName},
		"own names":       {header + "profiles: [{schedulerName: batch}]\nleaderElection: {resourceName: batch}", "batch", "batch"},
		"secondary":       {shipped(t, "secondary.yaml"), SchedulerName, SchedulerName},
		"replacement":     {shipped(t, "replacement.yaml"), SchedulerName + " default-scheduler", SchedulerName},
		"listed by hand":  {header + "profiles: [{plugins: {multiPoint: {enabled: [{name: Karpenter, weight: 7}]}}}]", SchedulerName, SchedulerName},
	} {
		t.Run(name, func(t *testing.T) {
			loaded := load(t, c.text)
			var profiles []string
			for _, profile := range loaded.Profiles {
				profiles = append(profiles, profile.SchedulerName)
				enabled := profile.Plugins.MultiPoint.Enabled
				at := position(enabled, plugin.Name)
				if at < 0 || at+1 != position(enabled, names.DefaultPreemption) {
					t.Fatalf("the plugin is not just before preemption: %v", enabled)
				}
				if byHand := strings.Contains(c.text, "weight: 7"); byHand != (enabled[at].Weight == 7) {
					t.Errorf("its weight is %d", enabled[at].Weight)
				}
			}
			if got := strings.Join(profiles, " "); got != c.profiles || loaded.LeaderElection.ResourceName != c.lease {
				t.Errorf("serves %s under the lease %s", got, loaded.LeaderElection.ResourceName)
			}
			if loaded.ClientConnection.QPS != defaultQPS {
				t.Errorf("sends %v requests a second", loaded.ClientConnection.QPS)
			}
		})
	}
}

func TestPluginPrecedesPreemptionThatIsListedByHand(t *testing.T) {
	list := load(t, header+"profiles: [{plugins: {postFilter: {enabled: [{name: DefaultPreemption}]}}}]").Profiles[0].Plugins.PostFilter.Enabled
	if position(list, plugin.Name) != 0 {
		t.Errorf("postFilter runs %v", list)
	}
}

func TestUsersScoringOfResourcesIsKept(t *testing.T) {
	for profile, kept := range map[string]bool{
		"{}": false,
		"{pluginConfig: [{name: NodeResourcesFit, args: {ignoredResources: [example.com/licence]}}]}": false,
		"{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: LeastAllocated}}}]}": true,
		"{plugins: {score: {enabled: [{name: NodeResourcesFit, weight: 3}]}}}":                        true,
		"{plugins: {score: {disabled: [{name: Karpenter}]}}}":                                         true,
	} {
		score := load(t, header+"profiles: ["+profile+"]").Profiles[0].Plugins.Score
		if got := position(score.Disabled, names.NodeResourcesFit) < 0; got != kept {
			t.Errorf("%s: the stock score runs: %t", profile, got)
		}
	}
}

func TestStockDefaultsAreLeftForOthers(t *testing.T) {
	load(t, "")
	stock, err := latest.Default()
	if err != nil || position(stock.Profiles[0].Plugins.MultiPoint.Enabled, plugin.Name) >= 0 {
		t.Errorf("the stock profile, which judges other schedulers' pods, has changed: %v", err)
	}
}

func TestANewLeaderAwaitsTheSlotsForABoundedTime(t *testing.T) {
	for name, c := range map[string]struct {
		starts          bool
		loadTime, waits time.Duration
	}{
		"they are read at once":        {starts: true, loadTime: time.Second, waits: time.Second},
		"they take a while":            {starts: true, loadTime: 20 * time.Second, waits: 20 * time.Second},
		"they never come":              {starts: true, loadTime: time.Hour, waits: 33 * time.Second},
		"the provisioner never starts": {loadTime: time.Hour, waits: 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pending, began := slot.NewPendingPods(slot.Policy{}, &Scheduler{}, nil), time.Now()
				if c.starts {
					pending.Expect()
				}
				defer time.AfterFunc(c.loadTime, func() { pending.Publish(&slot.Slots{}) }).Stop()
				if loaded := awaitSlots(t.Context(), pending); loaded != (c.waits == c.loadTime) || time.Since(began) != c.waits {
					t.Errorf("after %s the slots are loaded: %t", time.Since(began), loaded)
				}
			})
		})
	}
}
