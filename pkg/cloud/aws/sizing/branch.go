package sizing

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"
)

//go:embed branch_interfaces.txt
var branchTable string

// branchInterfaces maps each instance type that the VPC resource controller knows to the number of pods
// with security groups of their own that it can run. No AWS API tells this.
var branchInterfaces = sync.OnceValue(func() map[string]int64 {
	counts := map[string]int64{}
	for line := range strings.Lines(branchTable) {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0] == "#" {
			continue
		}
		for _, field := range fields[1:] {
			size, count, _ := strings.Cut(field, "=")
			if n, err := strconv.ParseInt(count, 10, 64); err == nil {
				counts[fields[0]+"."+size] = n
			}
		}
	}
	return counts
})
