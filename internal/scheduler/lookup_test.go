package scheduler

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"mini/internal/client"
	"mini/internal/testenv/fixture"
)

func TestEachPodOfARoundHasItsOwnSiblings(t *testing.T) {
	inLab(t, "", func(l *lab) {
		for name, selector := range map[string]string{"db": "app: db", "web": "app: web", "canary": "track: canary"} {
			create(l, client.Services(l), overlay(t, &corev1.Service{ObjectMeta: fixture.Meta(name)}, "spec: {clusterIP: None, selector: {"+selector+"}}"))
		}
		s, round := newState(Config{}), newLookup(l)
		for _, c := range [][2]string{
			{"labels: {app: db}", "app=db"},
			{"labels: {app: web}", "app=web"},
			{"labels: {app: web, track: canary}", "app=web,track=canary"},
			{"namespace: other, labels: {app: db}", ""},
			{"labels: {app: db}", "app=db"},
		} {
			p := &podInfo{}
			p.describe(overlay(t, &corev1.Pod{ObjectMeta: fixture.Meta("p"), Spec: corev1.PodSpec{SchedulerName: corev1.DefaultSchedulerName}}, "metadata: {"+c[0]+"}"))
			attempt, end := s.begin(l.t.Context(), round, p)
			fixture.Same(l.t, c[0], attempt.siblings().String(), c[1])
			end()
		}
	})
}
