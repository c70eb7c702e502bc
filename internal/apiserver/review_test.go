package apiserver_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	whoAmI        = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	tokenReviews  = "/apis/authentication.k8s.io/v1/tokenreviews"
	authorization = "/apis/authorization.k8s.io/v1"
)

func TestImpersonation(t *testing.T) {
	a := newGuardedAPI(t)
	ann := a.user("ann")
	wish := []string{"Impersonate-User: bo", "Impersonate-Group: ops", "Impersonate-Uid: 7", "Impersonate-Extra-Example.com%2fScope: x"}
	for _, right := range [][3]string{{"", "users", "bo"}, {"", "groups", "ops"}, {"authentication.k8s.io", "uids", "7"}, {"authentication.k8s.io", "userextras/example.com/scope", "x"}} {
		ann("POST", whoAmI, "{}", wish...).is(403, `User \"ann\" cannot impersonate resource \"`+right[1])
		a.grantEverywhere("ann", rule("impersonate", right[0], right[1], right[2]))
	}
	ann("POST", whoAmI, "{}", wish...).is(201).has("status.userInfo", "map[extra:map[example.com/scope:[x]] groups:[ops system:authenticated] uid:7 username:bo]")
	ann("POST", whoAmI, "{}", "Impersonate-User: bo", "Impersonate-Group: system:masters").is(403)

	a.grant("ann", rule("impersonate", "", "serviceaccounts"))
	ann("POST", whoAmI, "{}", "Impersonate-User: system:serviceaccount:default:app").is(201).
		has("status.userInfo.groups.*", "system:serviceaccounts system:serviceaccounts:default system:authenticated")
	ann("POST", whoAmI, "{}", "Impersonate-User: system:serviceaccount:kube-system:app").is(403)

	// None of the administrator's own rights are left.
	a.do("GET", pods, "", "Impersonate-User: bo").is(403, `User \"bo\"`)
	a.do("GET", "/api", "", "Impersonate-User: system:anonymous").is(403)
	for _, header := range []string{"Impersonate-Group: ops", "Impersonate-User: ", "Impersonate-Role: x"} {
		a.do("GET", pods, "", header).is(400)
	}
}

func TestAccessReviews(t *testing.T) {
	a := newGuardedAPI(t)
	a.grant("ann", rule("get", "", "pods/log"))
	const (
		subject, self, local = authorization + "/subjectaccessreviews", authorization + "/selfsubjectaccessreviews", authorization + "/namespaces/default/localsubjectaccessreviews"
		logs                 = `"resourceAttributes":{"verb":"get","resource":"pods","subresource":"log","namespace":"default"}`
		discovery            = `"nonResourceAttributes":{"verb":"get","path":"/apis/apps"}`
	)
	spec := func(parts ...string) string { return `{"spec":{` + strings.Join(parts, ",") + `}}` }
	for user, allowed := range map[string]string{"ann": "true", "bo": "false"} {
		a.create(subject, spec(`"user":"`+user+`"`, logs)).has("status.allowed", allowed, "kind", "SubjectAccessReview")
		a.create(local, spec(`"user":"`+user+`"`, logs)).has("status.allowed", allowed)
		a.user(user)("POST", self, `{"status":{"allowed":true},`+spec(logs)[1:]).is(201).has("status.allowed", allowed)
	}
	a.create(subject, spec(`"user":"ann"`, discovery)).has("status.allowed", "false")
	a.create(subject, spec(`"groups":["system:authenticated"]`, discovery)).has("status.allowed", "true")
	for selector, allowed := range map[string]string{
		`{"rawSelector":"spec.nodeName=edge"}`: "true", `{"rawSelector":"spec.nodeName"}`: "false", `null`: "false",
		`{"requirements":[{"key":"spec.nodeName","operator":"In","values":["edge"]}]}`:       "true",
		`{"requirements":[{"key":"spec.nodeName","operator":"In","values":["edge","far"]}]}`: "false",
	} {
		a.node("edge")("POST", self, spec(`"resourceAttributes":{"verb":"list","resource":"pods","fieldSelector":`+selector+`}`)).has("status.allowed", allowed)
	}
	a.do("POST", subject, spec(logs)).is(422, "at least one of user or group")
	a.do("POST", self, spec()).is(422)
	a.do("POST", self, spec(logs, discovery)).is(422)
	a.do("POST", local, spec(`"user":"ann"`, discovery)).is(422)
	a.do("POST", local, spec(`"user":"ann"`, strings.Replace(logs, "default", "kube-system", 1))).is(422, "must match metadata.namespace")
	a.do("GET", subject, "").is(405)
	a.do("GET", subject+"/x", "").is(404)

	rules := a.user("ann")("POST", authorization+"/selfsubjectrulesreviews", spec(`"namespace":"default"`)).is(201, `"/openapi/*"`)
	rules.has("status.resourceRules.*.resources.*", "selfsubjectaccessreviews selfsubjectrulesreviews selfsubjectreviews pods/log", "status.incomplete", "false")
	a.do("POST", authorization+"/selfsubjectrulesreviews", spec()).is(400)

	// What kubectl needs before it sends a review from a file.
	a.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").is(200, `"items":[]`)
	a.get("/openapi/v2").is(200, "io.k8s.api.authorization.v1.SubjectAccessReviewSpec")
}

func TestAReviewInProtobuf(t *testing.T) {
	a := newAPI(t)
	review := &authorizationv1.SelfSubjectAccessReview{}
	review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: "get", Path: "/"}
	raw, err := review.Marshal()
	must(t, err)
	body, err := (&runtime.Unknown{Raw: raw}).Marshal()
	must(t, err)
	got := a.do("POST", authorization+"/selfsubjectaccessreviews", "k8s\x00"+string(body), "Content-Type: "+runtime.ContentTypeProtobuf, "Accept: "+runtime.ContentTypeProtobuf).is(201)
	var envelope runtime.Unknown
	must(t, envelope.Unmarshal([]byte(got.body[4:])))
	must(t, review.Unmarshal(envelope.Raw))
	if envelope.Kind != "SelfSubjectAccessReview" || !review.Status.Allowed {
		t.Errorf("got a %q: %v", envelope.Kind, review)
	}
}

func TestATokenHasItsAccountsRolesAndDiesWithItsPod(t *testing.T) {
	a := newGuardedAPI(t)
	a.create(accounts, named("app"))
	a.create(pods, pod("p", `"serviceAccountName":"app","nodeName":"edge",`))
	a.create(roles, role("r", rule("list,create", "", "configmaps,pods/exec")))
	a.create(bindings, `{"metadata":{"name":"b"},"roleRef":{"kind":"Role","name":"r"},"subjects":[{"kind":"ServiceAccount","name":"app"}]}`)
	token := a.create(accounts+"/app/token", `{"spec":{"boundObjectRef":{"apiVersion":"v1","kind":"Pod","name":"p"}}}`).at("status.token")
	a.create(accounts+"/app/token?dryRun=All", `{}`).has("status.token", "")

	app := a.with("X-Group: none", "Authorization: Bearer "+token)
	app("GET", configMaps, "").is(200)
	app("GET", secrets, "").is(403, "system:serviceaccount:default:app")
	app("GET", "/.well-known/openid-configuration", "").is(200).has("jwks_uri", "https://kubernetes.default.svc.cluster.local/openid/v1/jwks")
	app("GET", "/openid/v1/jwks", "").is(200).has("keys.*.alg", "ES256")

	browser := a.with("X-Group: none", "Sec-WebSocket-Protocol: v5.channel.k8s.io, base64url.bearer.authorization.k8s.io."+base64.RawURLEncoding.EncodeToString([]byte(token)))
	for want, as := range map[string]caller{"": app, "v5.channel.k8s.io": browser} {
		if seen := as("GET", pods+"/p/exec?command=sh&stdout=1", "").is(200).header.Get("X-Seen"); seen != want {
			t.Errorf("the node was handed %q", seen)
		}
	}
	review := fmt.Sprintf(`{"spec":{"token":%q}}`, token)
	a.create(tokenReviews, review).has("status.authenticated", "true", "status.user.username", "system:serviceaccount:default:app")
	a.do("POST", tokenReviews, "{}").is(400)

	a.do("DELETE", pods+"/p?gracePeriodSeconds=0", "").is(200)
	app("GET", configMaps, "").is(401).has("message", "Unauthorized")
	a.create(tokenReviews, review).is(201, "invalidated").has("status.authenticated", "")
}
