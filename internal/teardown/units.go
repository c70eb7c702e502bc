package teardown

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

const (
	adminUnits   = "/etc/systemd/system"
	packageUnits = "/lib/systemd/system"
)

// unit is an installed service, as its files describe it.
type unit struct {
	name, program string
	// dataDir is empty if neither its flags nor its variables name one.
	dataDir string
}

func installedUnits(root string) (units []unit) {
	for _, name := range []string{"mini.service", "mini-agent.service"} {
		own := filepath.Join(root, adminUnits, name)
		text, err := os.ReadFile(own)
		if err != nil {
			text, err = os.ReadFile(filepath.Join(root, packageUnits, name))
		}
		if err != nil && !exists(own+".env") && !exists(own+".d") {
			continue
		}
		dropIns, _ := filepath.Glob(own + ".d/*.conf")
		for _, file := range dropIns {
			more, _ := os.ReadFile(file)
			text = append(append(text, '\n'), more...)
		}
		variables, _ := os.ReadFile(own + ".env")
		units = append(units, parseUnit(name, string(text), string(variables)))
	}
	return units
}

func parseUnit(name, text, variables string) unit {
	const variable = "MINI_DATA_DIR="
	u := unit{name: name}
	var command []string
	for line := range strings.Lines(strings.NewReplacer("\\\r\n", " ", "\\\n", " ", "%%", "%").Replace(text)) {
		switch key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) {
		case "ExecStart":
			command = words(strings.ReplaceAll(value, "$$", "$"))
		case "Environment":
			for _, word := range words(value) {
				if dir, found := strings.CutPrefix(word, variable); found {
					u.dataDir = dir
				}
			}
		}
	}
	for line := range strings.Lines(variables) {
		if dir, found := strings.CutPrefix(strings.TrimSpace(line), variable); found {
			u.dataDir = strings.Join(words(dir), " ")
		}
	}
	flag := regexp.MustCompile(`(?s)^(?:--data-dir=|-d=?)(.+)`)
	for i, word := range command {
		if i == 0 {
			u.program = word
		} else if command[i-1] == "--data-dir" || command[i-1] == "-d" {
			u.dataDir = word
		} else if match := flag.FindStringSubmatch(word); match != nil {
			u.dataDir = match[1]
		}
	}
	if u.dataDir != "" {
		u.dataDir = filepath.Join("/", u.dataDir) // A service starts in the root.
	}
	return u
}

// words splits at white space outside quotes. A backslash protects the next character.
func words(line string) (all []string) {
	var word []rune
	var quote rune
	escaped := false
	for _, r := range line + " " {
		switch {
		case escaped:
			word, escaped = append(word, r), false
		case r == '\\':
			escaped = true
		case r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote = r
		case quote != 0 || !strings.ContainsRune(" \t\r\n", r):
			word = append(word, r)
		case len(word) > 0:
			all, word = append(all, string(word)), nil
		}
	}
	return all
}

// systemctl does nothing on a machine that systemd does not run.
func systemctl(ctx context.Context, args ...string) (string, error) {
	if !exists("/run/systemd/system") {
		return "", nil
	}
	output, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return string(output), nil
}

// mainPID is 0 for a service that is not running.
func mainPID(ctx context.Context, name string) int {
	output, _ := systemctl(ctx, "show", "--property=MainPID", "--", name)
	_, value, _ := strings.Cut(output, "MainPID=")
	value, _, _ = strings.Cut(value, "\n")
	pid, _ := strconv.Atoi(value)
	return pid
}

// serviceOf names the service whose cgroup holds a process, if one does.
func serviceOf(pid int) string {
	cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if match := regexp.MustCompile(`(?m)/([^/\n]+\.service)(/|$)`).FindSubmatch(cgroups); match != nil {
		return string(match[1])
	}
	return ""
}
