package remote

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 5 * time.Second
	// A watch lasts between one and two of these.
	watchSeconds = 3000
)

// follow keeps a mirror current until ctx ends or the server refuses.
func (c *Client) follow(ctx context.Context, e endpoint, m *mirror) error {
	version := ""
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		began, from := time.Now(), version
		err := c.catchUp(ctx, e, m, &version)
		switch {
		case apierrors.IsResourceExpired(err), apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
			version = ""
		case apierrors.IsForbidden(err), apierrors.IsBadRequest(err), apierrors.IsNotFound(err):
			return err
		}
		if time.Since(began) > time.Second || version != from && version != "" {
			pause = firstRetry
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

// catchUp lists if there is no version to go on from, and then watches. It asks for no bookmarks,
// which on an idle link would cost more than the listing that they now and then spare.
func (c *Client) catchUp(ctx context.Context, e endpoint, m *mirror, version *string) error {
	if *version == "" {
		objects, listed, err := c.list(ctx, e)
		if err != nil {
			return err
		}
		m.replace(objects)
		*version = listed
	}
	query := e.Query()
	query.Set("watch", "1")
	query.Set("resourceVersion", *version)
	query.Set("timeoutSeconds", strconv.Itoa(watchSeconds+rand.N(watchSeconds)))
	e.RawQuery = query.Encode()
	response, err := c.send(ctx, http.MethodGet, e, nil, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for {
		event, err := readEvent(response.Body)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if watch.EventType(event.Type) == watch.Error {
			failure := &apierrors.StatusError{}
			if err := decode(event.Object.Raw, &failure.ErrStatus); err != nil {
				return err
			}
			return failure
		}
		obj := e.kind.New()
		if err := decode(event.Object.Raw, obj); err != nil {
			return err
		}
		if *version = obj.GetResourceVersion(); watch.EventType(event.Type) == watch.Deleted {
			m.set(keyOf(obj), nil)
		} else {
			m.set(keyOf(obj), obj)
		}
	}
}
