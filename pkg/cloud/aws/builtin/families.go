package builtin

import (
	"slices"
	"strconv"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
)

// processor is what the families of one generation and maker share.
type processor struct {
	architecture string
	manufacturer string
	clockMHz     int64
}

func intel(clockMHz int64) processor    { return processor{"amd64", "Intel", clockMHz} }
func amd(clockMHz int64) processor      { return processor{"amd64", "AMD", clockMHz} }
func graviton(clockMHz int64) processor { return processor{"arm64", "AWS", clockMHz} }

// series is a c, an m and an r family, with 2, 4 and 8 GiB for each vCPU.
type series struct {
	suffix    string
	processor processor
	// perVCPU is in dollars an hour, for c, m and r. Zero leaves that family out.
	perVCPU [3]float64
	vCPUs   []int64
	// efaFrom is the vCPUs of the smallest size that has an Elastic Fabric Adapter, if any has.
	efaFrom int64

	encryptionInTransit  bool
	dedicatedAttachments bool
	localDisks           bool
}

var (
	upTo64  = []int64{2, 4, 8, 16, 32, 48, 64}
	upTo96  = slices.Concat(upTo64, []int64{96})
	upTo128 = slices.Concat(upTo96, []int64{128})
	upTo192 = slices.Concat(upTo128, []int64{192})
	medium  = []int64{1}
)

var generalPurpose = []series{
	{suffix: "5", processor: intel(3400), perVCPU: [3]float64{.0425, 0, 0}, vCPUs: []int64{2, 4, 8, 16, 36, 48, 72, 96}},
	{suffix: "5", processor: intel(3100), perVCPU: [3]float64{0, .048, .063}, vCPUs: upTo96},
	{suffix: "6i", processor: intel(3500), perVCPU: [3]float64{.0425, .048, .063}, vCPUs: upTo128, efaFrom: 128, encryptionInTransit: true},
	{suffix: "6id", processor: intel(3500), perVCPU: [3]float64{.0504, .059325, .0756}, vCPUs: upTo128, efaFrom: 128, encryptionInTransit: true, localDisks: true},
	{suffix: "6a", processor: amd(3600), perVCPU: [3]float64{.03825, .0432, .0567}, vCPUs: upTo192, efaFrom: 192, encryptionInTransit: true},
	{suffix: "6g", processor: graviton(2500), perVCPU: [3]float64{.034, .0385, .0504}, vCPUs: slices.Concat(medium, upTo64)},
	{suffix: "7g", processor: graviton(2600), perVCPU: [3]float64{.03625, .0408, .05355}, vCPUs: slices.Concat(medium, upTo64), efaFrom: 64, encryptionInTransit: true},
	{
		suffix: "7i", processor: intel(3200), perVCPU: [3]float64{.044625, .0504, .06615},
		vCPUs: slices.Concat(upTo96, []int64{192}), efaFrom: 192, encryptionInTransit: true, dedicatedAttachments: true,
	},
	{
		suffix: "7a", processor: amd(3700), perVCPU: [3]float64{.05132, .05796, .076075},
		vCPUs: slices.Concat(medium, upTo192), efaFrom: 192, encryptionInTransit: true, dedicatedAttachments: true,
	},
	{
		suffix: "8g", processor: graviton(2800), perVCPU: [3]float64{.03988, .04488, .05891},
		vCPUs: slices.Concat(medium, upTo96, []int64{192}), efaFrom: 96, encryptionInTransit: true, dedicatedAttachments: true,
	},
}

func (s series) rows() []row {
	var rows []row
	for i, category := range []string{"c", "m", "r"} {
		if s.perVCPU[i] == 0 {
			continue
		}
		for _, vCPUs := range s.vCPUs {
			m := typicalHardware(category+s.suffix+"."+sizeName(vCPUs), s.processor, vCPUs, vCPUs*2048<<i)
			m.EncryptionInTransit = s.encryptionInTransit
			if s.dedicatedAttachments {
				m.SharedAttachments, m.EBSAttachments = false, dedicatedAttachments(vCPUs)
			}
			if s.localDisks {
				m.LocalNVMeGB = vCPUs * 475 / 8
				if vCPUs == 8 {
					m.LocalNVMeGB = 474
				}
			}
			if s.efaFrom > 0 && vCPUs >= s.efaFrom {
				m.EFAs = 1
			}
			rows = append(rows, row{m, s.perVCPU[i] * float64(vCPUs)})
		}
	}
	return rows
}

// burstable is a t family. Its price follows memory.
type burstable struct {
	name      string
	processor processor
	perGiB    float64
}

var burstables = []burstable{
	{"t3", intel(2500), .0104},
	{"t3a", amd(2200), .0094},
	{"t4g", graviton(2500), .0084},
}

func (b burstable) rows() []row {
	var rows []row
	for _, size := range []struct {
		name                               string
		vCPUs, memoryMiB, enis, ipv4PerENI int64
	}{
		{"nano", 2, 512, 2, 2},
		{"micro", 2, 1024, 2, 2},
		{"small", 2, 2048, 3, 4},
		{"medium", 2, 4096, 3, 6},
		{"large", 2, 8192, 3, 12},
		{"xlarge", 4, 16384, 4, 15},
		{"2xlarge", 8, 32768, 4, 15},
	} {
		m := typicalHardware(b.name+"."+size.name, b.processor, size.vCPUs, size.memoryMiB)
		m.ENIs, m.IPv4PerENI = size.enis, size.ipv4PerENI
		if m.Name == "t3a.small" {
			m.ENIs = 2
		}
		rows = append(rows, row{m, b.perGiB * float64(size.memoryMiB) / 1024})
	}
	return rows
}

// accelerated is a family with GPUs or Neuron devices, whose sizes follow no rule.
type accelerated struct {
	name                 string
	processor            processor
	device               sizing.Device
	dedicatedAttachments bool
	sizes                []acceleratedSize
}

type acceleratedSize struct {
	vCPUs, memoryGiB, devices, enis, ipv4PerENI, efas, localNVMeGB int64
	price                                                          float64
}

func nvidia(name string, memoryMiB int64) sizing.Device {
	return sizing.Device{Name: name, Manufacturer: "NVIDIA", MemoryMiB: memoryMiB}
}

var accelerateds = []accelerated{
	{name: "g4dn", processor: intel(2500), device: nvidia("T4", 16384), sizes: []acceleratedSize{
		{4, 16, 1, 3, 10, 0, 125, .526},
		{8, 32, 1, 3, 10, 0, 225, .752},
		{16, 64, 1, 3, 10, 0, 225, 1.204},
		{32, 128, 1, 4, 15, 1, 900, 2.176},
		{48, 192, 4, 8, 30, 1, 900, 3.912},
		{64, 256, 1, 4, 15, 1, 900, 4.352},
	}},
	{name: "g5", processor: amd(3300), device: nvidia("A10G", 22888), sizes: []acceleratedSize{
		{4, 16, 1, 4, 15, 0, 250, 1.006},
		{8, 32, 1, 4, 15, 0, 450, 1.212},
		{16, 64, 1, 8, 30, 0, 600, 1.624},
		{32, 128, 1, 8, 30, 1, 900, 2.448},
		{48, 192, 4, 15, 50, 1, 3800, 5.672},
		{64, 256, 1, 8, 30, 1, 1900, 4.096},
		{96, 384, 4, 15, 50, 1, 3800, 8.144},
		{192, 768, 8, 7, 50, 1, 7600, 16.288},
	}},
	{name: "g6", processor: amd(3400), device: nvidia("L4", 22888), dedicatedAttachments: true, sizes: []acceleratedSize{
		{4, 16, 1, 4, 15, 0, 250, .805},
		{8, 32, 1, 4, 15, 0, 450, .978},
		{16, 64, 1, 8, 30, 0, 600, 1.323},
		{32, 128, 1, 8, 30, 1, 900, 2.014},
		{48, 192, 4, 8, 30, 1, 3760, 4.602},
		{64, 256, 1, 15, 50, 1, 1880, 3.397},
		{96, 384, 4, 15, 50, 1, 3760, 6.675},
		{192, 768, 8, 15, 50, 1, 7520, 13.35},
	}},
	{name: "p4d", processor: intel(3000), device: nvidia("A100", 40960), sizes: []acceleratedSize{
		{96, 1152, 8, 15, 50, 4, 8000, 21.96},
	}},
	{name: "p5", processor: amd(3600), device: nvidia("H100", 81920), dedicatedAttachments: true, sizes: []acceleratedSize{
		{16, 256, 1, 4, 30, 1, 3800, 6.88},
		{192, 2048, 8, 2, 50, 32, 30400, 55.04},
	}},
	{name: "inf2", processor: amd(3600), device: sizing.Device{Name: "Inferentia2", Manufacturer: "AWS", Cores: 2}, sizes: []acceleratedSize{
		{4, 16, 1, 4, 15, 0, 0, .758},
		{32, 128, 1, 8, 30, 0, 0, 1.968},
		{96, 384, 6, 15, 50, 0, 0, 6.491},
		{192, 768, 12, 15, 50, 0, 0, 12.981},
	}},
}

func (a accelerated) rows() []row {
	var rows []row
	for _, size := range a.sizes {
		m := typicalHardware(a.name+"."+sizeName(size.vCPUs), a.processor, size.vCPUs, size.memoryGiB*1024)
		m.ENIs, m.IPv4PerENI, m.EFAs, m.LocalNVMeGB = size.enis, size.ipv4PerENI, size.efas, size.localNVMeGB
		m.EncryptionInTransit = true
		if a.dedicatedAttachments {
			m.SharedAttachments, m.EBSAttachments = false, dedicatedAttachments(size.vCPUs)
		}
		device := a.device
		device.Count = size.devices
		if device.Cores > 0 {
			m.Accelerator = device
		} else {
			m.GPU = device
		}
		rows = append(rows, row{m, size.price})
	}
	return rows
}

// typicalHardware returns typical hardware for a size. The bandwidths are rough.
func typicalHardware(name string, p processor, vCPUs, memoryMiB int64) sizing.Machine {
	m := sizing.Machine{
		Name:                 name,
		Architecture:         p.architecture,
		VCPUs:                vCPUs,
		CPUManufacturer:      p.manufacturer,
		ClockMHz:             p.clockMHz,
		Hypervisor:           "nitro",
		MemoryMiB:            memoryMiB,
		EBSBandwidthMbps:     min(max(vCPUs*625/2, 10000), 40000),
		EBSAttachments:       27,
		SharedAttachments:    true,
		NetworkBandwidthMbps: min(vCPUs*12500/32, 50000),
	}
	switch {
	case vCPUs == 1:
		m.ENIs, m.IPv4PerENI = 2, 4
	case vCPUs == 2:
		m.ENIs, m.IPv4PerENI = 3, 10
	case vCPUs <= 8:
		m.ENIs, m.IPv4PerENI = 4, 15
	case vCPUs <= 48:
		m.ENIs, m.IPv4PerENI = 8, 30
	default:
		m.ENIs, m.IPv4PerENI = 15, 50
	}
	return m
}

func dedicatedAttachments(vCPUs int64) int64 {
	switch {
	case vCPUs <= 48:
		return 32
	case vCPUs <= 64:
		return 48
	case vCPUs <= 128:
		return 64
	default:
		return 128
	}
}

func sizeName(vCPUs int64) string {
	switch vCPUs {
	case 1:
		return "medium"
	case 2:
		return "large"
	case 4:
		return "xlarge"
	default:
		return strconv.FormatInt(vCPUs/4, 10) + "xlarge"
	}
}
