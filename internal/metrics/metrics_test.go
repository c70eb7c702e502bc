package metrics

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestRequestsAreCountedInBoundedSeries(t *testing.T) {
	var requests Requests
	pods := Route{Verb: "GET", Resource: "po\"d\\s\n"}
	requests.Observe(pods, 200, 250*time.Millisecond)
	requests.Observe(pods, 404, time.Minute)
	for i := range 3 * maxRoutes {
		requests.Observe(Route{Verb: "WATCH", Resource: strconv.Itoa(i)}, 200, -1)
	}
	var page Page
	requests.Collect(&page)
	const labels = `{verb="GET",group="",resource="po\"d\\s\n",subresource=""`
	for _, line := range []string{
		"_total" + labels + `,code="404"} 1`, "_bucket" + labels + `,le="0.1"} 0`, "_bucket" + labels + `,le="0.25"} 1`,
		"_bucket" + labels + `,le="+Inf"} 2`, "_sum" + labels + "} 60.25", "_count" + labels + "} 2",
		`resource="other",subresource="",code="200"} 1001`,
	} {
		if !strings.Contains(page.String(), line+"\n") {
			t.Errorf("no %s", line)
		}
	}
	if series, timed := strings.Count(page.String(), "_total{"), strings.Count(page.String(), "_count{"); series != maxRoutes+2 || timed != 1 {
		t.Errorf("%d counters and %d histograms", series, timed)
	}
}
