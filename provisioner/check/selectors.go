package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// tagRemedy gives the command that makes the first selector term with tags match.
func tagRemedy(field, resources string, terms []map[string]string) string {
	remedy := "correct spec." + field
	for _, tags := range terms {
		var pairs []string
		for _, key := range slices.Sorted(maps.Keys(tags)) {
			pairs = append(pairs, fmt.Sprintf("'Key=%s,Value=%s'", key, tags[key]))
		}
		if len(pairs) > 0 {
			return fmt.Sprintf("%s, or: aws ec2 create-tags --resources %s --tags %s", remedy, resources, strings.Join(pairs, " "))
		}
	}
	return remedy
}

// judgeVPC returns the given line if the resources are in the cluster's VPC.
func judgeVPC(f *Facts, line Line, ids []string, inVPC Fact[sets.Set[string]]) Line {
	if inVPC.Err != nil {
		why := Explain(inVPC.Err)
		return line.Skip(UnknownError{line.Message + ", but the VPC is not known: " + why.Cause, why.Remedy})
	}
	if outside := slices.DeleteFunc(ids, inVPC.Value.Has); len(outside) > 0 {
		return line.Fail(fmt.Sprintf("it selects %s, outside the cluster's VPC %s", listed(outside), f.EKS.Value.VPC), "narrow the selector, or take the tag off those")
	}
	return line
}

func judgeSubnets(f *Facts, class Class) Line {
	t := class.topic(Subnets)
	var ids, zones, withRoom []string
	for _, subnet := range class.Subnets.Value {
		if ids, zones = append(ids, subnet.ID), append(zones, subnet.Zone); subnet.FreeAddresses > 0 {
			withRoom = append(withRoom, subnet.Zone)
		}
	}
	const addRoom = "free some addresses, or select another subnet there"
	switch full := sets.List(sets.New(zones...).Delete(withRoom...)); {
	case class.Subnets.Err != nil:
		return t.Skip(class.Subnets.Err)
	case len(ids) == 0:
		var terms []map[string]string
		for _, term := range class.Spec.SubnetSelectorTerms {
			terms = append(terms, term.Tags)
		}
		return t.Fail("it selects no subnet", tagRemedy("subnetSelectorTerms", "subnet-...", terms))
	case len(withRoom) == 0:
		return t.Fail("none of its subnets has a free address", addRoom)
	case len(full) > 0:
		return judgeVPC(f, t.Warn("its subnets in "+listed(full)+" have no free address", addRoom), ids, f.VPCSubnets)
	default:
		return judgeVPC(f, t.Pass("it selects subnets in "+listed(zones)), ids, f.VPCSubnets)
	}
}

func judgeGroups(f *Facts, class Class) Line {
	t := class.topic(SecurityGroups)
	var ids []string
	for _, group := range class.Groups.Value {
		ids = append(ids, group.ID)
	}
	switch {
	case class.Groups.Err != nil:
		return t.Skip(class.Groups.Err)
	case len(ids) == 0:
		var terms []map[string]string
		for _, term := range class.Spec.SecurityGroupSelectorTerms {
			terms = append(terms, term.Tags)
		}
		return t.Fail("it selects no security group", tagRemedy("securityGroupSelectorTerms", "sg-...", terms))
	default:
		return judgeVPC(f, t.Pass("it selects "+listed(ids)), ids, f.VPCGroups)
	}
}

func judgeImages(f *Facts, class Class) Line {
	t, images := class.topic(Images), class.Images.Value.AMIs
	switch {
	case class.Images.Err != nil:
		return t.Skip(class.Images.Err)
	case len(images) == 0:
		return t.Fail("it selects no available image", "correct spec.amiSelectorTerms; an alias needs a family and a version that exist for Kubernetes "+f.MinorVersion())
	case class.Images.Value.EarlierKubernetes != "":
		return t.Warn("its alias has no images for Kubernetes "+f.MinorVersion()+", so nodes launch with those for "+class.Images.Value.EarlierKubernetes,
			"set the alias in spec.amiSelectorTerms to a family and a release that exist for Kubernetes "+f.MinorVersion())
	default:
		return t.Pass("it selects images such as " + cmp.Or(images[0].Name, images[0].ID))
	}
}
