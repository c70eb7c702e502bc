package rbac

import (
	"fmt"
	"math/rand"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"mini/internal/auth"
	"mini/internal/client"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func randomRules(random *rand.Rand, most int) (rules []rbacv1.PolicyRule) {
	some := func(words ...string) []string {
		random.Shuffle(len(words), func(i, j int) { words[i], words[j] = words[j], words[i] })
		return words[:1+random.Intn(2)]
	}
	for range 1 + random.Intn(most) {
		rule := rbacv1.PolicyRule{Verbs: some("get", "list", "*")}
		if random.Intn(5) == 0 {
			rule.NonResourceURLs = some("/a", "/a*", "/a/*", "/a/b", "*")
		} else {
			rule.APIGroups, rule.Resources = some("", "apps", "*"), some("pods", "pods/log", "*/log", "pods/*", "nodes", "*")
			if random.Intn(3) == 0 {
				rule.ResourceNames = some("one", "two", "", "*")
			}
		}
		rules = append(rules, rule)
	}
	return rules
}

// everyRequest has each word that a rule can name, and in each place one that none does.
func everyRequest() (all []auth.Attributes) {
	for _, verb := range []string{"get", "list", "new"} {
		for _, path := range []string{"/a", "/anew", "/a/b", "/a/new", "/new"} {
			all = append(all, auth.Attributes{Verb: verb, Path: path})
		}
		for _, group := range []string{"", "apps", "new"} {
			for _, resource := range []string{"pods", "nodes", "new"} {
				for _, sub := range []string{"", "log", "*", "new"} {
					for _, name := range []string{"one", "two", "", "*", "new"} {
						all = append(all, auth.Attributes{Verb: verb, Group: group, Resource: resource, Subresource: sub, Name: name})
					}
				}
			}
		}
	}
	return all
}

func give(t testing.TB, c client.Interface, user string, rules []rbacv1.PolicyRule) {
	name := metav1.ObjectMeta{Name: user}
	fixture.Create(t, client.ClusterRoles(c), &rbacv1.ClusterRole{ObjectMeta: name, Rules: rules})
	fixture.Create(t, client.ClusterRoleBindings(c), &rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: user}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}},
	})
}

func TestAGrantIsRefusedExactlyWhenItAllowsSomethingNew(t *testing.T) {
	c := cluster.New(t)
	z := Authorizer{c.Registry}
	c.Registry.AddChecker(z.Check)
	requests, verdicts := everyRequest(), map[bool]int{}
	for seed := range int64(600) {
		random := rand.New(rand.NewSource(seed))
		giver, taker := &auth.User{Name: fmt.Sprint("giver", seed)}, &auth.User{Name: fmt.Sprint("taker", seed)}
		held, wanted := randomRules(random, 6), randomRules(random, 2)
		give(t, c, giver.Name, held)
		give(t, c, taker.Name, wanted)
		gains := slices.ContainsFunc(requests, func(a auth.Attributes) bool {
			return z.Allows(t.Context(), taker, a) && !z.Allows(t.Context(), giver, a)
		})
		verdicts[gains]++
		if missing := Missing(held, wanted); (len(missing) > 0) != gains || len(Missing(slices.Concat(held, missing), wanted)) > 0 {
			t.Fatalf("seed %d: %v lacks %v of %v, but gains is %v", seed, held, missing, wanted, gains)
		}

		ctx, name := auth.WithUser(t.Context(), giver), metav1.ObjectMeta{Name: fmt.Sprint("new", seed)}
		_, roleErr := client.ClusterRoles(c).Create(ctx, &rbacv1.ClusterRole{ObjectMeta: name, Rules: wanted})
		_, bindingErr := client.ClusterRoleBindings(c).Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: taker.Name}})
		for verb, outcome := range map[auth.Attributes]error{{Verb: "escalate", Name: name.Name}: roleErr, {Verb: "bind", Name: taker.Name}: bindingErr} {
			verb.Group, verb.Resource = rbacv1.GroupName, "clusterroles"
			if refuse := gains && !z.Allows(ctx, giver, verb); refuse != apierrors.IsForbidden(outcome) || !refuse && outcome != nil {
				t.Fatalf("seed %d: holding %v, to %s %v gives %v", seed, held, verb.Verb, wanted, outcome)
			}
		}
	}
	if min(verdicts[true], verdicts[false]) < 60 {
		t.Errorf("the cases are one-sided: %v", verdicts)
	}
}

func BenchmarkAllows(b *testing.B) {
	for _, unrelated := range []int{0, 2000} {
		b.Run(fmt.Sprint(unrelated, " unrelated bindings"), func(b *testing.B) {
			c, rules := cluster.New(b), []rbacv1.PolicyRule{{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"pods"}}}
			for i := range unrelated + 1 {
				give(b, c, fmt.Sprint(i), rules)
			}
			user := &auth.User{Name: "0", Groups: auth.ServiceAccountGroups("default")}
			for b.Loop() {
				if (Authorizer{c.Registry}).Allows(b.Context(), user, auth.Attributes{Verb: "get", Resource: "secrets", Namespace: "default"}) {
					b.Fatal("allowed")
				}
			}
		})
	}
}
