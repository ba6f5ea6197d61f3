package awssim

import "crypto/sha256"

// Depth is how much spare capacity EC2 sees in a spot pool. No API reveals it.
type Depth int

// The depths. A pool is Deep unless Config.UnevenSpot or SetDepth says otherwise.
const (
	Shallow Depth = iota
	Medium
	Deep
)

// SetDepth sets the depth of the spot pools that a pool includes. The most specific setting applies.
func (s *Simulator) SetDepth(pool Pool, depth Depth) error {
	defer s.lock()()
	if err := s.checkPool(pool); err != nil {
		return err
	}
	s.conditions.depths[pool] = depth
	return nil
}

func (s *Simulator) depthOf(pool Pool) Depth {
	for _, covering := range pool.covering() {
		if depth, set := s.conditions.depths[covering]; set {
			return depth
		}
	}
	if !s.config.UnevenSpot {
		return Deep
	}
	return Depth(sha256.Sum256([]byte(pool.InstanceType + " " + pool.Zone))[0] % 3)
}
