package node

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestATokenIsRenewedInTimeAndOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, online := time.Now(), true
		issue := func(_ context.Context, _, _ string, request *authenticationv1.TokenRequest) (*authenticationv1.TokenRequest, error) {
			if !online {
				return nil, errCut
			}
			request.Status.Token = fmt.Sprint(request.Spec.BoundObjectRef.UID, " at ", time.Since(began))
			return request, nil
		}
		tokens, pod := podTokens{}, &corev1.Pod{}
		pod.UID = "u"
		for _, step := range []struct {
			wait   time.Duration
			online bool
			want   string
			due    time.Duration
		}{
			{0, true, "u at 0s", 8 * time.Minute},
			{7 * time.Minute, true, "u at 0s", 8 * time.Minute},
			{time.Minute, false, "u at 0s", 8*time.Minute + tokenRetry},
			{time.Minute, true, "u at 9m0s", 17 * time.Minute},
		} {
			time.Sleep(step.wait)
			online = step.online
			got := must(tokens.get(t.Context(), issue, pod, &corev1.ServiceAccountTokenProjection{ExpirationSeconds: new(int64(600))}))
			if due := tokens.due().Sub(began); got != step.want || due != step.due {
				t.Errorf("after %v: %q, due at %v; want %q, %v", time.Since(began), got, due, step.want, step.due)
			}
		}
	})
}
