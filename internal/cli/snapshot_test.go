package cli

import (
	"testing"
	"time"

	"github.com/spf13/pflag"

	"mini/internal/server"
)

func TestSnapshotsAreDailyUnlessToldOtherwise(t *testing.T) {
	var config server.Snapshots
	flags := pflag.NewFlagSet("server", pflag.ContinueOnError)
	addSnapshotFlags(flags, &config)
	if flags.Set("snapshot-retention", "0") == nil || flags.Set("snapshot-interval", "0s") == nil {
		t.Error("zero is accepted")
	}
	if config != (server.Snapshots{Interval: 24 * time.Hour, Retention: 5}) {
		t.Errorf("the defaults are %+v", config)
	}
}
