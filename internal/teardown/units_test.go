package teardown

import "testing"

func TestTheDataDirectoryIsReadFromAUnit(t *testing.T) {
	for _, c := range []struct{ text, variables, want string }{
		{"ExecStart=/bin/mini server --debug", "", ""},
		{"ExecStart=/bin/mini server --data-dir /a", "MINI_DATA_DIR=/b", "/a"},
		{"ExecStart=/bin/mini server \\\r\n\t'--data-dir=/a b/100%%$$'\r\n", "", "/a b/100%$"},
		{`ExecStart="/bin/mini" "server" "-d" "/a\"b"`, "", `/a"b`},
		{"ExecStart=/bin/mini server -d /a\nExecStart=\nExecStart=/bin/mini server\n#ExecStart=x -d /c", "", ""},
		{"ExecStart=/bin/mini agent\nEnvironment=A=1 \"MINI_DATA_DIR=/a\"", "", "/a"},
		{"ExecStart=/bin/mini agent\nEnvironment=MINI_DATA_DIR=/a", "A=1\nMINI_DATA_DIR=\"/b c\"\n", "/b c"},
	} {
		if got := parseUnit("u", c.text, c.variables); got != (unit{"u", "/bin/mini", c.want}) {
			t.Errorf("%q with %q: got %+v, want %q", c.text, c.variables, got, c.want)
		}
	}
}
