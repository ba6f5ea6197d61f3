package api

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	corev1 "k8s.io/api/core/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
)

var architectures = map[string]string{"x86_64": "amd64", "arm64": "arm64"}

// Images is what a class's selector resolves to.
type Images struct {
	// AMIs are in order of preference: a type gets the first whose requirements it meets.
	AMIs []awsv1.AMI
	// Partial means that an image may be missing, perhaps only for now. For example, a parameter names one that EC2 does not show.
	Partial bool
	// Denied are those of an alias's parameters that may not be read. The types that they are for have no image.
	Denied []string
	// Unmatched are the terms that match no image, or those of an alias's parameters that do not exist.
	Unmatched []string
	// EarlierKubernetes is the minor version that an alias's images are for, if that is not the cluster's.
	EarlierKubernetes string
}

// Complete reports whether everything that the selector asks for was found. Only then does a type
// that has no image show that the class is not meant to launch it.
func (i Images) Complete() bool { return !i.Partial && len(i.Denied) == 0 && len(i.Unmatched) == 0 }

// variant is an image of an alias and the accelerators that it has drivers for. A universal one is for every type.
type variant struct {
	path                             string
	plain, nvidia, neuron, universal bool
}

// parameter names the public SSM parameter that holds the image's ID.
func (v variant) parameter() string { return "/aws/service/" + v.path + "/image_id" }

// variants lists the images of an alias.
func variants(family awsv1.AMIFamily, version, kubernetes string) []variant {
	release := func(pinned string) string {
		if version == awsv1.AliasVersionLatest {
			return "recommended"
		}
		return pinned + "-" + kubernetes + "-" + version
	}
	eks := "eks/optimized-ami/" + kubernetes
	switch family {
	case awsv1.AMIFamilyAL2023:
		path := func(arch, kind string) string {
			return fmt.Sprintf("%s/amazon-linux-2023/%s/%s/%s", eks, arch, kind, release("amazon-eks-node-al2023-"+arch+"-"+kind))
		}
		return []variant{
			{path: path("x86_64", "standard"), plain: true}, {path: path("arm64", "standard"), plain: true},
			{path: path("x86_64", "nvidia"), nvidia: true}, {path: path("arm64", "nvidia"), nvidia: true},
			{path: path("x86_64", "neuron"), neuron: true},
		}
	case awsv1.AMIFamilyAL2:
		path := func(kind string) string {
			return eks + "/amazon-linux-2" + kind + "/" + release("amazon-eks"+kind+"-node")
		}
		return []variant{{path: path(""), plain: true}, {path: path("-arm64"), plain: true}, {path: path("-gpu"), nvidia: true, neuron: true}}
	case awsv1.AMIFamilyBottlerocket:
		path := func(kind, arch string) string {
			return fmt.Sprintf("bottlerocket/aws-k8s-%s%s/%s/%s", kubernetes, kind, arch, strings.TrimPrefix(version, "v"))
		}
		return []variant{
			{path: path("", "x86_64"), plain: true, neuron: true}, {path: path("", "arm64"), plain: true},
			{path: path("-nvidia", "x86_64"), nvidia: true}, {path: path("-nvidia", "arm64"), nvidia: true},
		}
	default:
		year := strings.TrimPrefix(string(family), "Windows")
		return []variant{{path: "ami-windows-latest/Windows_Server-" + year + "-English-Core-EKS_Optimized-" + kubernetes, universal: true}}
	}
}

func (v variant) amis(image ec2types.Image) []awsv1.AMI {
	has := func(key string, operator corev1.NodeSelectorOperator) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: key, Operator: operator}
	}
	var amis []awsv1.AMI
	if v.universal {
		amis = append(amis, newAMI(image))
	}
	if v.plain {
		amis = append(amis, newAMI(image,
			has(awsv1.LabelInstanceGPUCount, corev1.NodeSelectorOpDoesNotExist),
			has(awsv1.LabelInstanceAcceleratorCount, corev1.NodeSelectorOpDoesNotExist)))
	}
	if v.nvidia {
		amis = append(amis, newAMI(image, has(awsv1.LabelInstanceGPUCount, corev1.NodeSelectorOpExists)))
	}
	if v.neuron {
		amis = append(amis, newAMI(image, has(awsv1.LabelInstanceAcceleratorCount, corev1.NodeSelectorOpExists)))
	}
	return amis
}

func newAMI(image ec2types.Image, more ...corev1.NodeSelectorRequirement) awsv1.AMI {
	arch := corev1.NodeSelectorRequirement{
		Key: corev1.LabelArchStable, Operator: corev1.NodeSelectorOpIn, Values: []string{architectures[string(image.Architecture)]},
	}
	return awsv1.AMI{
		ID: aws.ToString(image.ImageId), Name: aws.ToString(image.Name), Deprecated: deprecated(image),
		Requirements: append([]corev1.NodeSelectorRequirement{arch}, more...),
	}
}

func deprecated(image ec2types.Image) bool {
	since, err := time.Parse(time.RFC3339, aws.ToString(image.DeprecationTime))
	return err == nil && since.Before(time.Now())
}

// maxKubeletSkew is how many minor versions Kubernetes allows a kubelet to be behind the API server.
const maxKubeletSkew = 3

// AliasImages resolves family@version for a cluster of a Kubernetes minor version such as 1.34. AWS publishes
// a release only for the minor versions of its day, so after an upgrade the alias may have no images for the
// cluster's. It then gives those of the nearest earlier version that the cluster supports.
func (c *Client) AliasImages(ctx context.Context, family awsv1.AMIFamily, version, kubernetes string) (Images, error) {
	unpublished := func(images Images) bool { return len(images.AMIs) == 0 && !images.Partial && len(images.Unmatched) > 0 }
	own, ownErr := c.publishedImages(ctx, family, version, kubernetes)
	minor, err := strconv.Atoi(strings.TrimPrefix(kubernetes, "1."))
	if err != nil || !unpublished(own) {
		return own, ownErr
	}
	for behind := 1; behind <= maxKubeletSkew; behind++ {
		earlier := fmt.Sprintf("1.%d", minor-behind)
		images, err := c.publishedImages(ctx, family, version, earlier)
		if !unpublished(images) && !Classify(err).LacksPermission() {
			images.EarlierKubernetes = earlier
			return images, err
		}
	}
	return own, ownErr
}

// publishedImages returns an alias's images for exactly one minor version. If it finds none and was
// refused a parameter, it returns that refusal, along with the parameters that do not exist.
func (c *Client) publishedImages(ctx context.Context, family awsv1.AMIFamily, version, kubernetes string) (Images, error) {
	var ids []string
	var published []variant
	var images Images
	var denial error
	for _, v := range variants(family, version, kubernetes) {
		name := v.parameter()
		switch id, err := c.parameter(ctx, name); {
		case Classify(err).LacksPermission():
			// A role may be allowed just the variants that its cluster uses.
			images.Denied, denial = append(images.Denied, name), cmp.Or(denial, err)
		case err != nil:
			return Images{}, err
		case id == "":
			images.Unmatched = append(images.Unmatched, name)
		default:
			ids, published = append(ids, id), append(published, v)
		}
	}
	if len(ids) == 0 {
		return images, denial
	}
	found, err := c.images(ctx, filters{}.with("image-id", ids...), nil)
	if err != nil {
		return Images{}, err
	}
	for i, v := range published {
		if at := slices.IndexFunc(found, func(image ec2types.Image) bool { return aws.ToString(image.ImageId) == ids[i] }); at >= 0 {
			images.AMIs = append(images.AMIs, v.amis(found[at])...)
		} else {
			images.Partial = true
		}
	}
	return images, nil
}

// SelectedImages returns each architecture's newest image among those that match any term.
// A deprecated image is used only when there is no other.
func (c *Client) SelectedImages(ctx context.Context, terms []awsv1.AMISelectorTerm) (Images, error) {
	var images Images
	var found []ec2types.Image
	for i, term := range terms {
		field := fmt.Sprintf("spec.amiSelectorTerms[%d]", i)
		query := tagFilters(term.Tags).with("image-id", term.ID).with("name", term.Name)
		if term.SSMParameter != "" {
			id, err := c.parameter(ctx, term.SSMParameter)
			if err != nil {
				return Images{}, err
			}
			if id == "" {
				images.Partial, images.Unmatched = true, append(images.Unmatched, field)
				continue
			}
			query = query.with("image-id", id)
		}
		if len(query) == 0 {
			continue
		}
		var owners []string
		if term.Owner != "" {
			owners = []string{term.Owner}
		} else if term.Name != "" {
			owners = []string{"self", "amazon"} // Anyone can publish an image under any name.
		}
		matches, err := c.images(ctx, query, owners)
		if err != nil {
			return Images{}, err
		}
		if len(matches) == 0 {
			images.Partial, images.Unmatched = images.Partial || term.SSMParameter != "", append(images.Unmatched, field)
		}
		found = append(found, matches...)
	}
	slices.SortFunc(found, func(x, y ec2types.Image) int {
		return cmp.Or(
			strings.Compare(string(x.Architecture), string(y.Architecture)),
			strings.Compare(strconv.FormatBool(deprecated(x)), strconv.FormatBool(deprecated(y))),
			strings.Compare(aws.ToString(y.CreationDate), aws.ToString(x.CreationDate)),
			strings.Compare(aws.ToString(x.ImageId), aws.ToString(y.ImageId)))
	})
	for _, image := range slices.CompactFunc(found, func(x, y ec2types.Image) bool { return x.Architecture == y.Architecture }) {
		images.AMIs = append(images.AMIs, newAMI(image))
	}
	return images, nil
}

func (c *Client) images(ctx context.Context, query filters, owners []string) ([]ec2types.Image, error) {
	var found []ec2types.Image
	pages := ec2.NewDescribeImagesPaginator(c.ec2, &ec2.DescribeImagesInput{
		Filters: query.with("state", "available"), Owners: owners, IncludeDeprecated: new(true), MaxResults: aws.Int32(maxPageSize),
	})
	err := eachPage(ctx, pages, func(page *ec2.DescribeImagesOutput) { found = append(found, page.Images...) })
	return slices.DeleteFunc(found, func(image ec2types.Image) bool { return architectures[string(image.Architecture)] == "" }), err
}

var imageID = regexp.MustCompile(`^ami-[0-9a-z]+$`)

// parameter returns the image ID in an SSM parameter, or nothing if the parameter does not exist.
func (c *Client) parameter(ctx context.Context, name string) (string, error) {
	out, err := c.ssm.GetParameter(ctx, &ssm.GetParameterInput{Name: &name})
	if err != nil {
		return "", ignoreCodes(err, "ParameterNotFound")
	}
	// The value goes into a filter, where a wildcard would match strangers' images.
	id := strings.TrimSpace(aws.ToString(orEmpty(out.Parameter).Value))
	if !imageID.MatchString(id) {
		return "", Error{Kind: Misconfigured, Message: "SSM parameter " + name + " does not hold an image's ID"}
	}
	return id, nil
}
