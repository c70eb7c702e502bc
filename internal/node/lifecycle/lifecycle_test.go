package lifecycle

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// newPod takes each container's role from the first letter of its name: init, sidecar or main.
func newPod(policy corev1.RestartPolicy, names string) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{RestartPolicy: policy}}
	for name := range strings.FieldsSeq(names) {
		c := corev1.Container{Name: name, Image: "a"}
		if name[0] == 's' {
			c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
		if name[0] == 'm' {
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		} else {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		}
	}
	return pod
}

func begin(s *State, name string, now time.Time) *Run {
	c := s.Container(name)
	c.Begin(&Run{ID: fmt.Sprint(name, c.NextAttempt()), Attempt: c.NextAttempt(), SandboxID: s.SandboxID, Image: "a", StartedAt: now})
	return c.Current
}

func finish(run *Run, code int32, now time.Time) {
	run.Ended, run.EndedAt = &corev1.ContainerStateTerminated{ContainerID: run.ID, ExitCode: code, StartedAt: Stamp(run.StartedAt), FinishedAt: Stamp(now)}, now
}

func describe(plan Plan) string {
	text := string(plan.Phase)
	for _, order := range plan.Start {
		text += " +" + order.Container.Name
	}
	for _, order := range plan.Stop {
		text += " -" + order.Container.Name
	}
	return text
}

func TestDecide(t *testing.T) {
	for _, test := range []struct {
		policy           corev1.RestartPolicy
		names, has, want string
	}{
		{"Always", "m1 m2", "", "Pending +m1 +m2"},
		{"Always", "m1 m2", "m1=hook", "Pending"},
		{"Always", "m1 m2", "m1=0 m2=up", "Running +m1"},
		{"OnFailure", "m1 m2", "m1=0 m2=1", "Running +m2"},
		{"OnFailure", "m1 m2", "m1=0 m2=0", "Succeeded"},
		{"Never", "m1 m2", "m1=1 m2=up", "Running"},
		{"Never", "m1 m2", "m1=1 m2=0", "Failed"},
		{"Always", "i1 i2 m", "", "Pending +i1"},
		{"Always", "i1 i2 m", "i1=0 i2=up", "Pending"},
		{"Always", "i1 i2 m", "i1=0 i2=1", "Pending +i2"},
		{"Never", "s i m", "s=up i=1", "Pending -s"},
		{"Never", "s i m", "s=0 i=1", "Failed"},
		{"Never", "s m", "s=starting", "Pending"},
		{"Never", "s i m", "s=1 i=0", "Pending +s +m"},
		{"Never", "s1 s2 m", "s1=up s2=up m=0", "Running -s2"},
		{"Never", "s m", "s=137 m=0", "Succeeded"},
		{"Always", "s m1 m2", "s=up m1=up m2=up deleted", "Running -m1 -m2"},
		{"Always", "m", "m=0 deleted", "Succeeded"},
		{"Always", "m", "deleted", "Failed"},
		{"Always", "i m", "i=0 m=255 rebooted", "Running +i"},
		{"Never", "i m", "i=0 m=255 rebooted", "Failed"},
		{"Never", "i m", "i=0 m=up retagged", "Running -m"},
		{"Always", "m", "m=0 expired", "Failed"},
		{"Never", "m", "m=0 expired", "Succeeded"},
		{"Never", "m", "m=42 rule", "Running +m"},
		{"Never", "m", "m=41 rule", "Failed"},
	} {
		pod, s := newPod(test.policy, test.names), &State{SandboxID: "1", StartTime: epoch}
		for fact := range strings.FieldsSeq(test.has) {
			arrange(pod, s, fact)
		}
		if got := describe(Decide(pod, s, epoch.Add(time.Second))); got != test.want {
			t.Errorf("%s %q with %q: got %q, want %q", test.policy, test.names, test.has, got, test.want)
		}
	}
}

func arrange(pod *corev1.Pod, s *State, fact string) {
	switch name, value, _ := strings.Cut(fact, "="); name {
	case "deleted":
		pod.DeletionTimestamp = &metav1.Time{}
	case "rebooted":
		s.SandboxID = ""
	case "retagged":
		pod.Spec.Containers[0].Image = "b"
	case "expired":
		pod.Spec.ActiveDeadlineSeconds = new(int64(1))
	case "rule":
		pod.Spec.Containers[0].RestartPolicyRules = []corev1.ContainerRestartRule{{Action: "Restart",
			ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: "In", Values: []int32{42}}}}
	default:
		run := begin(s, name, epoch)
		run.Started, run.InPostStart = value == "up", value == "hook"
		var code int32
		if _, err := fmt.Sscan(value, &code); err == nil {
			finish(run, code, epoch)
		}
	}
}

func TestBackOffDoublesToFiveMinutesAndAStableRunClearsIt(t *testing.T) {
	pod, s, now := newPod("Always", "m"), &State{SandboxID: "1"}, epoch
	var waits []time.Duration
	for i := range 12 {
		before := now
		plan := Decide(pod, s, now)
		if len(plan.Start) == 0 {
			now = plan.Wake
			plan = Decide(pod, s, now)
		}
		waits = append(waits, now.Sub(before))
		run := begin(s, "m", now)
		if run.BackOff = plan.Start[0].BackOff; i == 9 {
			now = now.Add(stableRun)
		}
		finish(run, 1, now)
	}
	if got := fmt.Sprint(waits); got != "[0s 0s 10s 20s 40s 1m20s 2m40s 5m0s 5m0s 5m0s 0s 10s]" {
		t.Errorf("waited %s", got)
	}
}

// Under random exits, reboots and a deletion: phases only advance, order holds, a status written
// twice is equal, no restart is forgotten by Recall, and a deleted pod ends.
func TestRandomLives(t *testing.T) {
	rank := map[corev1.PodPhase]int{"Pending": 1, "Running": 2, "Succeeded": 3, "Failed": 3}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		pod := newPod([]corev1.RestartPolicy{"Always", "OnFailure", "Never"}[seed%3], []string{"m", "i m1 m2", "s1 i s2 m"}[random.IntN(3)])
		s, now := &State{SandboxID: "0", StartTime: epoch}, epoch
		for step := range 60 {
			if step == 50 {
				pod.DeletionTimestamp = &metav1.Time{}
			}
			plan := Decide(pod, s, now)
			if rank[plan.Phase] < rank[s.Phase] || s.Finished() && plan.Phase != s.Phase {
				t.Fatalf("seed %d: %s became %s", seed, s.Phase, plan.Phase)
			}
			s.Phase = plan.Phase
			checkStatus(t, seed, pod, s, plan, now)
			for _, order := range plan.Start {
				init := s.Container("i").Current
				early := order.Role == Main && len(pod.Spec.InitContainers) > 0 && (init.SandboxID != s.SandboxID || init.Ended == nil || init.Ended.ExitCode != 0)
				if early || s.Container(order.Container.Name).Running() || plan.Ending {
					t.Fatalf("seed %d: %s may not start now", seed, order.Container.Name)
				}
				begin(s, order.Container.Name, now).BackOff = order.BackOff
			}
			for _, order := range plan.Stop {
				finish(s.Container(order.Container.Name).Current, 143, now)
			}
			reboot := random.IntN(15) == 0
			for c := range Containers(pod) {
				if state := s.Container(c.Name); state.Running() && (reboot || random.IntN(4) == 0) {
					finish(state.Current, random.Int32N(2), now)
				} else if state.Running() {
					state.Current.Started = true
				}
			}
			if now = now.Add(7 * time.Second); reboot {
				s.SandboxID = fmt.Sprint("after", step)
			}
		}
		if !s.Finished() {
			t.Fatalf("seed %d: the deleted pod is still %s", seed, s.Phase)
		}
	}
}

func checkStatus(t *testing.T, seed uint64, pod *corev1.Pod, s *State, plan Plan, now time.Time) {
	report := Report(pod, s, plan, "192.0.2.1")
	pod.Status = Apply(pod, report, now)
	if again := Apply(pod, report, now.Add(time.Hour)); !equality.Semantic.DeepEqual(again, pod.Status) {
		t.Fatalf("seed %d: the same report changes the status again", seed)
	}
	recalled := Recall(&pod.Status)
	for c := range Containers(pod) {
		if s.Finished() && s.Container(c.Name).Running() {
			t.Fatalf("seed %d: %s runs in a finished pod", seed, c.Name)
		}
		if got, want := recalled.Container(c.Name).NextAttempt(), s.Container(c.Name).NextAttempt(); got != want && !s.Finished() {
			t.Fatalf("seed %d: %s is recalled with %d runs, not %d", seed, c.Name, got, want)
		}
	}
}
