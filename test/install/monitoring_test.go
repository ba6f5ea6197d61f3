package install

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/process"
)

const rulesFile = "manifests/alerts/rules.yaml"

type alertRules struct {
	Groups []struct {
		Rules []struct{ Alert, Expr string }
	}
}

func readRules(t testing.TB) (rules alertRules) {
	check(t, yaml.Unmarshal(must(os.ReadFile(filepath.Join(root, rulesFile)))(t), &rules))
	return rules
}

func TestAlertsFireAndRest(t *testing.T) {
	run(t, root, "promtool", "check", "rules", "--lint-fatal", rulesFile)
	run(t, ".", "promtool", "test", "rules", "testdata/alerts.yaml")
	cases, manual := string(must(os.ReadFile("testdata/alerts.yaml"))(t)), string(must(os.ReadFile(filepath.Join(root, "docs/metrics.md")))(t))
	for _, rule := range readRules(t).Groups[0].Rules {
		wantIn(t, "testdata/alerts.yaml", cases, rule.Alert)
		wantIn(t, "docs/metrics.md", manual, rule.Alert)
	}
}

// clusterLabel names the sandbox's cluster to Prometheus, which also has the series of another.
const clusterLabel = "here"

// prometheus is a server that scrapes the replicas.
type prometheus struct {
	env *harness.Env
	t   testing.TB
	api string
}

// startPrometheus labels the targets with a namespace, as the Prometheus Operator does. It also scrapes a copy of the
// first under another cluster's name, which doubles the figures of a query that forgets the cluster.
func startPrometheus(env *harness.Env, targets ...string) *prometheus {
	t := env.T
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		page, _ := get("http://"+targets[0]+"/metrics", "") // The variable's values show whether it was ever had.
		fmt.Fprint(w, page)
	}))
	t.Cleanup(other.Close)
	dir, address := t.TempDir(), process.Address(must(process.FreePort())(t))
	config := fmt.Sprintf(`{global: {scrape_interval: 2s, evaluation_interval: 5s}, rule_files: [%q], scrape_configs: [{job_name: karpenter, static_configs: [
  {targets: %s, labels: {cluster: %s, namespace: kube-system}}, {targets: [%q], labels: {cluster: other, __scrape_interval__: 5s, __scrape_timeout__: 5s}}]}]}`,
		filepath.Join(root, rulesFile), must(json.Marshal(targets))(t), clusterLabel, other.Listener.Addr().String())
	check(t, os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600))
	server := start(t, process.Spec{Name: "prometheus", Path: must(exec.LookPath("prometheus"))(t), Log: filepath.Join(dir, "log"), Args: []string{
		"--config.file=" + filepath.Join(dir, "config"), "--storage.tsdb.path=" + filepath.Join(dir, "data"), "--web.listen-address=" + address,
	}})
	awaitPage(t, server, "http://"+address+"/-/ready")
	return &prometheus{env: env, t: t, api: "http://" + address + "/api/v1/"}
}

// series is one of a query's, with the sum of its values.
type series struct {
	labels map[string]string
	sum    float64
}

// query evaluates a query once in each barWidth. HERE in it selects the sandbox's cluster. It leaves NaN out.
func (p *prometheus) query(query string, first, last time.Time) (found []series) {
	p.t.Helper()
	request := url.Values{"query": {strings.ReplaceAll(query, "HERE", `cluster="`+clusterLabel+`"`)}, "step": {barWidth.String()},
		"start": {first.Format(time.RFC3339Nano)}, "end": {last.Format(time.RFC3339Nano)}}
	var answer struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Values [][2]json.RawMessage
			}
		}
	}
	check(p.t, json.Unmarshal([]byte(must(get(p.api+"query_range?"+request.Encode(), ""))(p.t)), &answer))
	for _, result := range answer.Data.Result {
		s := series{labels: result.Metric}
		for _, sample := range result.Values {
			s.sum += p.number(strings.Trim(string(sample[1]), `"`))
		}
		if !math.IsNaN(s.sum) {
			found = append(found, s)
		}
	}
	return found
}

func (p *prometheus) number(text string) float64 { return must(strconv.ParseFloat(text, 64))(p.t) }

func (p *prometheus) holds(query string, at time.Time) bool { return len(p.query(query, at, at)) > 0 }

// awaitScraped returns the first time, in steps from the given one, at which the last scrape of each replica had succeeded.
// On a busy machine some time out.
func (p *prometheus) awaitScraped(at time.Time, step time.Duration) time.Time {
	p.env.Await("a scrape of each replica", func() bool {
		if !p.holds(fmt.Sprintf("count(timestamp(up{HERE}) > %d) == 2", at.Unix()), time.Now()) {
			return false
		}
		if p.holds("sum(up{HERE}) == 2", at) {
			return true
		}
		at = at.Add(step)
		return false
	})
	return at
}

func TestPrometheusAnswersEveryPanel(t *testing.T) {
	r := prepare(t)
	pods := r.install("--set=settings.interruptionQueue=sandbox,settings.podMetrics=true")
	leader, leaderProcess := r.run(pods[0])
	r.Await("a leader", func() bool { return r.Leader() != "" })
	standby, standbyProcess := r.run(pods[1])
	p := startPrometheus(r.Env, leader.metrics, standby.metrics)
	s := &script{release: r, prometheus: p, processes: map[string]int{leader.metrics: leaderProcess.PID(), standby.metrics: standbyProcess.PID()}}
	s.prepareGPUs()
	s.play()

	answers := s.costAnswers()
	maps.Copy(answers, s.provisioningAnswers())
	p.checkDashboards(s.view, answers, map[string][]string{"cluster": {clusterLabel, "other"}, "job": {"karpenter"}, "nodepool": {r.Name, s.gpuPool}})

	// These are on no panel.
	for query, want := range map[string]float64{
		"sum(karpenter_nodeclaims_terminated_total{HERE})":             4,
		"sum(karpenter_pods_startup_duration_seconds_count{HERE})":     7,
		"sum(karpenter_cluster_state_node_count{HERE})":                4,
		"count(karpenter_cloudprovider_instance_type_cpu_cores{HERE})": 2,
		"count(count by (profile) (scheduler_plugin_evaluation_total{HERE} or scheduler_framework_extension_point_duration_seconds_count{HERE}))": 1,
	} {
		if got := p.query(query, s.view.to, s.view.to); len(got) != 1 || got[0].sum != want {
			t.Errorf("%s is %v, want %v", query, got, want)
		}
	}
	p.checkRules(s.view.to)
	checkReference(t, must(get("http://"+leader.metrics+"/metrics", ""))(t))

	// The purchase names its workload in the log and in explain, as it does in its event.
	boughtFor, node := "1 pending pod of Pod "+s.gpuNamespace+"/train", r.Launches()[0].NodeName
	wantIn(t, "the log", string(must(os.ReadFile(leader.log))(t)), `"boughtFor":"`+boughtFor+`"`)
	explain := exec.CommandContext(r.Ctx, harness.Binary(t, sandbox.ProductName), "explain", "node", node, "--prices=built-in")
	explain.Env = append(r.AWS.Env(), "AWS_ENDPOINT_URL="+r.AWSEndpoint(), "KUBECONFIG="+r.Dir.Kubeconfig())
	wantIn(t, "explain node", string(must(explain.CombinedOutput())(t)), "It was bought for "+boughtFor+".")
}

// checkRules finds a misspelt metric, which would keep an alert silent for ever.
func (p *prometheus) checkRules(at time.Time) {
	// The script has no static pool, so this name is looked up in the table that is made from the source.
	const onlyOfStaticPools = "karpenter_scheduler_nodepools_replicas"
	due := []string{"KarpenterSchedulerDriftBlocked", "KarpenterSchedulerPodsHaveNoNode"}
	metric := regexp.MustCompile(`\b(karpenter|operator|aws_sdk)_\w+`)
	for _, rule := range readRules(p.t).Groups[0].Rules {
		for _, name := range metric.FindAllString(rule.Expr, -1) {
			if name == onlyOfStaticPools {
				wantIn(p.t, "docs/metrics.md", string(must(os.ReadFile(filepath.Join(root, "docs/metrics.md")))(p.t)), "| `"+name+"` |")
			} else if !p.holds("last_over_time("+name+"[1h])", at) {
				p.t.Errorf("%s reads %s, which was never reported", rule.Alert, name)
			}
		}
		if holds := p.holds(rule.Expr, at); holds != slices.Contains(due, rule.Alert) {
			p.t.Errorf("whether %s is on its way to firing: got %t", rule.Alert, holds)
		}
	}
}

// checkReference holds the manual, which is made from the source, against what is really served.
func checkReference(t testing.TB, page string) {
	manual, kinds := string(must(os.ReadFile(filepath.Join(root, "docs/metrics.md")))(t)), regexp.MustCompile(`^operator_[a-z0-9]+_`)
	for _, family := range regexp.MustCompile(`(?m)^# TYPE ((?:karpenter|operator|aws_sdk|controller_runtime)_\w+) (\w+)$`).FindAllStringSubmatch(page, -1) {
		if row := fmt.Sprintf("| `%s` | %s |", kinds.ReplaceAllString(family[1], "operator_KIND_"), family[2]); !strings.Contains(manual, row) {
			t.Errorf("docs/metrics.md has no row %s", row)
		}
	}
	t.Logf("a scrape has %d lines and %d KiB", strings.Count(page, "\n"), len(page)>>10)
}
