package metrics

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"
)

// maxRoutes bounds the series, however many kinds come and go. Later routes count as "other".
const maxRoutes = 500

// Route is a kind of request.
type Route struct{ Verb, Group, Resource, Subresource string }

func (r Route) labels(more ...string) []string {
	return append([]string{"verb", r.Verb, "group", r.Group, "resource", r.Resource, "subresource", r.Subresource}, more...)
}

// bounds are the buckets' upper ends, in seconds.
func bounds() [9]float64 { return [...]float64{0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30, math.Inf(1)} }

type tally struct {
	codes map[int]uint64
	// within counts the timed requests that took at most each bound.
	within  [9]uint64
	seconds float64
}

// Requests counts an API's requests. Its zero value is ready.
type Requests struct {
	mu     sync.Mutex
	routes map[Route]*tally
}

// Observe counts a request that has ended. took is negative for a stream, whose length is the client's choice.
func (q *Requests) Observe(route Route, code int, took time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.routes == nil {
		q.routes = map[Route]*tally{}
	}
	if q.routes[route] == nil && len(q.routes) >= maxRoutes {
		route = Route{Verb: route.Verb, Resource: "other"}
	}
	t := q.routes[route]
	if t == nil {
		t = &tally{codes: map[int]uint64{}}
		q.routes[route] = t
	}
	if t.codes[code]++; took < 0 {
		return
	}
	t.seconds += took.Seconds()
	for i, bound := range bounds() {
		if took.Seconds() <= bound {
			t.within[i]++
		}
	}
}

// Collect adds the families, under the names that Kubernetes gives them.
func (q *Requests) Collect(p *Page) {
	q.mu.Lock()
	defer q.mu.Unlock()
	routes := slices.SortedFunc(maps.Keys(q.routes), func(a, b Route) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Subresource, b.Subresource), cmp.Compare(a.Verb, b.Verb))
	})
	total := p.Counter("apiserver_request_total", "Requests that have ended.")
	for _, route := range routes {
		for _, code := range slices.Sorted(maps.Keys(q.routes[route].codes)) {
			total(float64(q.routes[route].codes[code]), route.labels("code", strconv.Itoa(code))...)
		}
	}
	const name = "apiserver_request_duration_seconds"
	p.family(name, "histogram", "How long requests took, apart from streams.")
	for _, route := range routes {
		t := q.routes[route]
		count := t.within[len(t.within)-1]
		if count == 0 {
			continue
		}
		for i, bound := range bounds() {
			p.sample(name+"_bucket", float64(t.within[i]), route.labels("le", number(bound))...)
		}
		p.sample(name+"_sum", t.seconds, route.labels()...)
		p.sample(name+"_count", float64(count), route.labels()...)
	}
}
