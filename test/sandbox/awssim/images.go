package awssim

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	amazonAccount   = "602401143452"
	strangerAccount = "999999999999"
)

// Image is an AMI.
type Image struct {
	ID   string
	Name string
	// Architecture is x86_64, the default, or arm64.
	Architecture string
	// Owner is an account's ID, by default ours.
	Owner      string
	Windows    bool
	Created    time.Time
	Deprecated bool
	Tags       map[string]string
	// BlockDevices starts with the root device. The default is 20 GiB at /dev/xvda.
	BlockDevices []BlockDevice
}

// BlockDevice is an EBS volume.
type BlockDevice struct {
	Name    string
	SizeGiB int
}

// AddImage adds or replaces an image and returns its ID, which may be left for the simulator to choose.
func (s *Simulator) AddImage(image Image) string {
	defer s.lock()()
	return s.addImage(image)
}

func (s *Simulator) addImage(image Image) string {
	image.Owner = cmp.Or(image.Owner, Account)
	image.Architecture = cmp.Or(image.Architecture, "x86_64")
	image.ID = cmp.Or(image.ID, idFor("ami", image.Owner+image.Name+image.Architecture))
	if image.Created.IsZero() {
		image.Created = time.Now()
	}
	if len(image.BlockDevices) == 0 {
		image.BlockDevices = []BlockDevice{{"/dev/xvda", 20}}
	}
	s.images[image.ID] = image
	return image.ID
}

// RemoveImage deregisters an image.
func (s *Simulator) RemoveImage(id string) {
	defer s.lock()()
	delete(s.images, id)
}

// SetParameter sets an SSM parameter, even one of AWS's own. An empty value makes it not exist.
func (s *Simulator) SetParameter(name, value string) {
	defer s.lock()()
	s.parameters[name] = value
}

// ReleaseImages publishes a new version of every EKS image, and makes it the recommended one.
// Older versions stay, and any version that a client pins exists.
func (s *Simulator) ReleaseImages() {
	defer s.lock()()
	s.release++
	s.publishImages()
}

// UpgradeCluster moves the control plane to a minor version such as 1.38, and publishes that version's images.
func (s *Simulator) UpgradeCluster(version string) {
	defer s.lock()()
	s.config.Cluster.Version = version
	s.publishImages()
}

// publishImages registers the current release, so that searches by name find it. Beside each image
// is a stranger's newer copy, for a search that does not restrict its owners.
func (s *Simulator) publishImages() {
	version := s.config.Cluster.Version
	for _, architecture := range []string{"x86_64", "arm64"} {
		for _, path := range []string{
			"eks/optimized-ami/%s/amazon-linux-2023/%s/standard/recommended",
			"eks/optimized-ami/%s/amazon-linux-2023/%s/nvidia/recommended",
			"bottlerocket/aws-k8s-%s/%s/latest",
		} {
			if image, published := s.publicImage("/aws/service/" + fmt.Sprintf(path, version, architecture) + "/image_id"); published {
				s.addImage(image)
				image.Owner, image.Created = strangerAccount, image.Created.Add(time.Hour)
				s.addImage(image)
			}
		}
	}
}

var (
	al2023Parameter       = regexp.MustCompile(`^eks/optimized-ami/(1\.\d+)/amazon-linux-2023/(x86_64|arm64)/(standard|nvidia|neuron)/([^/]+)$`)
	al2Parameter          = regexp.MustCompile(`^eks/optimized-ami/(1\.(?:2\d|3[0-2]))/amazon-linux-2(|-arm64|-gpu)/([^/]+)$`)
	bottlerocketParameter = regexp.MustCompile(`^bottlerocket/(aws-k8s-1\.\d+(?:-nvidia)?)/(x86_64|arm64)/(latest|\d+\.\d+\.\d+)$`)
	windowsParameter      = regexp.MustCompile(`^ami-windows-latest/(Windows_Server-(?:2019|2022|2025)-English-Core-EKS_Optimized-1\.\d+)$`)

	firstRelease = time.Date(2026, time.January, 5, 0, 0, 0, 0, time.UTC)
)

// publicImage returns the image that one of AWS's public parameters names.
func (s *Simulator) publicImage(parameter string) (image Image, published bool) {
	path, public := strings.CutPrefix(parameter, "/aws/service/")
	path, ofImage := strings.CutSuffix(path, "/image_id")
	if !public || !ofImage {
		return Image{}, false
	}
	image = Image{Owner: amazonAccount, Architecture: "x86_64", Created: firstRelease.AddDate(0, 0, 7*s.release)}
	if m := al2023Parameter.FindStringSubmatch(path); m != nil {
		image.Architecture = m[2]
		published = image.nameEKSRelease(fmt.Sprintf("amazon-eks-node-al2023-%s-%s-%s-v", m[2], m[3], m[1]), m[4])
		return image, published && (m[3] != "neuron" || m[2] == "x86_64")
	}
	if m := al2Parameter.FindStringSubmatch(path); m != nil {
		if m[2] == "-arm64" {
			image.Architecture = "arm64"
		}
		published = image.nameEKSRelease(fmt.Sprintf("amazon-eks%s-node-%s-v", m[2], m[1]), m[3])
		return image, published
	}
	if m := bottlerocketParameter.FindStringSubmatch(path); m != nil {
		version := strings.Replace(m[3], "latest", fmt.Sprintf("1.%d.0", 60+s.release), 1)
		image.Name = fmt.Sprintf("bottlerocket-%s-%s-v%s", m[1], strings.Replace(m[2], "arm64", "aarch64", 1), version)
		image.Architecture, image.BlockDevices = m[2], []BlockDevice{{"/dev/xvda", 2}, {"/dev/xvdb", 20}}
		return image, true
	}
	if m := windowsParameter.FindStringSubmatch(path); m != nil {
		image.Name = m[1] + image.Created.Format("-2006.01.02")
		image.Windows, image.BlockDevices = true, []BlockDevice{{"/dev/sda1", 50}}
		return image, true
	}
	return Image{}, false
}

// nameEKSRelease names the image after the release asked for, and reports whether that is well formed.
func (image *Image) nameEKSRelease(prefix, release string) bool {
	const layout = "20060102"
	if release == "recommended" {
		image.Name = prefix + image.Created.Format(layout)
		return true
	}
	created, err := time.Parse(layout, strings.TrimPrefix(release, prefix))
	image.Name, image.Created = release, created
	return err == nil && strings.HasPrefix(release, prefix)
}

func (s *Simulator) getParameter(c *call) (any, *apiError) {
	var input struct{ Name string }
	if refusal := c.decodeJSON(&input); refusal != nil {
		return nil, refusal
	}
	value, set := s.parameters[input.Name]
	if image, published := s.publicImage(input.Name); published && !set {
		value = idFor("ami", image.Owner+image.Name+image.Architecture)
		if _, registered := s.images[value]; !registered {
			s.addImage(image)
		}
	}
	if value == "" {
		return nil, refuse("ParameterNotFound", "Parameter %s not found.", input.Name)
	}
	type parameter struct{ Name, Type, Value string }
	return struct{ Parameter parameter }{parameter{input.Name, "String", value}}, nil
}

type imageXML struct {
	ID           string           `xml:"imageId"`
	Name         string           `xml:"name"`
	State        string           `xml:"imageState"`
	Architecture string           `xml:"architecture"`
	Owner        string           `xml:"imageOwnerId"`
	OwnerAlias   string           `xml:"imageOwnerAlias,omitempty"`
	Platform     string           `xml:"platform,omitempty"`
	Created      string           `xml:"creationDate"`
	Deprecated   string           `xml:"deprecationTime,omitempty"`
	RootDevice   string           `xml:"rootDeviceName"`
	Devices      []imageDeviceXML `xml:"blockDeviceMapping>item"`
	Tags         []tagXML         `xml:"tagSet>item"`
}

type imageDeviceXML struct {
	Name    string `xml:"deviceName"`
	SizeGiB int    `xml:"ebs>volumeSize"`
}

func (image Image) ownerAlias() string {
	if image.Owner == amazonAccount {
		return "amazon"
	}
	return ""
}

func (image Image) xml() imageXML {
	x := imageXML{
		ID: image.ID, Name: image.Name, State: "available", Architecture: image.Architecture,
		Owner: image.Owner, OwnerAlias: image.ownerAlias(), Created: timestamp(image.Created),
		RootDevice: image.BlockDevices[0].Name, Tags: tagsXML(image.Tags),
		Devices: convert(image.BlockDevices, func(d BlockDevice) imageDeviceXML { return imageDeviceXML(d) }),
	}
	if image.Windows {
		x.Platform = "windows"
	}
	if image.Deprecated {
		x.Deprecated = timestamp(time.Now().Add(-time.Hour))
	}
	return x
}

func (s *Simulator) describeImages(c *call) (any, *apiError) {
	owners := c.params.texts("Owner")
	listed := func(image Image) bool {
		owned := len(owners) == 0 || slices.ContainsFunc(owners, func(owner string) bool {
			return owner == image.Owner || owner == image.ownerAlias() || owner == "self" && image.Owner == Account
		})
		return owned && (!image.Deprecated || image.Owner == Account || c.params.flag("IncludeDeprecated") || c.params.has("ImageId"))
	}
	items, next, refusal := listing[Image]{
		id:               func(image Image) string { return image.ID },
		idParameter:      "ImageId",
		notFound:         "InvalidAMIID.NotFound",
		idsExcludePaging: true,
		maxPage:          1000,
		tags:             func(image Image) map[string]string { return image.Tags },
		fields: map[string]func(Image) string{
			"image-id":     func(image Image) string { return image.ID },
			"name":         func(image Image) string { return image.Name },
			"architecture": func(image Image) string { return image.Architecture },
			"owner-id":     func(image Image) string { return image.Owner },
			"owner-alias":  Image.ownerAlias,
			"state":        func(Image) string { return "available" },
		},
	}.page(s, c, where(s.images, listed))
	return struct {
		Items []imageXML `xml:"imagesSet>item"`
		Next  string     `xml:"nextToken,omitempty"`
	}{convert(items, Image.xml), next}, refusal
}
