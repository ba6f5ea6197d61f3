package check

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// NodeRoleARN returns the ARN of one of Objects.NodeRoles, which has the role's path.
func (f *Facts) NodeRoleARN(name string) (string, error) {
	role := f.Roles[name]
	if role.Err == nil && role.Value.ARN == "" {
		return "", UnknownError{"the node role was not found", "see " + string(NodeRole)}
	}
	return role.Value.ARN, role.Err
}

func judgeNodeRoles(f *Facts) []Line {
	if err := cmp.Or(f.Account.Err, f.Objects.noClasses()); err != nil {
		return []Line{Topic{Check: NodeRole}.Skip(err), Topic{Check: NodeAccess}.Skip(err)}
	}
	var roles, access []Line
	for _, class := range f.Objects.Classes.Value {
		if class.Role.Value != "" {
			continue
		}
		line := class.topic(NodeRole).Fail("the instance profile "+class.Spec.InstanceProfile+" does not exist or has no role", "create it with the node role in it, or set spec.role instead")
		if class.Role.Err != nil {
			line = class.topic(NodeRole).Skip(class.Role.Err)
		}
		roles = append(roles, line)
		access = append(access, class.topic(NodeAccess).Skip(UnknownError{"its role is not known", "see " + string(NodeRole)}))
	}
	for _, name := range f.Objects.NodeRoles() {
		roles, access = append(roles, judgeNodeRole(f, name)), append(access, judgeNodeAccess(f, name))
	}
	return append(roles, access...)
}

func judgeNodeRole(f *Facts, name string) Line {
	t, role := Topic{NodeRole, name}, f.Roles[name]
	assume := request{kind: "Service", principal: "ec2.amazonaws.com", action: "sts:AssumeRole", keys: map[string]string{"aws:SourceAccount": f.Account.Value.ID}}
	switch trusted := assume.allowedBy(role.Value.Trust); {
	case role.Err != nil:
		return t.Skip(role.Err)
	case role.Value.ARN == "":
		return t.Fail("the role does not exist", "deploy manifests/aws/cloudformation.yaml, and set the class's spec.role to its output NodeRoleName")
	case trusted == no:
		return t.Fail("the role does not trust EC2", "in its trust policy, allow ec2.amazonaws.com sts:AssumeRole")
	case trusted == perhaps:
		return t.Skip(undecidedTrust(role.Value))
	default:
		return t.Pass("the role exists and trusts EC2")
	}
}

// judgeNodeAccess looks at aws-auth only for a role without an access entry, as EKS does.
func judgeNodeAccess(f *Facts, name string) Line {
	t, cluster, entry := Topic{NodeAccess, name}, f.EKS.Value, f.AccessEntries[name]
	arn, err := f.NodeRoleARN(name)
	entryType, groups := "EC2_LINUX", []string{"system:bootstrappers", "system:nodes"}
	if slices.ContainsFunc(f.Objects.Classes.Value, func(c Class) bool { return c.Role.Value == name && IsWindows(c.EC2NodeClass) }) {
		entryType, groups = "EC2_WINDOWS", append(groups, "eks:kube-proxy-windows")
	}
	remedy := fmt.Sprintf("aws eks create-access-entry --cluster-name %s --principal-arn %s --type %s", cluster.Name, arn, entryType)
	switch err := cmp.Or(f.NoEKS(), err, entry.Err); {
	case err != nil:
		return t.Skip(err)
	case entry.Value == entryType || entry.Value == "EC2_WINDOWS":
		return t.Pass("the role has an access entry of type " + entry.Value)
	case entry.Value != "":
		return t.Fail(fmt.Sprintf("the role's access entry is of type %s, and its nodes need %s", entry.Value, entryType), "use another role; or delete the entry, and then: "+remedy)
	case !cluster.ReadsAWSAuth():
		return t.Fail("the role has no access entry, so its nodes cannot join", remedy)
	case f.MapRoles.Err != nil:
		return t.Skip(f.MapRoles.Err)
	}
	// aws-auth matches an ARN only if it is written without the role's path.
	pathless := f.Account.Value.ARN("iam", "role/"+path.Base(arn))
	if !cluster.HasAccessEntries() {
		remedy = fmt.Sprintf("add to mapRoles in the ConfigMap kube-system/aws-auth: {rolearn: %s, username: 'system:node:{{EC2PrivateDNSName}}', groups: [%s]}", pathless, strings.Join(groups, ", "))
	}
	if fault := faultOfMapping(f.MapRoles.Value, pathless, groups); fault != "" {
		return t.Fail("the role has no access entry, and "+fault+", so its nodes cannot join", remedy)
	}
	return t.Pass("aws-auth maps the role to nodes")
}

func faultOfMapping(mapRoles, arn string, groups []string) string {
	var mappings []struct {
		RoleARN  string   `json:"rolearn"`
		Username string   `json:"username"`
		Groups   []string `json:"groups"`
	}
	if err := yaml.Unmarshal([]byte(mapRoles), &mappings); err != nil {
		return "mapRoles in aws-auth is not a list of mappings"
	}
	fault := "aws-auth does not map " + arn
	for _, mapping := range mappings {
		lacking := slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return slices.Contains(mapping.Groups, group) })
		switch {
		case !strings.EqualFold(mapping.RoleARN, arn):
		case len(lacking) > 0:
			fault = "its mapping in aws-auth lacks the group " + listed(lacking)
		case !strings.HasPrefix(mapping.Username, "system:node:"):
			fault = "its username in aws-auth is not a node's"
		default:
			return ""
		}
	}
	return fault
}
