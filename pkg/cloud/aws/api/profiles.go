package api

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
)

const codeNoSuchEntity = "NoSuchEntity"

// IAM takes fewer characters in tags than EC2. A profile does without the tags that have others.
var iamTagText = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$`)

// Profile is an IAM instance profile. The zero value means none.
type Profile struct {
	Name, Path, Role string
}

func newProfile(p iamtypes.InstanceProfile) Profile {
	profile := Profile{Name: aws.ToString(p.InstanceProfileName), Path: aws.ToString(p.Path)}
	if len(p.Roles) > 0 {
		profile.Role = aws.ToString(p.Roles[0].RoleName)
	}
	return profile
}

// Profile returns the named profile.
func (c *Client) Profile(ctx context.Context, name string) (Profile, error) {
	out, err := c.iam.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &name})
	if err != nil {
		return Profile{}, ignoreCodes(err, codeNoSuchEntity)
	}
	return newProfile(*orEmpty(out.InstanceProfile)), nil
}

// Profiles returns the profiles whose path begins with the prefix.
func (c *Client) Profiles(ctx context.Context, prefix string) ([]Profile, error) {
	var profiles []Profile
	pages := iam.NewListInstanceProfilesPaginator(c.iam, &iam.ListInstanceProfilesInput{PathPrefix: &prefix})
	if err := eachPage(ctx, pages, func(page *iam.ListInstanceProfilesOutput) {
		for _, p := range page.InstanceProfiles {
			// Callers delete what this returns, so the path is not taken on trust.
			if profile := newProfile(p); strings.HasPrefix(profile.Path, prefix) {
				profiles = append(profiles, profile)
			}
		}
	}); err != nil {
		return nil, err
	}
	return profiles, nil
}

// EnsureProfile finishes whatever is left to do to make the profile exist and hold its role.
func (c *Client) EnsureProfile(ctx context.Context, want Profile, tags map[string]string) error {
	existing, err := c.Profile(ctx, want.Name)
	if err != nil || strings.EqualFold(existing.Role, want.Role) {
		return err
	}
	if existing.Name == "" {
		input := &iam.CreateInstanceProfileInput{InstanceProfileName: &want.Name, Path: &want.Path}
		for _, key := range slices.Sorted(maps.Keys(tags)) {
			if iamTagText.MatchString(key + tags[key]) {
				input.Tags = append(input.Tags, iamtypes.Tag{Key: &key, Value: new(tags[key])})
			}
		}
		if _, err := c.iam.CreateInstanceProfile(ctx, input); ignoreCodes(err, "EntityAlreadyExists") != nil {
			return err
		}
	}
	if err := c.emptyProfile(ctx, existing); err != nil {
		return err
	}
	_, err = c.iam.AddRoleToInstanceProfile(ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: &want.Name, RoleName: &want.Role})
	return err
}

// DeleteProfile deletes a profile if it exists.
func (c *Client) DeleteProfile(ctx context.Context, profile Profile) error {
	// IAM refuses to delete what is gone, since it has no tags to meet a policy's conditions.
	profile, err := c.Profile(ctx, profile.Name)
	if err != nil || profile.Name == "" {
		return err
	}
	if err := c.emptyProfile(ctx, profile); err != nil {
		return err
	}
	_, err = c.iam.DeleteInstanceProfile(ctx, &iam.DeleteInstanceProfileInput{InstanceProfileName: &profile.Name})
	return ignoreCodes(err, codeNoSuchEntity)
}

func (c *Client) emptyProfile(ctx context.Context, profile Profile) error {
	if profile.Role == "" {
		return nil
	}
	_, err := c.iam.RemoveRoleFromInstanceProfile(ctx, &iam.RemoveRoleFromInstanceProfileInput{InstanceProfileName: &profile.Name, RoleName: &profile.Role})
	return ignoreCodes(err, codeNoSuchEntity)
}
