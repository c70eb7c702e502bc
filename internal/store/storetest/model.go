package storetest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"mini/internal/store"
)

// version is an object in the model.
type version struct {
	key, colour, value string
	revision           int64
}

func (v version) String() string { return fmt.Sprintf("%s=%s@%d", v.key, v.value, v.revision) }

func (v version) selectedBy(q store.Query) bool {
	return v.key != "" && v.key > q.After && strings.HasPrefix(v.key, q.Prefix) &&
		(q.Key == "" || q.Key == v.key) && (len(q.Terms) == 0 || q.Terms[0] == v.colour)
}

// step is one write in the model, with the whole state after it.
type step struct {
	before, after version
	state         map[string]version
}

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

func randomKey(random *rand.Rand) string {
	return pick(random, "a/", "ab/", "b/") + pick(random, "x", "xy", "y")
}

func randomQuery(random *rand.Rand) store.Query {
	sometimes := func(text string) string { return pick(random, text, "", "") }
	q := store.Query{Collection: Collection, Key: sometimes(randomKey(random)), After: sometimes(randomKey(random)), Prefix: pick(random, "", "a/", "b/")}
	if colour := pick(random, "", "red", "blue"); colour != "" {
		q.Terms = []string{colour}
	}
	return q
}

// agreesWithAModel makes seeded random writes. Then every list as of a past revision, every watch
// from one, and every watch that was open all along must agree with a plain map.
func agreesWithAModel(s *Subject) {
	random := rand.New(rand.NewPCG(1, 2))
	live := map[*store.Watcher]store.Query{}
	for range 30 {
		q := randomQuery(random)
		live[s.watch(q, store.WatchOptions{})] = q
	}
	steps := s.writeAtRandom(random, 200)
	for w, q := range live {
		s.checkEvents(w, q, steps)
	}
	for range 300 {
		at, q := random.IntN(len(steps)), randomQuery(random)
		revision := steps[at].after.revision
		var want []string
		for _, key := range slices.Sorted(maps.Keys(steps[at].state)) {
			if v := steps[at].state[key]; v.selectedBy(q) {
				want = append(want, v.String())
			}
		}
		items, _, err := s.List(s.t.Context(), q, revision)
		s.must(err)
		s.same(fmt.Sprintf("list %+v at %d", q, revision), s.describe(items...), want)
		s.checkEvents(s.watch(q, store.WatchOptions{After: revision}), q, steps[at+1:])
	}
}

func (s *Subject) writeAtRandom(random *rand.Rand, count int) []step {
	var steps []step
	state := map[string]version{}
	for i := range count {
		key := randomKey(random)
		before, exists := state[key]
		after := version{key: key, colour: pick(random, "red", "blue"), value: fmt.Sprint(i)}
		w := Change(key, after.value, nil)
		w.Object.SetLabels(map[string]string{"colour": after.colour})
		w.Revision, w.Volatile = before.revision, random.IntN(2) == 0
		deletes := exists && random.IntN(3) == 0
		if deletes {
			w.Object, after = nil, before
		}
		after.revision = s.Do(w).Revision
		if state[key] = after; deletes {
			delete(state, key)
		}
		steps = append(steps, step{before, after, maps.Clone(state)})
	}
	return steps
}

func (s *Subject) checkEvents(w *store.Watcher, q store.Query, steps []step) {
	s.t.Helper()
	var got, want []string
	for _, step := range steps {
		if _, kept := step.state[step.after.key]; step.before.selectedBy(q) || step.after.selectedBy(q) {
			want = append(want, fmt.Sprint(step.after, " created=", step.before.key == "", " deleted=", !kept))
		}
	}
	events, _, err := w.Drain()
	s.must(err)
	for _, event := range events {
		got = append(got, fmt.Sprint(s.describe(event.Item)[0], " created=", event.Previous == nil, " deleted=", event.Deleted))
	}
	s.same(fmt.Sprintf("events of %+v", q), got, want)
}
