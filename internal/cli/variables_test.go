package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
)

// settingsOf writes a configuration with its drop-ins, and gives the flags that then differ from
// their defaults, or the complaint. The command's own checks run only if validate is set.
func settingsOf(t *testing.T, validate bool, line string, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, "c.yaml")
	_ = os.Mkdir(path+".d", 0o700)
	for i, content := range files {
		if err := os.WriteFile([]string{path, path + ".d/1.yaml", path + ".d/2.yml", path + ".d/3.yaml~"}[i], []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("MINI_CONFIG_FILE", path)
	root := newRootCommand()
	cmd, _, _ := root.Find(strings.Fields(line))
	if !validate {
		cmd.RunE = func(*cobra.Command, []string) error { return nil }
	}
	root.SetArgs(strings.Fields(line))
	if err := root.Execute(); err != nil {
		return strings.ReplaceAll(blameFile(cmd, err), dir+"/", "")
	}
	var set []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Value.String() != flag.DefValue {
			set = append(set, flag.Name+"="+flag.Value.String())
		}
	})
	return strings.Join(set, " ")
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "node-name: 007\ntls-san:\n  - a\n  - b\ndebug: true\nflannel-iface: no\n"
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(order, mark).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		return text
	}
	for _, file := range []string{
		clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		utf16(unicode.LittleEndian, unicode.UseBOM), utf16(unicode.BigEndian, unicode.UseBOM), utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		strings.ReplaceAll(clean, "  ", "\t"), strings.ReplaceAll(clean, " ", "\u00a0"), strings.ReplaceAll(clean, "\n", " # caf\xe9\n"),
		"---\n" + clean + "token:\n---\n", "node-name: '007'\ntls-san: a, b\ndebug: Yes\nnode-iface: [no]",
		`{"node-name": "007", "tls-san": "a", "tls-san+": ["b"], "debug": true, "node-iface": "no"}`,
	} {
		if got := settingsOf(t, false, "server", file); got != "debug=true node-iface=no node-name=007 tls-san=[a,b]" {
			t.Errorf("%q gives %s", file, got)
		}
	}
	for _, text := range []string{"0644", "644", `"0644"`, "0o644"} {
		got := strings.TrimPrefix(settingsOf(t, false, "server", "write-kubeconfig-mode: "+text), "write-kubeconfig-mode=")
		if mode, err := parseMode(got); mode != 0o644 {
			t.Errorf("%s gives %v, %v", text, mode, err)
		}
	}
}

func TestAFlagBeatsAVariableBeatsALaterFileBeatsAnEarlier(t *testing.T) {
	t.Setenv("MINI_NODE_NAME", "variable")
	t.Setenv("MINI_MAX_PODS", "2")
	t.Setenv("MINI_TOKEN", "variable")
	files := []string{
		"node-name: file\nmax-pods: 3\ndata-dir: /a\ntls-san: a\nnode-label: [a=1]\nnode-taint: a:NoSchedule\ntoken-file: /t\noverlay: direct",
		"data-dir: /b\ntls-san+: b\nnode-label: b=1\noverlay:", "tls-san+: [c]", "data-dir: /backup",
	}
	for line, want := range map[string]string{
		"server --node-name flag --node-taint f:NoExecute": "data-dir=/b max-pods=2 node-label=[b=1] node-name=flag node-taint=[f:NoExecute] tls-san=[a,b,c] token=variable",
		"status": "data-dir=/b", "token list": "data-dir=/b",
	} {
		if got := settingsOf(t, false, line, files...); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
	if got := settingsOf(t, false, "kubeconfig", "server: https://a"); got != "" {
		t.Errorf("an agent's server reached the kubeconfig: %s", got)
	}
}

func TestAFaultNamesItsLineAndNoSecret(t *testing.T) {
	for file, want := range map[string]string{
		"debug: true\nnode-lable: a=b":      "c.yaml:2: unknown key node-lable: the nearest known one is node-label",
		"TLS_SAN: a":                        "the nearest known one is tls-san",
		"flannel-backend: host-gw":          "c.yaml:1: flannel-backend is a key of k3s that mini lacks: use overlay",
		"\nmax-pods: secret":                "c.yaml:2: max-pods: want a whole number",
		"https-listen-port: 70000":          "c.yaml:1: https-listen-port: the number is out of range",
		"debug: secret":                     "want true or false",
		"bind-address: secret":              "want an IP address",
		"\ntoken: secret":                   "c.yaml:2: token: ",
		"\ntoken: *secret":                  "c.yaml:2: a value that begins with *",
		"token: !secret":                    "needs quotes",
		"token: &secret":                    "needs quotes",
		"token: “secret”":                   "typographic",
		"token:secret":                      "c.yaml:1: want KEY: VALUE",
		"token-file: secret":                "token-file is set in c.yaml:1",
		"debug: true\n\ntoken=secret\n\n":   "c.yaml:3: this is not YAML",
		"debug: true\ntoken: \"secret\n\n":  "c.yaml:2: this is not YAML",
		"node-name: a\n  token:secret":      "node-name is set in c.yaml:1",
		"node-label:\n- a=b\n- secret key":  "node-label is set in c.yaml:3",
		"node-label:\n  a: secret":          "c.yaml:2: node-label: want a value or a list",
		"node-name: [a, secret]":            "takes one value",
		"debug: true\ndebug: false":         "c.yaml:2: debug is already set in line 1",
		strings.Repeat("#", 1<<20) + "\n\n": "larger than 1 MiB",
	} {
		// The empty path keeps a server from starting, should a fault be missed.
		line := "server --write-kubeconfig="
		if got := settingsOf(t, true, line, file); !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%.40q gives %q, want %q", file, got, want)
		}
	}
	if got := settingsOf(t, false, "status -c /nowhere/c.yaml"); !strings.Contains(got, "no such file") {
		t.Errorf("a missing file gives %q", got)
	}
}

func TestTextCannotDriveATerminal(t *testing.T) {
	const hostile = "é\x1b[2J\u009b\t\n\u202e\xff"
	if got := plain(hostile); got != `é\x1b[2J\u009b\t\n\u202e`+"\ufffd" {
		t.Errorf("as text: %q", got)
	}
	var out strings.Builder
	if _ = printGraphicJSON(&out, hostile); !strings.HasPrefix(out.String(), `"é\u001b[2J\u009b\t\n\u202e`) {
		t.Errorf("as JSON: %q", out.String())
	}
}
