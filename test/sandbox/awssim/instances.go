package awssim

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
)

// State is a stage in an instance's life:
//
//	pending -> running -> shutting-down -> terminated
//	              \-> stopping -> stopped -/
type State string

// The states of an instance.
const (
	Pending      State = "pending"
	Running      State = "running"
	Stopping     State = "stopping"
	Stopped      State = "stopped"
	ShuttingDown State = "shutting-down"
	Terminated   State = "terminated"
)

// Instance is a snapshot of an instance. Its maps and slices are shared: never modify them.
type Instance struct {
	ID           string
	Type         string
	Zone         string
	ZoneID       string
	CapacityType offering.CapacityType
	// Price is in dollars an hour at launch. A reservation is already paid for, so there it is zero.
	Price      float64
	State      State
	LaunchTime time.Time
	// Reboots counts the reboots that were asked for.
	Reboots int

	SubnetID       string
	PrivateIP      netip.Addr
	PrivateDNSName string
	SecurityGroups []string
	// Interfaces is the number of network interfaces at launch.
	Interfaces int
	// EFAs is how many of those are Elastic Fabric Adapters.
	EFAs int64

	Tags          map[string]string
	VolumeTags    map[string]string
	InterfaceTags map[string]string

	// Machine is the true hardware: its UsableMemory is what the kernel reports.
	Machine sizing.Machine
	Image   Image
	// UserData is decoded and uncompressed.
	UserData string
	// BlockDevices starts with the root device.
	BlockDevices []BlockDevice
	Profile      InstanceProfile
	Template     LaunchTemplate

	Tenancy        string
	ReservationID  string
	PlacementGroup string
	Partition      int
}

// Live reports whether the instance is pending or running.
func (i Instance) Live() bool { return i.State == Pending || i.State == Running }

// ProviderID is the instance's name in a Node's spec.
func (i Instance) ProviderID() string { return "aws:///" + i.Zone + "/" + i.ID }

type instance struct {
	Instance
	lifecycle string
	addresses int
	visible   visibility
	ended     time.Time
	protected bool
	// bootFailure, if set, is why the instance never runs.
	bootFailure string
	impaired    map[StatusCheck]time.Time
	// retirement is when scheduled maintenance starts, if any is due.
	retirement time.Time
}

// Instances returns every instance ever launched, oldest first, whatever the lag.
func (s *Simulator) Instances() []Instance {
	defer s.lock()()
	return convert(s.launched, func(i *instance) Instance { return i.Instance })
}

// LiveInstances returns the pending and running instances, oldest first.
func (s *Simulator) LiveInstances() []Instance {
	return slices.DeleteFunc(s.Instances(), func(i Instance) bool { return !i.Live() })
}

// Instance returns the instance with that ID.
func (s *Simulator) Instance(id string) (Instance, bool) {
	defer s.lock()()
	if i := s.instances[id]; i != nil {
		return i.Instance, true
	}
	return Instance{}, false
}

// Watch yields an instance each time it changes state or reboots, from the first launch on and in order.
// It waits for more until the context ends or the simulator closes.
func (s *Simulator) Watch(ctx context.Context) iter.Seq[Instance] {
	return func(yield func(Instance) bool) {
		for seen := 0; ; {
			s.mu.Lock()
			changes, more := s.changes[seen:], s.changed.wait()
			s.mu.Unlock()
			seen += len(changes)
			for _, change := range changes {
				if !yield(change) {
					return
				}
			}
			select {
			case <-more:
			case <-ctx.Done():
				return
			case <-s.closed:
				return
			}
		}
	}
}

// AddInstance starts an instance that no fleet asked for: another cluster's, say, or one from before
// a takeover. It needs a Type, and a Zone or SubnetID. The simulator sets its ID, state, addresses,
// hardware and price.
func (s *Simulator) AddInstance(spec Instance) (Instance, error) {
	defer s.lock()()
	for _, subnet := range s.subnets {
		if spec.SubnetID == "" && subnet.discoverable && subnet.Zone == spec.Zone {
			spec.SubnetID = subnet.ID
		}
	}
	t, subnet := s.types[spec.Type], s.subnets[spec.SubnetID]
	if t == nil || subnet == nil {
		return Instance{}, fmt.Errorf("instance: no type %q, or no subnet %q in zone %q", spec.Type, spec.SubnetID, spec.Zone)
	}
	spec.CapacityType, spec.Price = cmp.Or(spec.CapacityType, offering.OnDemand), t.onDemand
	spec.Tenancy, spec.Interfaces = cmp.Or(spec.Tenancy, "default"), max(spec.Interfaces, 1)
	i := &instance{Instance: spec, addresses: 1, lifecycle: marketOnDemand}
	if spec.CapacityType == offering.Spot {
		i.lifecycle, i.Price = marketSpot, t.spot[subnet.Zone]
	}
	s.start(i)
	return i.Instance, nil
}

// Terminate terminates an instance behind the client's back.
func (s *Simulator) Terminate(id string) error { return s.withInstance(id, s.terminate) }

// Stop stops an instance behind the client's back.
func (s *Simulator) Stop(id string) error {
	return s.withInstance(id, func(i *instance) {
		if i.Live() {
			s.setState(i, Stopping)
			s.settle(i, s.config.ShutdownTime, Stopped)
		}
	})
}

// Protect turns an instance's termination protection on or off.
func (s *Simulator) Protect(id string, protected bool) error {
	return s.withInstance(id, func(i *instance) { i.protected = protected })
}

func (s *Simulator) withInstance(id string, do func(*instance)) error {
	defer s.lock()()
	if s.instances[id] == nil {
		return fmt.Errorf("instance %q does not exist", id)
	}
	do(s.instances[id])
	return nil
}

func (s *Simulator) start(i *instance) {
	subnet := s.subnets[i.SubnetID]
	subnet.FreeAddresses -= i.addresses
	i.ID, i.LaunchTime, i.visible = s.newID("i"), cmp.Or(i.LaunchTime, time.Now()), s.afterLag()
	i.Machine, i.Zone, i.ZoneID = s.types[i.Type].machine, subnet.Zone, s.zoneIDs[subnet.Zone]
	i.PrivateIP = subnet.nextAddress(s.conditions.reuseAddresses)
	domain := s.region + ".compute.internal"
	if s.region == "us-east-1" {
		domain = "ec2.internal"
	}
	i.PrivateDNSName = "ip-" + strings.ReplaceAll(i.PrivateIP.String(), ".", "-") + "." + domain
	i.State = ""
	s.instances[i.ID], s.launched = i, append(s.launched, i)
	s.setState(i, Pending)
	if i.bootFailure != "" {
		s.after(s.config.PendingTime, func() { s.terminate(i) })
		return
	}
	s.settle(i, s.config.PendingTime, Running)
}

func (s *Simulator) terminate(i *instance) {
	if i.State != ShuttingDown && i.State != Terminated {
		s.setState(i, ShuttingDown)
		s.settle(i, s.config.ShutdownTime, Terminated)
	}
}

// settle moves an instance on after a delay, unless something else has moved it first.
func (s *Simulator) settle(i *instance, delay time.Duration, to State) {
	from := i.State
	s.after(delay, func() {
		if i.State == from {
			s.setState(i, to)
		}
	})
}

func (s *Simulator) setState(i *instance, state State) {
	wasLive := i.Live()
	i.State = state
	switch {
	case i.Live() && !wasLive:
		s.conditions.vCPUsInUse[i.CapacityType] += i.Machine.VCPUs
	case wasLive && !i.Live():
		s.conditions.vCPUsInUse[i.CapacityType] -= i.Machine.VCPUs
		if reservation := s.reservations[i.ReservationID]; reservation != nil && reservation.state == reservationActive {
			reservation.Available++
		}
	}
	if state == Terminated {
		i.ended = time.Now()
		if subnet := s.subnets[i.SubnetID]; subnet != nil {
			subnet.FreeAddresses += i.addresses
			subnet.released = append(subnet.released, i.PrivateIP)
		}
	}
	s.changes = append(s.changes, i.Instance)
	s.changed.raise()
	s.announce("EC2 Instance State-change Notification", i, instanceDetail{State: state})
}
