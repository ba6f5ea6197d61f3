package sizing

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

// system is what an AMI family means for a node's size.
type system struct {
	// kubeletDevice holds the kubelet's files, and has diskGiB unless the class says otherwise.
	kubeletDevice string
	diskGiB       int64
	// imageDevices are the volumes that the image brings.
	imageDevices []string

	// reservesForPodLimit bases kube-reserved on the pod limit, not on what the interfaces could address.
	reservesForPodLimit bool
	ignoresPodsPerCore  bool
	windowsBuild        string
}

func (s system) windows() bool { return s.windowsBuild != "" }

func windows(build string) system {
	return system{kubeletDevice: "/dev/sda1", diskGiB: 50, imageDevices: []string{"/dev/sda1"}, reservesForPodLimit: true, windowsBuild: build}
}

var amazonLinux = system{kubeletDevice: "/dev/xvda", diskGiB: 20, imageDevices: []string{"/dev/xvda"}}

var systems = map[awsv1.AMIFamily]system{
	awsv1.AMIFamilyAL2:    amazonLinux,
	awsv1.AMIFamilyAL2023: amazonLinux,
	awsv1.AMIFamilyBottlerocket: {
		kubeletDevice: "/dev/xvdb", diskGiB: 20, imageDevices: []string{"/dev/xvda", "/dev/xvdb"},
		reservesForPodLimit: true, ignoresPodsPerCore: true,
	},
	awsv1.AMIFamilyWindows2019: windows("10.0.17763"),
	awsv1.AMIFamilyWindows2022: windows("10.0.20348"),
	awsv1.AMIFamilyWindows2025: windows("10.0.26100"),
	awsv1.AMIFamilyCustom:      {diskGiB: 20},
}

// New returns the sizer for a node class, or says which of its settings cannot be understood.
func New(class *awsv1.EC2NodeClass, options Options) (*Sizer, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	if errs := class.Unread.Errors(); len(errs) > 0 {
		return nil, fmt.Errorf("EC2NodeClass %s: %w", class.Name, errs.ToAggregate())
	}
	if fault := CheckKubelet(class); fault != nil {
		return nil, fmt.Errorf("EC2NodeClass %s: %s", class.Name, fault.Message)
	}
	system, known := systems[class.Family()]
	if !known {
		return nil, fmt.Errorf("EC2NodeClass %s: spec.amiFamily: %q is not an AMI family", class.Name, class.Family())
	}
	s := newSizer(system, options)
	if err := s.readKubelet(class.Spec.Kubelet); err != nil {
		return nil, fmt.Errorf("EC2NodeClass %s: spec.kubelet.%w", class.Name, err)
	}
	s.readBlockDevices(class.Spec.BlockDeviceMappings)
	s.raid0 = class.Spec.InstanceStorePolicy == awsv1.InstanceStorePolicyRAID0
	s.interfaces = int64(len(class.Spec.NetworkInterfaces))
	for _, nic := range class.Spec.NetworkInterfaces {
		if nic.InterfaceType == awsv1.InterfaceTypeEFAOnly {
			s.efaOnly++
			if nic.NetworkCardIndex == 0 {
				s.efaOnlyOnDefaultCard++
			}
		}
	}
	return s, nil
}

// Validate says which option is out of range.
func (o Options) Validate() error {
	if inRange := o.MemoryOverhead >= 0 && o.MemoryOverhead < 1; !inRange {
		return fmt.Errorf("memory overhead: %v is not a share from 0 up to 1", o.MemoryOverhead)
	}
	if o.ReservedENIs < 0 {
		return fmt.Errorf("reserved ENIs: %d is negative", o.ReservedENIs)
	}
	return nil
}

func (s *Sizer) readBlockDevices(mappings []awsv1.BlockDeviceMapping) {
	devices := map[string]bool{}
	for _, name := range s.system.imageDevices {
		devices[name] = true
	}
	for _, mapping := range mappings {
		devices[mapping.DeviceName] = true
	}
	s.volumes = int64(len(devices))

	i := slices.IndexFunc(mappings, func(m awsv1.BlockDeviceMapping) bool { return m.RootVolume })
	switch {
	case i >= 0:
	case s.system.kubeletDevice == "":
		// Nothing is known of a custom image. Those that have two volumes keep their data on the last.
		i = len(mappings) - 1
	default:
		i = slices.IndexFunc(mappings, func(m awsv1.BlockDeviceMapping) bool { return m.DeviceName == s.system.kubeletDevice })
	}
	if i >= 0 && mappings[i].EBS != nil && mappings[i].EBS.VolumeSize != nil {
		s.diskBytes = int64(VolumeGiB(*mappings[i].EBS.VolumeSize)) * gibibyte
	}
}

// VolumeGiB rounds a volume's size up to the whole gibibytes in which EBS sells them.
func VolumeGiB(size resource.Quantity) int32 {
	return clampInt32((size.Value() + gibibyte - 1) / gibibyte)
}

func (s *Sizer) readKubelet(kubelet *awsv1.KubeletConfiguration) (err error) {
	if kubelet == nil {
		return nil
	}
	if kubelet.MaxPods != nil {
		s.maxPods = new(int64(max(*kubelet.MaxPods, 0)))
	}
	if kubelet.PodsPerCore != nil {
		s.podsPerCore = int64(*kubelet.PodsPerCore)
	}
	if s.kubeReserved, err = parseReservations(kubelet.KubeReserved); err != nil {
		return fmt.Errorf("kubeReserved%w", err)
	}
	if s.systemReserved, err = parseReservations(kubelet.SystemReserved); err != nil {
		return fmt.Errorf("systemReserved%w", err)
	}
	for _, signal := range slices.Sorted(maps.Keys(kubelet.EvictionHard)) {
		parsed, err := parseThreshold(kubelet.EvictionHard[signal])
		if err != nil {
			return fmt.Errorf("evictionHard[%s]: %w", signal, err)
		}
		switch signal {
		case "memory.available":
			s.memoryEviction = parsed
		case "nodefs.available":
			s.diskEviction = parsed
		}
	}
	return nil
}

func parseReservations(settings map[string]string) (corev1.ResourceList, error) {
	reserved := corev1.ResourceList{}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		quantity, err := parseAmount(settings[name])
		if err != nil {
			return nil, fmt.Errorf("[%s]: %w", name, err)
		}
		reserved[corev1.ResourceName(name)] = quantity
	}
	return reserved, nil
}

func parseThreshold(text string) (threshold, error) {
	number, isShare := strings.CutSuffix(text, "%")
	if !isShare {
		quantity, err := parseAmount(text)
		return threshold{bytes: quantity.Value()}, err
	}
	if text == "100%" {
		return threshold{}, nil // To the kubelet this turns the signal off.
	}
	percent, err := strconv.ParseFloat(number, 64)
	if inRange := percent >= 0 && percent <= 100; err != nil || !inRange {
		return threshold{}, fmt.Errorf("%q is not a percentage from 0 to 100", text)
	}
	return threshold{percent: percent}, nil
}

// Arithmetic on a quantity with such an exponent does not end in any useful time.
var hugeExponent = regexp.MustCompile(`[eE][-+]?\d{3}`)

func parseAmount(text string) (resource.Quantity, error) {
	const maxAmount = 1e18
	if !hugeExponent.MatchString(text) {
		quantity, err := resource.ParseQuantity(text)
		if err == nil && quantity.Sign() >= 0 && quantity.AsApproximateFloat64() <= maxAmount {
			return quantity, nil
		}
	}
	return resource.Quantity{}, fmt.Errorf("%q is not a quantity from 0 to 1E", text)
}
