package planner

import "github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/model"

// Extent is model.Extent, for package consolidate.
type Extent = model.Extent

// The extents of package model, for package consolidate.
const (
	OneNode      = model.OneNode
	OneZone      = model.OneZone
	SeveralZones = model.SeveralZones
)

// ZoneCeiling is model.ZoneCeiling, for package consolidate.
func ZoneCeiling(replicas int) int { return model.ZoneCeiling(replicas) }
