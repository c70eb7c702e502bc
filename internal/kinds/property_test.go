package kinds

import (
	"flag"
	"fmt"
	"maps"
	"math/rand"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/randfill"
)

func clone(obj Object) Object { return obj.DeepCopyObject().(Object) }

// newFiller draws texts from the words of the sample, so that the enumerations and references of
// random objects are often right, and validation goes deep.
func newFiller(seed int64, words []string) *randfill.Filler {
	return randfill.NewWithSeed(seed).NilChance([]float64{.2, .5, .9}[seed%3]).NumElements(0, 2).Funcs(
		func(s *string, c randfill.Continue) { *s = words[c.Intn(len(words))] },
		func(r *runtime.RawExtension, c randfill.Continue) { r.Raw = []byte(words[c.Intn(len(words))]) },
		// A schema holds about ten others, so only a few are filled.
		func(s *apiextensionsv1.JSONSchemaProps, c randfill.Continue) {
			if c.Intn(16) == 0 {
				c.FillNoCustom(s)
			}
		},
		func(j *apiextensionsv1.JSON, _ randfill.Continue) { j.Raw = []byte("1") },
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewScaledQuantity(c.Int63n(2000)-100, resource.Scale(c.Intn(12)-6))
		})
}

// leaves gives the path of every value in a tree, and every text.
func leaves(node any, path string) (paths, words []string) {
	children := map[string]any{}
	switch node := node.(type) {
	case map[string]any:
		children = node
	case []any:
		for i, child := range node {
			children[strconv.Itoa(i)] = child
		}
	case string:
		words = append(words, node)
	}
	for _, key := range slices.Sorted(maps.Keys(children)) {
		if strings.Contains(key, "/") {
			continue // an edit cannot name it
		}
		below, more := leaves(children[key], path+key+"/")
		paths, words = append(append(paths, path+key), below...), append(append(words, key), more...)
	}
	return paths, words
}

func exercise(t *testing.T, k *Kind, obj, old Object) {
	t.Helper()
	if k.Default != nil {
		k.Default(obj)
		again := clone(obj)
		k.Default(again)
		if !reflect.DeepEqual(obj, again) {
			t.Fatalf("defaulting twice differs: %s", cmp.Diff(obj, again))
		}
	}
	before := clone(old)
	write(k, "", clone(obj), nil)
	for _, part := range append(slices.Collect(maps.Keys(k.Parts)), "") {
		next := clone(obj)
		write(k, part, next, old)
		// A result that shared memory with old would show when it is changed.
		scribble(reflect.ValueOf(next))
	}
	for _, compare := range []func(obj, old Object) bool{k.Volatile, k.SpecChanged} {
		if compare != nil {
			compare(obj, old)
			compare(old, obj)
		}
	}
	for _, read := range k.Fields {
		read(old)
	}
	if k.Warnings != nil {
		k.Warnings(old)
	}
	if k.Scale != nil {
		k.Scale.Get(old)
	}
	if k.GracePeriod != nil && k.GracePeriod(old, nil) < 0 {
		t.Fatal("a negative grace period")
	}
	if row := k.Row(old, tenPast()); len(row) != len(k.Columns) {
		t.Fatalf("%d cells for %d columns", len(row), len(k.Columns))
	}
	if !reflect.DeepEqual(old, before) {
		t.Fatalf("the stored object changed: %s", cmp.Diff(before, old))
	}
}

// scribble overwrites every text and empties every map that can be reached from v.
func scribble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		scribble(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				scribble(v.Field(i))
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			scribble(v.Index(i))
		}
	case reflect.Map:
		v.Clear()
	case reflect.String:
		v.SetString("scribbled")
	}
}

var seeds = flag.Int64("seeds", 40, "how many random objects of each kind to try")

func TestHooksOnRandomObjects(t *testing.T) {
	for _, k := range Builtin() {
		valid := created(t, k, nil)
		paths, words := leaves(tree(valid), "")
		words = append(words, "", "..", "/", "%", "['", "metadata.labels['']", "hugepages-0", "\xff")
		for seed := range *seeds {
			t.Run(fmt.Sprint(k.Resource, "/", seed), func(t *testing.T) {
				obj, old, filler := k.New(), k.New(), newFiller(seed, words)
				filler.Fill(obj)
				filler.Fill(old)
				exercise(t, k, obj, old)

				// Nearly valid objects reach the rules that only apply when the rest is right.
				holed := edited(t, k, valid, edits{paths[rand.New(rand.NewSource(seed)).Intn(len(paths))]: nil})
				exercise(t, k, clone(valid), holed)
				exercise(t, k, holed, valid)
			})
		}
	}
}
