package rbac

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Missing gives the parts of wanted that held does not grant. A wildcard is held only through a
// wildcard, because it takes in what does not exist yet.
func Missing(held, wanted []rbacv1.PolicyRule) (missing []rbacv1.PolicyRule) {
	// lacks adds part with those of the verbs that no fitting rule has.
	lacks := func(part rbacv1.PolicyRule, verbs []string, fits func(*rbacv1.PolicyRule) bool) {
		part.Verbs = slices.Clone(verbs)
		for i := 0; i < len(held) && len(part.Verbs) > 0; i++ {
			if fits(&held[i]) {
				part.Verbs = slices.DeleteFunc(part.Verbs, func(verb string) bool { return includes(held[i].Verbs, verb) })
			}
		}
		if len(part.Verbs) > 0 {
			missing = append(missing, part)
		}
	}
	for _, rule := range wanted {
		for _, path := range rule.NonResourceURLs {
			lacks(rbacv1.PolicyRule{NonResourceURLs: []string{path}}, rule.Verbs,
				func(h *rbacv1.PolicyRule) bool { return includesPath(h.NonResourceURLs, path) })
		}
		// Each name by itself, or the one empty list that means all names.
		names := slices.Collect(slices.Chunk(rule.ResourceNames, 1))
		if len(names) == 0 {
			names = [][]string{nil}
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, name := range names {
					part := rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: name}
					lacks(part, rule.Verbs, func(h *rbacv1.PolicyRule) bool {
						return includes(h.APIGroups, group) && includesResource(h.Resources, resource) &&
							(len(h.ResourceNames) == 0 || name != nil && slices.Contains(h.ResourceNames, name[0]))
					})
				}
			}
		}
	}
	return missing
}

// permissions counts the combinations that rules spell out, in floating point so as not to overflow.
func permissions(rules []rbacv1.PolicyRule) (count float64) {
	for _, rule := range rules {
		objects := float64(len(rule.APIGroups)) * float64(len(rule.Resources)) * float64(max(len(rule.ResourceNames), 1))
		count += (objects + float64(len(rule.NonResourceURLs))) * float64(len(rule.Verbs))
	}
	return count
}

// describe gives a line for each of the first rules.
func describe(rules []rbacv1.PolicyRule) string {
	const shown = 100
	var lines []string
	for _, rule := range rules[:min(len(rules), shown)] {
		var parts []string
		add := func(label string, values []string) {
			if len(values) > 0 {
				parts = append(parts, fmt.Sprintf("%s:%q", label, values))
			}
		}
		add("APIGroups", rule.APIGroups)
		add("Resources", rule.Resources)
		add("NonResourceURLs", rule.NonResourceURLs)
		add("ResourceNames", rule.ResourceNames)
		add("Verbs", rule.Verbs)
		lines = append(lines, "{"+strings.Join(parts, ", ")+"}")
	}
	slices.Sort(lines)
	if lines = slices.Compact(lines); len(rules) > shown {
		lines = append(lines, fmt.Sprintf("and %d more", len(rules)-shown))
	}
	return strings.Join(lines, "\n")
}
