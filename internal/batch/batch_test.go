package batch

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestGrowingStopsAfterTheBatchThatFails(t *testing.T) {
	var calls atomic.Int32
	err := Growing(make([]int, 100), func(int) error {
		if calls.Add(1) == 5 {
			return errors.New("quota")
		}
		return nil
	})
	if err == nil || calls.Load() != 4+8 {
		t.Errorf("%d calls, error %v", calls.Load(), err)
	}
}

func TestEachCarriesOnAndNoConflictHidesAPanic(t *testing.T) {
	var calls atomic.Int32
	err := Each(make([]int, 300), func(int) error {
		if calls.Add(1) == 200 {
			panic("boom")
		}
		return apierrors.NewConflict(schema.GroupResource{}, "name", errors.New("changed"))
	})
	if calls.Load() != 300 || !strings.Contains(err.Error(), "boom") {
		t.Errorf("%d calls, error %v", calls.Load(), err)
	}
}
