// Package systemd carries the units, for the installer.
package systemd

import _ "embed" // for the directives below

// Server is mini.service.
//
//go:embed mini.service
var Server string

// Agent is mini-agent.service.
//
//go:embed mini-agent.service
var Agent string
