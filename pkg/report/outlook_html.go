package report

import (
	_ "embed" // For the page's template.
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

//go:embed outlook.html
var pageTemplate string

// WriteHTML writes the outlook, which must be set, as a page that needs no script and no other file.
func (s *Savings) WriteHTML(out io.Writer, cluster string, now time.Time) error {
	parsed, err := template.New("page").Funcs(template.FuncMap{
		"monthly": monthly, "change": change, "counted": counted, "join": strings.Join, "sentence": sentence, "minus": minus,
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	p := page{Savings: s, Cluster: cluster, Date: now.UTC().Format("2 January 2006"), Warnings: s.priceWarnings(), Caveats: s.caveats(),
		Bills: s.bills(), Curve: s.curve()}
	var pools, namespaces []costRowOnPage
	for _, pool := range s.Pools {
		pools = append(pools, costRowOnPage{Cost: pool.Cost, Count: fmt.Sprintf("%d → %d", pool.Nodes, pool.FinalNodes)})
	}
	for _, namespace := range s.topNamespaces() {
		namespaces = append(namespaces, costRowOnPage{Cost: namespace.Cost, Count: strconv.Itoa(namespace.Pods)})
	}
	namespaces = append(namespaces, costRowOnPage{Cost: Cost{Name: "Idle room", HourlyCost: s.IdleHourlyCost, FinalHourlyCost: s.FinalIdleHourlyCost}, Idle: true})
	p.PoolTable, p.NamespaceTable = newCostTable("NodePool", "Nodes", pools), newCostTable("Namespace", "Pods", namespaces)
	return parsed.Execute(out, p)
}

// page is what the template shows. Lengths and positions in charts are percentages, so that their text does not scale.
type page struct {
	*Savings
	Cluster, Date             string
	Warnings, Caveats         []string
	Bills                     []billBar
	Curve                     *curve
	PoolTable, NamespaceTable costTable
}

// monthly is an hourly amount as dollars a month, such as $12,345.
func monthly(price float64) string {
	digits := strconv.FormatFloat(math.Round(math.Abs(price)*hoursInMonth), 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	if price < 0 && digits != "0" {
		return "−$" + digits
	}
	return "$" + digits
}

// minus rounds both amounts to whole dollars a month first, so that the figures on the page add up.
func minus(a, b float64) float64 {
	return (math.Round(a*hoursInMonth) - math.Round(b*hoursInMonth)) / hoursInMonth
}

// sentence starts a note with a capital, and ends it with a full stop.
func sentence(text string) string {
	if text != "" && text[0] >= 'a' && text[0] <= 'z' && !strings.HasPrefix(text, "default-scheduler") {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return strings.TrimSuffix(text, ".") + "."
}

func percentOf(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return math.Round(1e4*part/whole) / 100
}

// billBar is a bar of the first chart.
type billBar struct {
	Label                 string
	HourlyCost, Idle      float64
	Width, RequestedWidth float64
}

func (s *Savings) bills() []billBar {
	bills := []billBar{{Label: "Today", HourlyCost: s.HourlyCost, Idle: s.IdleHourlyCost}, {Label: "After consolidation", HourlyCost: s.FinalHourlyCost, Idle: s.FinalIdleHourlyCost}}
	if s.WhatIf != nil {
		bills[1].Label = "After the edits"
	}
	if h := s.HandedOver; h != nil {
		bills = append(bills, billBar{Label: "With pods handed over", HourlyCost: h.FinalHourlyCost, Idle: h.idleHourlyCost})
	}
	var highest float64
	for _, b := range bills {
		highest = max(highest, b.HourlyCost)
	}
	for i, b := range bills {
		bills[i].Width, bills[i].RequestedWidth = percentOf(b.HourlyCost, highest), percentOf(b.HourlyCost-b.Idle, highest)
	}
	return bills
}

// curve is the chart of the cost against the evictions so far.
type curve struct {
	// Points are "x,y" pairs in a square of 100, with y downwards.
	Points         string
	XTicks, YTicks []tick
}

type tick struct {
	At    float64
	Label string
}

// curve returns nil if no pod is evicted.
func (s *Savings) curve() *curve {
	if s.Evictions == 0 {
		return nil
	}
	var highest float64
	for _, point := range s.Path {
		highest = max(highest, point.HourlyCost*hoursInMonth)
	}
	c, yStep, xStep := &curve{}, roundStep(highest/4), roundStep(float64(s.Evictions)/7)
	top := yStep * math.Ceil(highest/yStep)
	for at := 0.0; at <= top; at += yStep {
		c.YTicks = append(c.YTicks, tick{100 - percentOf(at, top), monthly(at / hoursInMonth)})
	}
	for at := 0.0; at <= float64(s.Evictions); at += xStep {
		c.XTicks = append(c.XTicks, tick{percentOf(at, float64(s.Evictions)), strconv.Itoa(int(at))})
	}
	points := make([]string, len(s.Path))
	for i, point := range s.Path {
		points[i] = fmt.Sprintf("%.1f,%.1f", percentOf(float64(point.Evictions), float64(s.Evictions)), 100-percentOf(point.HourlyCost*hoursInMonth, top))
	}
	c.Points = strings.Join(slices.Compact(points), " ")
	return c
}

// roundStep returns the least of 1, 2, 5, 10, 20 and so on that is no smaller than its argument.
func roundStep(minStep float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, factor := range []float64{1, 2, 5} {
			if factor*power >= minStep {
				return factor * power
			}
		}
	}
}

// costTable has a pair of bars in each row.
type costTable struct {
	NameHeading, CountHeading string
	Rows                      []costRowOnPage
}

type costRowOnPage struct {
	Cost
	Count             string
	Idle              bool
	Width, FinalWidth float64
}

func newCostTable(nameHeading, countHeading string, rows []costRowOnPage) costTable {
	var highest float64
	for _, row := range rows {
		highest = max(highest, row.HourlyCost, row.FinalHourlyCost)
	}
	for i, row := range rows {
		rows[i].Width, rows[i].FinalWidth = percentOf(row.HourlyCost, highest), percentOf(row.FinalHourlyCost, highest)
	}
	return costTable{nameHeading, countHeading, rows}
}
