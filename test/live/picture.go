package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/replay"
)

const (
	pictureWidth, pictureHeight = 760, 690
	plotLeft, plotRight         = 56.0, 736.0
)

// panel is one chart of the picture. All share the axis of time.
type panel struct {
	title       string
	top, height float64
	// values returns one for each sample.
	values func(curve []replay.Sample) []float64
}

var panels = []panel{
	{"Cost of the nodes, $/h", 92, 230, each(func(s replay.Sample) float64 { return s.HourlyCost })},
	{"Pods evicted so far", 366, 115, each(func(s replay.Sample) float64 { return float64(s.Evictions) })},
	{"Pod-seconds pending so far, after the first 90 s", 525, 115, pendingSoFar},
}

func each(value func(replay.Sample) float64) func([]replay.Sample) []float64 {
	return func(curve []replay.Sample) []float64 {
		values := make([]float64, len(curve))
		for i, sample := range curve {
			values[i] = value(sample)
		}
		return values
	}
}

// pendingSoFar takes each sample to hold until the next, so it ends near the table's exact figure and not on it.
func pendingSoFar(curve []replay.Sample) []float64 {
	sums := make([]float64, len(curve))
	for i := 1; i < len(curve); i++ {
		counted := max(0, curve[i].Seconds-max(curve[i-1].Seconds, replay.WarmUp.Seconds()))
		sums[i] = sums[i-1] + float64(curve[i-1].Pending)*counted
	}
	return sums
}

// draw returns an SVG. It has a background of its own, so that it reads on a dark page too.
func draw(runs []run) []byte {
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#333">
<title>Cost, evictions and waiting through a day of changing load</title>
<rect width="100%%" height="100%%" rx="8" fill="#fff"/>
`, pictureWidth, pictureHeight)
	rows := (len(runs) + 1) / 2
	for i, r := range runs {
		left, top := plotLeft+float64(i/rows)*(plotRight-plotLeft)/2, 20+19*(i%rows)
		fmt.Fprintf(&svg, `<path d="M%g %dh30" %s/><text x="%g" y="%d">%s</text>`+"\n", left, top, r.stroke(), left+38, top+4, r.title)
	}
	minutes := runs[0].Curve[len(runs[0].Curve)-1].Seconds / 60
	x := func(seconds float64) float64 { return plotLeft + (plotRight-plotLeft)*seconds/60/minutes }
	for _, p := range panels {
		p.draw(&svg, runs, x)
	}
	step := tick(minutes, 10)
	for i := range int(minutes/step) + 1 {
		minute := float64(i) * step
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d" text-anchor="middle">%.6g</text>`+"\n", x(minute*60), pictureHeight-32, minute)
	}
	fmt.Fprintf(&svg, `<text x="%g" y="%d" text-anchor="middle">minutes</text>`+"\n</svg>\n", (plotLeft+plotRight)/2, pictureHeight-12)
	return svg.Bytes()
}

func (c contender) stroke() string {
	dashes := "none"
	if c.dashed {
		dashes = "6 3"
	}
	return fmt.Sprintf(`stroke="%s" stroke-width="2" stroke-dasharray="%s"`, c.colour, dashes)
}

func (p panel) draw(svg io.Writer, runs []run, x func(seconds float64) float64) {
	highest := 1.0
	for _, r := range runs {
		highest = max(highest, slices.Max(p.values(r.Curve)))
	}
	step := tick(highest, p.height/23)
	steps := math.Ceil(highest / step)
	y := func(value float64) float64 { return p.top + p.height*(1-value/(steps*step)) }
	fmt.Fprintf(svg, `<text x="%g" y="%g" font-weight="bold">%s</text>`+"\n", plotLeft, p.top-10, p.title)
	for i := range int(steps) + 1 {
		value := float64(i) * step
		fmt.Fprintf(svg, `<path d="M%g %.1fH%g" stroke="#ddd"/><text x="%g" y="%.1f" text-anchor="end">%.6g</text>`+"\n",
			plotLeft, y(value), plotRight, plotLeft-8, y(value)+4, value)
	}
	for _, r := range runs {
		var points []string
		for i, value := range p.values(r.Curve) {
			points = append(points, fmt.Sprintf("%.1f,%.1f", x(r.Curve[i].Seconds), y(value)))
		}
		fmt.Fprintf(svg, `<polyline fill="none" %s stroke-linejoin="round" points="%s"/>`+"\n", r.stroke(), strings.Join(points, " "))
	}
}

// tick is the least round number that divides an axis into at most so many parts.
func tick(length, parts float64) float64 {
	power := math.Pow10(int(math.Floor(math.Log10(length / parts))))
	factors := []float64{1, 2, 5, 10}
	return power * factors[slices.IndexFunc(factors, func(factor float64) bool { return factor == 10 || factor*power*parts >= length })]
}
