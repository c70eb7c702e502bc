package image

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestNames(t *testing.T) {
	digest := digestOf(nil)
	for text, want := range map[string]string{
		"nginx":                      "docker.io/library/nginx:latest",
		"nginx:1.27":                 "docker.io/library/nginx:1.27",
		"a":                          "docker.io/library/a:latest",
		"index.docker.io/nginx:V_1":  "docker.io/library/nginx:V_1",
		"bitnami/redis":              "docker.io/bitnami/redis:latest",
		"localhost/app:1":            "localhost/app:1",
		"localhost:5000":             "docker.io/library/localhost:5000",
		"localhost:5000/a/b__c/d--e": "localhost:5000/a/b__c/d--e:latest",
		"[::1]:5000/app":             "[::1]:5000/app:latest",
		"Registry.Test/app":          "registry.test/app:latest",
		"nginx:1.27@" + digest:       "docker.io/library/nginx@" + digest,
	} {
		if ref, err := ParseReference(text); err != nil || ref.String() != want {
			t.Errorf("%s: got %s, %v; want %s", text, ref, err, want)
		}
	}
	for _, text := range []string{
		"", "Nginx", "nginx:", ":1", "nginx:-1", " nginx", "nginx\n", "a//b", "a/../b", "https://registry.test/app", "registry.test/",
		"nginx@sha256:12", "nginx@" + strings.ToUpper(digest), "nginx:" + strings.Repeat("1", 129), strings.Repeat("a", 256),
	} {
		if _, err := ParseReference(text); !errors.Is(err, ErrInvalidName) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestPlatformChoice(t *testing.T) {
	for _, test := range []struct{ architecture, machine, offered, want string }{
		{"amd64", "x86_64", "unknown/unknown windows/amd64 linux/386 linux/amd64/v3 linux/amd64", "linux/amd64"},
		{"arm64", "aarch64", "linux/arm/v7 linux/arm64/v8", "linux/arm64/v8"},
		{"arm64", "aarch64", "linux/amd64 linux/arm/v6 linux/arm/v7", "linux/arm/v7"},
		{"arm", "armv7l", "linux/arm64 linux/arm/v5 linux/arm/v6 linux/arm", "linux/arm"},
		{"arm", "armv6l", "linux/arm/v7 linux/arm/v5 linux/arm/v6", "linux/arm/v6"},
		{"arm", "armv6l", "linux/arm/v7 linux/arm64", ""},
		{"arm", "aarch64", "linux/arm64 linux/arm/v7", "linux/arm/v7"},
		{"arm", "aarch64", "linux/amd64 linux/arm64", "linux/arm64"},
	} {
		var entries []v1.Descriptor
		for _, platform := range strings.Fields(test.offered) {
			entries = append(entries, on(v1.Descriptor{}, platform))
		}
		got := ""
		if suited := runnable(entries, platformsFor(test.architecture, test.machine)); len(suited) > 0 {
			got = suited[0].Platform.String()
		}
		if got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestKeyringMatching(t *testing.T) {
	var entries []string
	for user, address := range map[string]string{
		"hub": "https://index.docker.io/v1/", "host": "registry.test", "team": "https://registry.test/team",
		"port": "registry.test:5000", "any": "*.registry.test", "eu": "eu.registry.test",
	} {
		entries = append(entries, fmt.Sprintf(`%q: {"auth": %q}`, address, base64.StdEncoding.EncodeToString([]byte(user+":p:w\n"))))
	}
	legacy := "{" + strings.Join(entries, ",\r\n") + "}"
	for key, text := range map[string]string{".dockercfg": legacy, ".dockerconfigjson": "\xef\xbb\xbf" + `{"auths":` + legacy + "}"} {
		ring := must(ParsePullSecret(map[string][]byte{key: []byte(text)}))
		for image, want := range map[string]string{
			"nginx": "hub", "registry.test/app": "host", "registry.test/team/app:1": "team host", "registry.test:5000/app": "port",
			"eu.registry.test/app": "eu any", "a.b.registry.test/app": "", "registry.test.example/app": "",
		} {
			var wanted []Credential
			for _, user := range strings.Fields(want) {
				wanted = append(wanted, Credential{Username: user, Password: "p:w"})
			}
			if got := ring.For(image); !slices.Equal(got, wanted) {
				t.Errorf("%s, %s: got %v, want %v", key, image, got, wanted)
			}
		}
	}
}

func TestBadPullSecretsAreExplainedAndNotQuoted(t *testing.T) {
	for text, reason := range map[string]string{
		"": "neither", `{"auths": hunter2`: "not a Docker configuration", `{"auths": {"r.test": {"auth": "hunter2"}}}`: "user:password",
	} {
		_, err := ParsePullSecret(map[string][]byte{".dockerconfigjson": []byte(text)})
		if wantError(t, err, reason); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v quotes the secret", err)
		}
	}
}
