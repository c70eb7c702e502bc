package kubeconfig

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var entry = Entry{Server: "https://127.0.0.1:6443", Authority: "Y2E=", Certificate: "Y3J0", Key: "a2V5"}

func TestAMergeLosesNothingAndCanBeRepeated(t *testing.T) {
	for existing, name := range map[string]string{
		"": "mini", "# keep me\n": "mini", "clusters: null\nusers: []\ncurrent-context: ''\n": "mini",
		`{"kind": "Config", "users": [{"name": "work", "user": {"token": "keep me"}}]}`:                              "mini",
		"# keep me\r\nclusters:\r\n- name: mini\r\n  cluster: {server: 'https://other'}\r\ncurrent-context: old\r\n": "mini-2",
	} {
		first, err := Merge([]byte(existing), entry, "mini")
		check(t, err)
		config, err := clientcmd.Load(first.Content)
		check(t, err)
		if config.CurrentContext != name || config.Clusters[name].Server != entry.Server || string(config.AuthInfos[config.Contexts[name].AuthInfo].ClientKeyData) != "key" {
			t.Errorf("%q gives\n%s", existing, first.Content)
		}
		for _, kept := range []string{"keep me", "https://other"} {
			if strings.Contains(existing, kept) != strings.Contains(string(first.Content), kept) {
				t.Errorf("%q lost %q", existing, kept)
			}
		}
		renewed := entry
		renewed.Key = "bmV3"
		second, err := Merge(first.Content, renewed, "mini")
		if check(t, err); string(second.Content) != strings.Replace(string(first.Content), entry.Key, renewed.Key, 1) {
			t.Errorf("again, %q gives\n%s", existing, second.Content)
		}
	}
	for _, existing := range []string{"a: [", "text", "kind: Pod", "users: 3", "a: 1\n---\nb: 2"} {
		if _, err := Merge([]byte(existing), entry, "mini"); err == nil {
			t.Errorf("%q would be overwritten", existing)
		}
	}
}

func TestRootWritesOnlyWhereTheOwnerCould(t *testing.T) {
	top, err := os.MkdirTemp("", "kubeconfig")
	check(t, err)
	defer os.RemoveAll(top)
	owner := Owner{UID: 12345, GID: 12345, Home: filepath.Join(top, "home")}
	rootsFile := filepath.Join(top, "roots")
	check(t, os.Chmod(top, 0o775))
	check(t, os.Mkdir(owner.Home, 0o700))
	check(t, os.Chown(owner.Home, owner.UID, owner.GID))
	check(t, os.WriteFile(rootsFile, nil, 0o664))

	path := filepath.Join(owner.Home, ".kube", "config")
	_, err = Install(owner, path, entry, "mini")
	check(t, err)
	for _, name := range []string{path, filepath.Dir(path)} {
		info, err := os.Stat(name)
		if check(t, err); info.Mode().Perm()&0o077 != 0 || info.Sys().(*syscall.Stat_t).Uid != 12345 {
			t.Errorf("%s is not the owner's alone", name)
		}
	}
	for link, c := range map[string]struct {
		target, path string
		allowed      bool
	}{
		"file": {rootsFile, "file", false}, "folder": {top, "folder/new", false}, "dangling": {top + "/new", "dangling", false}, "own": {path, "own", true},
	} {
		check(t, os.Symlink(c.target, filepath.Join(owner.Home, link)))
		if _, err := Install(owner, filepath.Join(owner.Home, c.path), entry, "mini"); (err == nil) != c.allowed {
			t.Errorf("through the link %q: %v", link, err)
		}
	}
	names, _ := os.ReadDir(top)
	if content, _ := os.ReadFile(rootsFile); len(content) > 0 || len(names) != 2 {
		t.Errorf("root's folder holds %v, and its file %q", names, content)
	}
}
