package install

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// barWidth stands for Grafana's $__interval.
const barWidth = 4 * time.Second

type dashboard struct {
	Templating struct {
		List []struct{ Name, Type, Query string }
	}
	Panels []panel
}

type panel struct {
	Type, Title string
	FieldConfig struct {
		Defaults struct{ Custom struct{ DrawStyle string } }
	}
	Targets []struct{ Expr, LegendFormat string }
	// Panels are those of a row that is collapsed.
	Panels []panel
}

func readDashboards(t testing.TB) (dashboards []dashboard) {
	for _, file := range must(filepath.Glob(filepath.Join(root, "manifests/dashboards/*.json")))(t) {
		var d dashboard
		check(t, json.Unmarshal(must(os.ReadFile(file))(t), &d))
		for _, row := range d.Panels {
			d.Panels = append(d.Panels, row.Panels...)
		}
		d.Panels = slices.DeleteFunc(d.Panels, func(p panel) bool { return p.Type == "row" })
		dashboards = append(dashboards, d)
	}
	return dashboards
}

// bounds is a known value, as exactly as it can be known.
type bounds struct{ low, high float64 }

func exactly(value float64) bounds { return within(value, 1e-6) }

func within(value, margin float64) bounds { return bounds{value - margin, value + margin} }

func roughly(value, share float64) bounds { return within(value, share*value) }

// answer is what a panel must show, by the names in its legend. A stat's one value has the name "". A series that
// is not named must be zero, unless the answer has otherSeries.
type answer map[string]bounds

const (
	// otherSeries bounds each series that is not named, and allSeries the sum of all.
	otherSeries = "(others)"
	allSeries   = "(sum)"
)

func stat(value bounds) answer { return answer{"": value} }

func (a answer) faults(shown map[string]float64) (faults []string) {
	expect := func(name string, value float64, want bounds) {
		if value < want.low || value > want.high {
			faults = append(faults, fmt.Sprintf("%q is %.6g, want %.6g to %.6g", name, value, want.low, want.high))
		}
	}
	sum := 0.0
	for name, value := range shown {
		sum += value
		if want, named := a[name]; named {
			expect(name, value, want)
		} else {
			expect(name, value, a[otherSeries])
		}
	}
	for name, want := range a {
		if _, there := shown[name]; name == allSeries {
			expect(name, sum, want)
		} else if !there && name != otherSeries {
			faults = append(faults, fmt.Sprintf("%q is missing", name))
		}
	}
	return faults
}

// view is what someone has chosen at the top of a dashboard.
type view struct {
	from, to time.Time
	pools    string
}

func (v view) seconds() float64 { return v.to.Sub(v.from).Seconds() }

// fill sets the variables. Rates and quantiles are taken over all of the time shown, so that they have one known value.
func (v view) fill(query string) string {
	all := fmt.Sprintf("%.0fs", v.seconds())
	return strings.NewReplacer("$cluster", clusterLabel, "$job", "karpenter", "$nodepool", v.pools,
		"$__rate_interval", all, "$__range", all, "$__interval", barWidth.String()).Replace(query)
}

var legendLabel = regexp.MustCompile(`\{\{\w+\}\}`)

// show returns, by the names in its legend, a panel's last values, or the sums of its bars.
func (p *prometheus) show(of panel, v view) map[string]float64 {
	shown, first := map[string]float64{}, v.to
	if of.FieldConfig.Defaults.Custom.DrawStyle == "bars" {
		first = v.from.Add(barWidth)
	}
	for _, target := range of.Targets {
		found := p.query(v.fill(target.Expr), first, v.to)
		if len(found) == 0 && v.pools == ".*" {
			p.t.Errorf("the panel %q has no data for %s", of.Title, target.Expr)
		}
		for _, s := range found {
			name := legendLabel.ReplaceAllStringFunc(target.LegendFormat, func(label string) string { return s.labels[strings.Trim(label, "{}")] })
			if _, twice := shown[name]; twice {
				p.t.Errorf("the panel %q has two series named %q", of.Title, name)
			}
			shown[name] = s.sum
		}
	}
	return shown
}

func (p *prometheus) checkVariables(d dashboard, v view, variables map[string][]string) {
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, variable := range d.Templating.List {
		if parts := labelValues.FindStringSubmatch(variable.Query); variable.Type == "query" {
			var values []string
			for _, s := range p.query(v.fill(fmt.Sprintf("count by (%s) (last_over_time(%s[$__range]))", parts[2], parts[1])), v.to, v.to) {
				values = append(values, s.labels[parts[2]])
			}
			if slices.Sort(values); len(values) == 0 || !slices.Equal(values, variables[variable.Name]) {
				p.t.Errorf("the variable %s has the values %q, want %q", variable.Name, values, variables[variable.Name])
			}
		}
	}
}

// checkDashboards wants an answer for each panel, by its title, and the values of each variable.
func (p *prometheus) checkDashboards(v view, answers map[string]answer, variables map[string][]string) {
	selector := regexp.MustCompile(`\{[^}]*\}`)
	unused := maps.Clone(answers)
	for _, d := range readDashboards(p.t) {
		p.checkVariables(d, v, variables)
		for _, panel := range d.Panels {
			want, shown := unused[panel.Title], p.show(panel, v)
			if delete(unused, panel.Title); len(want) == 0 {
				p.t.Errorf("the panel %q has no known answer of its own, and shows %v", panel.Title, shown)
			} else if faults := want.faults(shown); len(faults) > 0 {
				p.t.Errorf("in the panel %q, %s; it shows %v", panel.Title, strings.Join(faults, ", and "), shown)
			}
			// A ratio or a quantile has the same value over two clusters that are alike, so the answer alone does not show this.
			for _, target := range panel.Targets {
				if slices.ContainsFunc(selector.FindAllString(target.Expr, -1), func(s string) bool { return !strings.Contains(s, `cluster="$cluster", job="$job"`) }) {
					p.t.Errorf("the panel %q reads other clusters or jobs: %s", panel.Title, target.Expr)
				}
			}
			if strings.Contains(fmt.Sprint(panel.Targets), "$nodepool") {
				if shown := p.show(panel, view{v.from, v.to, "no-such-pool"}); len(shown) > 0 {
					p.t.Errorf("the panel %q shows %v for a pool that does not exist", panel.Title, shown)
				}
			}
		}
	}
	for title := range unused {
		p.t.Errorf("no panel has the title %q", title)
	}
	p.t.Logf("checked %d panels over %.0f seconds", len(answers), v.seconds())
}

// quantiles is for times that no script can set, such as a solve's. From a histogram's raw counts, it finds the bucket
// in which the quantile of the time shown lies, for each value of a label.
func (p *prometheus) quantiles(v view, quantile float64, histogram, label string) answer {
	counts := map[string]map[float64]float64{}
	raw := histogram + `_bucket{cluster="$cluster"}`
	for _, s := range p.query(v.fill(fmt.Sprintf("%s - min_over_time(%[1]s[$__range])", raw)), v.to, v.to) {
		if counts[s.labels[label]] == nil {
			counts[s.labels[label]] = map[float64]float64{}
		}
		counts[s.labels[label]][p.number(s.labels["le"])] += s.sum
	}
	found := answer{}
	for name, upTo := range counts {
		edges, all := slices.Sorted(maps.Keys(upTo)), upTo[math.Inf(1)]
		if all > 0 {
			// PromQL scales each bucket by itself, which may tip a rank that lies at the edge of one.
			low := slices.IndexFunc(edges, func(edge float64) bool { return upTo[edge] >= (quantile-0.05)*all })
			high := slices.IndexFunc(edges, func(edge float64) bool { return upTo[edge] >= min(quantile+0.05, 1)*all })
			found[name] = bounds{append([]float64{0}, edges...)[low], edges[high]}
		}
	}
	return found
}
