package addon

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/drover-project/drover/internal/provider/resource"
)

const rbacGroup = rbacv1.GroupName

var (
	serviceKind = schema.GroupKind{Kind: "Service"}
	// grantKeys are the keys of an RBAC object that grantsOf describes.
	grantKeys = []string{"rules", "subjects", "roleRef"}
	// sensitive are the words that keep a ClusterRole's rule in a short plan.
	sensitive = []string{"*", "secrets", "escalate", "bind", "impersonate", "pods/exec", "nodes/proxy", "serviceaccounts/token"}
)

// compareGrants lists the changes to who can reach or do what. before or after is nil if the object is absent there.
func compareGrants(r ref, before, after object) []resource.Value {
	return resource.Compare(grantsOf(r, before), grantsOf(r, after))
}

func grantsOf(r ref, o object) (grants []resource.Setting) {
	grant := func(text string, important bool) {
		setting := resource.Setting{Name: r.kind.Kind, Text: r.path() + ": " + text, Access: true}
		if !important {
			setting.Summary = r.name
		}
		grants = append(grants, setting)
	}
	switch {
	case o == nil:
	case r.kind == serviceKind:
		if exposure := exposureOf(decode[corev1.Service](o)); exposure != "" {
			grant(exposure, true)
		}
	case r.kind.Group != rbacGroup:
	case strings.HasSuffix(r.kind.Kind, "Binding"):
		binding := decode[rbacv1.RoleBinding](o)
		for _, subject := range binding.Subjects {
			who := subject.Kind + " " + strings.TrimPrefix(subject.Namespace+"/"+subject.Name, "/")
			// A chart usually binds each of its roles to its own account.
			builtIn := slices.Contains([]string{"cluster-admin", "admin", "edit", "view"}, binding.RoleRef.Name)
			grant(fmt.Sprintf("%s %s to %s", binding.RoleRef.Kind, binding.RoleRef.Name, who), builtIn || subject.Kind != rbacv1.ServiceAccountKind)
		}
	default:
		for _, rule := range decode[rbacv1.Role](o).Rules {
			words := slices.Concat(rule.Verbs, rule.Resources)
			isSensitive := slices.ContainsFunc(words, func(word string) bool { return slices.Contains(sensitive, word) })
			grant(describeRule(rule), isSensitive && r.namespace == "")
		}
	}
	return grants
}

func decode[T any](o object) (typed T) {
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &typed) // the API will refuse an object that does not fit
	return typed
}

func describeRule(rule rbacv1.PolicyRule) string {
	targets := slices.Clone(rule.NonResourceURLs)
	for _, group := range rule.APIGroups {
		for _, name := range rule.Resources {
			switch {
			case name == "*" && group == "":
				targets = append(targets, "*.core")
			case name == "*" && group == "*", group == "":
				targets = append(targets, name)
			default:
				targets = append(targets, name+"."+group)
			}
		}
	}
	text := strings.Join(rule.Verbs, ", ") + " on " + strings.Join(targets, ", ")
	if len(rule.ResourceNames) > 0 {
		text += " named " + strings.Join(rule.ResourceNames, ", ")
	}
	return text
}

// exposureOf is empty for a Service that only the cluster can reach.
func exposureOf(service corev1.Service) string {
	var ports []string
	for _, port := range service.Spec.Ports {
		ports = append(ports, fmt.Sprint(port.Port))
	}
	text := fmt.Sprintf("%s for port %s", cmp.Or(service.Spec.Type, corev1.ServiceTypeClusterIP), strings.Join(ports, ", "))
	if len(service.Spec.ExternalIPs) > 0 {
		text += " at " + strings.Join(service.Spec.ExternalIPs, ", ")
	}
	switch {
	case service.Spec.Type == corev1.ServiceTypeLoadBalancer:
		return text + " from " + sourcesOf(service)
	case service.Spec.Type == corev1.ServiceTypeNodePort, len(service.Spec.ExternalIPs) > 0:
		return text
	}
	return ""
}

func sourcesOf(service corev1.Service) string {
	ranges := cmp.Or(strings.Join(service.Spec.LoadBalancerSourceRanges, ", "), service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey])
	for key, value := range service.Annotations {
		// Each cloud has its own annotation for this.
		if value == "internal" || strings.HasSuffix(key, "-internal") && value != "false" {
			return cmp.Or(ranges, "the cluster's network")
		}
	}
	return cmp.Or(ranges, resource.Anyone)
}
