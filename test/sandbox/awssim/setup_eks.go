package awssim

import (
	"net/http"
	"strconv"
	"strings"
)

// routeEKS names the calls on the list of clusters, and on what lies within a cluster.
func (c *call) routeEKS(r *http.Request) {
	if c.service != "eks" || c.name != "DescribeCluster" {
		return
	}
	c.form = r.URL.Query()
	var within, collection string
	c.resource, within, _ = strings.Cut(c.resource, "/")
	collection, c.item, _ = strings.Cut(within, "/")
	switch {
	case c.resource == "":
		c.name = "ListClusters"
	case collection == "":
	case collection == "access-entries" && c.item != "":
		c.name = "DescribeAccessEntry"
	case collection == "pod-identity-associations" && c.item == "":
		c.name = "ListPodIdentityAssociations"
	case collection == "pod-identity-associations":
		c.name = "DescribePodIdentityAssociation"
	default:
		c.name = r.Method + " " + r.URL.Path
	}
}

// clusterSetupJSON is the part of DescribeCluster's answer that comes from the Setup.
type clusterSetupJSON struct {
	Access   map[string]string            `json:"accessConfig"`
	VPC      map[string]string            `json:"resourcesVpcConfig"`
	Identity map[string]map[string]string `json:"identity"`
}

func (s *Simulator) clusterSetup() clusterSetupJSON {
	return clusterSetupJSON{
		Access:   map[string]string{"authenticationMode": s.setup.AuthenticationMode},
		VPC:      map[string]string{"vpcId": s.setup.VPC},
		Identity: map[string]map[string]string{"oidc": {"issuer": "https://" + s.OIDCIssuer()}},
	}
}

func notInEKS(message string) *apiError {
	return &apiError{http.StatusNotFound, "ResourceNotFoundException", message}
}

func (s *Simulator) requireCluster(c *call) *apiError {
	if c.resource != s.config.Cluster.Name {
		return notInEKS("No cluster found for name: " + c.resource + ".")
	}
	return nil
}

func (s *Simulator) listClusters(c *call) (any, *apiError) {
	names, next, refusal := cutPage(s, c, []string{s.config.Cluster.Name}, strings.Clone, c.form.Get("nextToken"), 100)
	return struct {
		Clusters []string `json:"clusters"`
		Next     string   `json:"nextToken,omitempty"`
	}{names, next}, refusal
}

func (s *Simulator) describeAccessEntry(c *call) (any, *apiError) {
	entryType, exists := s.setup.AccessEntries[c.item]
	switch refusal := s.requireCluster(c); {
	case refusal != nil:
		return nil, refusal
	case s.setup.AuthenticationMode == "CONFIG_MAP":
		return nil, refuse("InvalidRequestException", "The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP] to perform this operation.")
	case !exists:
		return nil, notInEKS("The specified principalArn could not be found.")
	}
	return map[string]map[string]string{"accessEntry": {"clusterName": c.resource, "principalArn": c.item, "type": entryType}}, nil
}

// associationJSON has the roles only when it is described. A list leaves them out.
type associationJSON struct {
	ID             string `json:"associationId"`
	Namespace      string `json:"namespace"`
	ServiceAccount string `json:"serviceAccount"`
	Role           string `json:"roleArn,omitempty"`
	TargetRole     string `json:"targetRoleArn,omitempty"`
	Policy         string `json:"policy,omitempty"`
}

func associationID(index int) string { return idFor("a", strconv.Itoa(index)) }

func (s *Simulator) listPodIdentityAssociations(c *call) (any, *apiError) {
	if refusal := s.requireCluster(c); refusal != nil {
		return nil, refusal
	}
	asked := func(parameter, value string) bool { return !c.form.Has(parameter) || c.form.Get(parameter) == value }
	var all []associationJSON
	for i, p := range s.setup.PodIdentities {
		if asked("namespace", p.Namespace) && asked("serviceAccount", p.ServiceAccount) {
			all = append(all, associationJSON{ID: associationID(i), Namespace: p.Namespace, ServiceAccount: p.ServiceAccount})
		}
	}
	items, next, refusal := cutPage(s, c, all, func(a associationJSON) string { return a.ID }, c.form.Get("nextToken"), 100)
	return struct {
		Items []associationJSON `json:"associations"`
		Next  string            `json:"nextToken,omitempty"`
	}{items, next}, refusal
}

func (s *Simulator) describePodIdentityAssociation(c *call) (any, *apiError) {
	if refusal := s.requireCluster(c); refusal != nil {
		return nil, refusal
	}
	for i, p := range s.setup.PodIdentities {
		if associationID(i) == c.item {
			return map[string]associationJSON{"association": {c.item, p.Namespace, p.ServiceAccount, p.RoleARN, p.TargetRoleARN, p.SessionPolicy}}, nil
		}
	}
	return nil, notInEKS("Association not found.")
}
