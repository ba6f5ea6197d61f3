package aws_test

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

// provider is the only part of the product that the linter lets import the SDK.
const provider = "../../pkg/cloud/aws"

var (
	servicePackage = regexp.MustCompile(`^"github.com/aws/aws-sdk-go-v2/service/(\w+)"$`)
	operationName  = regexp.MustCompile(`^(?:(\w+)Input|New(\w+)Paginator)$`)

	// permissions lists the calls that need something other than the action of their own name.
	permissions = map[string][]string{
		"arczonalshift:GetManagedResource": {"arc-zonal-shift:GetManagedResource"},
		"ec2:CreateFleet":                  {"ec2:CreateFleet", "ec2:CreateTags", "ec2:RunInstances", "iam:PassRole"},
		"iam:CreateInstanceProfile":        {"iam:CreateInstanceProfile", "iam:TagInstanceProfile"},
		"sqs:DeleteMessageBatch":           {"sqs:DeleteMessage"},
	}
)

// largestPolicy has the longest values that the template's parameters and AWS's names allow.
func largestPolicy(t *testing.T) awssim.Policy {
	t.Helper()
	cluster := strings.Repeat("c", 80)
	policy, err := awssim.ShippedPolicy(map[string]string{
		"AWS::Partition": "aws-us-gov", "AWS::Region": "ap-southeast-7", "AWS::AccountId": awssim.Account,
		"ClusterName": cluster, "AMIParameters": "/karpenter/*",
		"NodeRole.Arn": "arn:aws-us-gov:iam::" + awssim.Account + ":role/" + strings.Repeat("r", 64),
		"Queue.Arn":    "arn:aws-us-gov:sqs:ap-southeast-7:" + awssim.Account + ":" + cluster,
	})
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

// The simulator enforces the policy's resources and conditions on the calls that tests make. This
// covers the calls that no test makes.
func TestPolicyHasExactlyTheActionsThatTheCodeCalls(t *testing.T) {
	granted, needed := sets.New[string](), sets.New[string]()
	for _, statement := range largestPolicy(t).Statement {
		granted.Insert(statement.Action...)
	}
	for call := range sdkCalls(parseProvider(t)) {
		if actions, special := permissions[call]; special {
			needed.Insert(actions...)
		} else {
			needed.Insert(call)
		}
	}
	for _, action := range sets.List(needed.Difference(granted)) {
		t.Errorf("the code needs %s, which the policy lacks; before adding it, mind that existing Karpenter roles may lack it too", action)
	}
	for _, action := range sets.List(granted.Difference(needed)) {
		t.Errorf("the policy grants %s, which the code does not need", action)
	}
}

func TestPolicyFitsIAMsLimit(t *testing.T) {
	const limit = 6144
	compact, err := json.Marshal(largestPolicy(t))
	if err != nil || len(compact) > limit {
		t.Errorf("got %d characters and error %v, want at most %d", len(compact), err, limit)
	}
}

func TestEveryWayOfCallingIsSeen(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "", `package p
		import (
			"github.com/aws/aws-sdk-go-v2/service/ec2"
			identity "github.com/aws/aws-sdk-go-v2/service/sts"
		)
		type account struct{ compute *ec2.Client }
		func f(a account, in *identity.AssumeRoleInput) {
			a.compute.DescribeRegions(ctx, nil)
			ec2.NewDescribeVpcsPaginator(a.compute, nil)
		}`, 0)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := sdkCalls([]*ast.File{file}), sets.New("ec2:DescribeRegions", "ec2:DescribeVpcs", "sts:AssumeRole"); !got.Equal(want) {
		t.Errorf("got %v, want %v", sets.List(got), sets.List(want))
	}
}

func parseProvider(t *testing.T) (files []*ast.File) {
	t.Helper()
	err := filepath.WalkDir(provider, func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		// These hold api.Inspector, which only the command check uses, with its user's credentials.
		if inspects, _ := filepath.Match(provider+"/api/inspect*.go", name); inspects {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		files = append(files, file)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// sdkCalls finds operations by their input types, their paginators, and the methods called on
// fields and parameters that hold a client.
func sdkCalls(files []*ast.File) sets.Set[string] {
	calls, clients := sets.New[string](), map[string]string{}
	var methods []*ast.SelectorExpr
	for _, file := range files {
		services := importedServices(file)
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.SelectorExpr:
				if match := operationName.FindStringSubmatch(node.Sel.Name); match != nil && services[lastName(node.X)] != "" {
					calls.Insert(services[lastName(node.X)] + ":" + match[1] + match[2])
				}
			case *ast.Field:
				for _, name := range node.Names {
					if service := services[clientPackage(node.Type)]; service != "" {
						clients[name.Name] = service
					}
				}
			case *ast.CallExpr:
				if method, ok := node.Fun.(*ast.SelectorExpr); ok && !isPackage(method.X, services) {
					methods = append(methods, method)
				}
			}
		}
	}
	for _, method := range methods {
		if service := clients[lastName(method.X)]; service != "" {
			calls.Insert(service + ":" + method.Sel.Name)
		}
	}
	return calls
}

// importedServices maps a file's names for SDK packages to their services.
func importedServices(file *ast.File) map[string]string {
	services := map[string]string{}
	for _, spec := range file.Imports {
		if match := servicePackage.FindStringSubmatch(spec.Path.Value); match != nil {
			name := match[1]
			if spec.Name != nil {
				name = spec.Name.Name
			}
			services[name] = match[1]
		}
	}
	return services
}

// clientPackage returns p for the type *p.Client.
func clientPackage(fieldType ast.Expr) string {
	if pointer, ok := fieldType.(*ast.StarExpr); ok {
		if named, ok := pointer.X.(*ast.SelectorExpr); ok && named.Sel.Name == "Client" {
			return lastName(named.X)
		}
	}
	return ""
}

func isPackage(expression ast.Expr, services map[string]string) bool {
	name, ok := expression.(*ast.Ident)
	return ok && services[name.Name] != ""
}

func lastName(expression ast.Expr) string {
	switch expression := expression.(type) {
	case *ast.Ident:
		return expression.Name
	case *ast.SelectorExpr:
		return expression.Sel.Name
	default:
		return ""
	}
}
