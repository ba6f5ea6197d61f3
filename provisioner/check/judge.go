package check

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/version"
)

// Release says what this build accepts.
type Release struct {
	// Supports returns an error for an API server that the scheduler cannot run with.
	Supports func(*version.Info) (warning string, err error)
	// Refuses returns a sentence for each setting of an Installation that would stop our start-up.
	Refuses func(settings map[string]string) []string
}

// Judge returns at least one line for every check but those of a launch.
func Judge(f *Facts, release Release) *Report {
	report := &Report{Cluster: f.ClusterName, Region: f.Region, Caller: f.Account.Value.Caller, Notes: f.Notes}
	report.Add(slices.Concat(
		[]Line{judgeVersion(f, release), judgeEKS(f), judgeAuthenticationMode(f), judgeControllerRole(f)},
		judgeRights(f),
		judgeNodeRoles(f),
		eachClass(f, Subnets, judgeSubnets), eachClass(f, SecurityGroups, judgeGroups), eachClass(f, Images, judgeImages),
		[]Line{judgeQueue(f)}, judgeRules(f),
		[]Line{judgeSpotRole(f), judgePlacement(f)},
		judgeDaemonSets(f), judgeObjects(f), judgeSettings(f, release), judgeLeftovers(f),
	)...)
	return report
}

func eachClass(f *Facts, id ID, judge func(*Facts, Class) Line) (lines []Line) {
	if err := cmp.Or(f.Account.Err, f.Objects.noClasses()); err != nil {
		return []Line{Topic{Check: id}.Skip(err)}
	}
	for _, class := range f.Objects.Classes.Value {
		lines = append(lines, judge(f, class))
	}
	return lines
}
