// Package scripts carries the installer, for releases and for the server's download site.
package scripts

import (
	_ "embed" // for the directive below
	"strings"

	"mini/systemd"
)

//go:embed install.sh
var installer string

// Installer gives install.sh with the units inside. It downloads from url, if that is not empty,
// and with a pin from no server but the one that has that key.
func Installer(url, pin string) string {
	var pairs []string
	for name, value := range map[string]string{"STAMPED_URL": url, "STAMPED_PIN": pin, "SERVER_UNIT": systemd.Server, "AGENT_UNIT": systemd.Agent} {
		pairs = append(pairs, "\n"+name+"=''", "\n"+name+"='"+strings.ReplaceAll(value, "'", `'\''`)+"'")
	}
	return strings.NewReplacer(pairs...).Replace(installer)
}
