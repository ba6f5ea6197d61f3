package planning

import (
	"slices"
	"strings"
	"testing"
)

// planCase is a world and the plan that it should get, at the first attempt.
type planCase struct {
	world
	// show is the labels that tell new nodes apart in want: by default, the instance type.
	show []string
	want []string
	// because lists what the reason for the unplaced pods must say.
	because []string
	// leftToFilters is set if only the filters know what is in the way.
	leftToFilters bool
}

func lines(all ...string) []string { return all }

func times(n int, line string) []string { return slices.Repeat([]string{line}, n) }

func checkPlans(t *testing.T, cases map[string]planCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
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
			c.replay(t, r, func(int) int { return 0 })
			c.replay(t, r, func(choices int) int { return choices - 1 })
		})
	}
}

func reasons(r result) string {
	var all []string
	for _, u := range r.Unplaced {
		all = append(all, u.Reason)
	}
	return strings.Join(all, "\n")
}
