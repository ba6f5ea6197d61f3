package awssim

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// InstanceProfile is an IAM instance profile. Every role exists, but a profile must be created.
type InstanceProfile struct {
	Name string
	Path string
	Role string
	Tags map[string]string
}

type instanceProfile struct {
	InstanceProfile
	created time.Time
	visible visibility
}

var (
	iamName    = regexp.MustCompile(`^[\w+=,.@-]+$`)
	iamPath    = regexp.MustCompile(`^/([!-~]{1,510}/)?$`)
	iamTagText = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$`)
)

// AddInstanceProfile adds or replaces a profile.
func (s *Simulator) AddInstanceProfile(profile InstanceProfile) {
	defer s.lock()()
	profile.Path = cmp.Or(profile.Path, "/")
	s.profiles[profile.Name] = &instanceProfile{InstanceProfile: profile, created: time.Now()}
}

// InstanceProfiles returns the profiles, by name.
func (s *Simulator) InstanceProfiles() []InstanceProfile {
	defer s.lock()()
	return convert(slices.Sorted(maps.Keys(s.profiles)), func(name string) InstanceProfile { return s.profiles[name].InstanceProfile })
}

type profileXML struct {
	InstanceProfileName string
	InstanceProfileID   string `xml:"InstanceProfileId"`
	Path                string
	Arn                 string
	CreateDate          string
	Roles               []roleXML   `xml:"Roles>member"`
	Tags                []iamTagXML `xml:"Tags>member"`
}

type roleXML struct{ RoleName, Path, Arn string }

type iamTagXML struct{ Key, Value string }

func (s *Simulator) profileARN(p InstanceProfile) string {
	return s.arn("iam", "instance-profile"+p.Path+p.Name)
}

func (s *Simulator) profileXML(p *instanceProfile) profileXML {
	x := profileXML{
		InstanceProfileName: p.Name, InstanceProfileID: idFor("AIPA", p.Name), Path: p.Path,
		Arn: s.profileARN(p.InstanceProfile), CreateDate: timestamp(p.created),
		Tags: convert(tagsXML(p.Tags), func(t tagXML) iamTagXML { return iamTagXML(t) }),
	}
	if p.Role != "" {
		x.Roles = []roleXML{{p.Role, "/", s.arn("iam", "role/"+p.Role)}}
	}
	return x
}

func readIAMTags(c *call) (map[string]string, *apiError) {
	tags, refusal := readTags(c.params.items("Tags.member"))
	if refusal != nil {
		return nil, refuse("InvalidInput", "%s", refusal.message)
	}
	for key, value := range tags {
		if !iamTagText.MatchString(key + value) {
			return nil, refuse("ValidationError", "Tag '%s' must satisfy the pattern %s", key, iamTagText)
		}
	}
	return tags, nil
}

func (s *Simulator) createInstanceProfile(c *call) (any, *apiError) {
	name, path := c.params.text("InstanceProfileName"), cmp.Or(c.params.text("Path"), "/")
	tags, refusal := readIAMTags(c)
	switch denial := s.authorize(c, s.creatingProfile(InstanceProfile{Name: name, Path: path, Tags: tags})...); {
	case refusal != nil:
		return nil, refusal
	case !iamName.MatchString(name) || len(name) > 128 || !iamPath.MatchString(path):
		return nil, refuse("ValidationError", "The name '%s' or the path '%s' is invalid", name, path)
	case denial != nil:
		return nil, denial
	case s.profiles[name] != nil:
		return nil, &apiError{http.StatusConflict, "EntityAlreadyExists", fmt.Sprintf("Instance Profile %s already exists.", name)}
	}
	s.profiles[name] = &instanceProfile{InstanceProfile{Name: name, Path: path, Tags: tags}, time.Now(), s.afterLag()}
	return s.getInstanceProfile(c)
}

func (s *Simulator) namedProfile(c *call) (*instanceProfile, *apiError) {
	name := c.params.text("InstanceProfileName")
	profile := s.profiles[name]
	if profile == nil {
		return nil, &apiError{http.StatusNotFound, "NoSuchEntity", fmt.Sprintf("Instance Profile %s cannot be found.", name)}
	}
	return profile, nil
}

// profileToChange asks the policy first. A profile that has gone has no tags, so a policy with tag
// conditions answers AccessDenied where one might expect NoSuchEntity.
func (s *Simulator) profileToChange(c *call) (*instanceProfile, *apiError) {
	profile, refusal := s.namedProfile(c)
	change := s.usingProfile(c)
	change.requestTags, _ = readIAMTags(c) // The handler reports bad tags.
	return profile, cmp.Or(s.authorize(c, change), refusal)
}

func (s *Simulator) getInstanceProfile(c *call) (any, *apiError) {
	profile, refusal := s.namedProfile(c)
	if refusal != nil {
		return nil, refusal
	}
	return struct{ InstanceProfile profileXML }{s.profileXML(profile)}, nil
}

func (s *Simulator) tagInstanceProfile(c *call) (any, *apiError) {
	profile, refusal := s.profileToChange(c)
	if refusal != nil {
		return nil, refusal
	}
	tags, refusal := readIAMTags(c)
	if refusal != nil {
		return nil, refusal
	}
	profile.Tags = merged(profile.Tags, tags)
	return struct{}{}, nil
}

func (s *Simulator) addRoleToInstanceProfile(c *call) (any, *apiError) {
	profile, refusal := s.profileToChange(c)
	role := c.params.text("RoleName")
	switch refusal = cmp.Or(refusal, s.authorize(c, s.passing(role))); {
	case refusal != nil:
		return nil, refusal
	case !iamName.MatchString(role) || len(role) > 64:
		return nil, refuse("ValidationError", "The specified value for roleName is invalid. It must contain only alphanumeric characters and/or the following: +=,.@_-")
	case profile.Role != "":
		return nil, &apiError{http.StatusConflict, "LimitExceeded", "Cannot exceed quota for InstanceSessionsPerInstanceProfile: 1"}
	}
	profile.Role, profile.visible = role, s.afterLag()
	return struct{}{}, nil
}

func (s *Simulator) removeRoleFromInstanceProfile(c *call) (any, *apiError) {
	profile, refusal := s.profileToChange(c)
	if refusal != nil {
		return nil, refusal
	}
	if role := c.params.text("RoleName"); role != profile.Role {
		return nil, &apiError{http.StatusNotFound, "NoSuchEntity", fmt.Sprintf("The role with name %s cannot be found.", role)}
	}
	profile.Role = ""
	return struct{}{}, nil
}

func (s *Simulator) deleteInstanceProfile(c *call) (any, *apiError) {
	profile, refusal := s.profileToChange(c)
	if refusal != nil {
		return nil, refusal
	}
	if profile.Role != "" {
		return nil, &apiError{http.StatusConflict, "DeleteConflict", "Cannot delete entity, must remove roles from instance profile first."}
	}
	delete(s.profiles, profile.Name)
	return struct{}{}, nil
}

// listInstanceProfiles leaves out the tags, as IAM does.
func (s *Simulator) listInstanceProfiles(c *call) (any, *apiError) {
	var all []profileXML
	for _, name := range slices.Sorted(maps.Keys(s.profiles)) {
		if x := s.profileXML(s.profiles[name]); strings.HasPrefix(x.Path, c.params.text("PathPrefix")) {
			x.Tags = nil
			all = append(all, x)
		}
	}
	name := func(x profileXML) string { return x.InstanceProfileName }
	items, next, refusal := cutPage(s, c, all, name, c.params.text("Marker"), cmp.Or(max(c.params.number("MaxItems"), 0), 100))
	return struct {
		Items       []profileXML `xml:"InstanceProfiles>member"`
		IsTruncated bool
		Marker      string `xml:",omitempty"`
	}{items, next != "", next}, refusal
}

func (s *Simulator) getCallerIdentity(c *call) (any, *apiError) {
	return struct{ Account, Arn string }{Account, s.callerARN(c)}, nil
}
