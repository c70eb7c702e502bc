package apiserver

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"mini/internal/registry"
)

func (c *call) contentType() string {
	mediaType, _, _ := strings.Cut(c.r.Header.Get("Content-Type"), ";")
	return cmp.Or(strings.ToLower(strings.TrimSpace(mediaType)), runtime.ContentTypeJSON)
}

func (c *call) readBody() ([]byte, error) {
	control := http.NewResponseController(c.w)
	_ = control.SetReadDeadline(time.Now().Add(requestTimeout))
	defer func() { _ = control.SetReadDeadline(time.Time{}) }()

	body, err := io.ReadAll(io.LimitReader(c.r.Body, registry.MaxBodyBytes+1))
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("cannot read the body: %v", err))
	}
	if len(body) > registry.MaxBodyBytes {
		// A client that is still sending when the connection closes sees a reset, not the answer.
		_, _ = io.CopyN(io.Discard, c.r.Body, 4*registry.MaxBodyBytes)
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", registry.MaxBodyBytes))
	}
	return body, nil
}

func (c *call) decode(body []byte, into runtime.Object, decoder registry.Decoder) error {
	switch mediaType := c.contentType(); {
	case mediaType == runtime.ContentTypeJSON:
		return decoder.JSON(body, into)
	case mediaType == runtime.ContentTypeYAML:
		return decoder.YAML(body, into)
	case mediaType == runtime.ContentTypeProtobuf && isProtobuf(into):
		return decodeProtobuf(body, into)
	}
	return unsupportedMediaType(runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf)
}

// readObject decodes the body, which must be of one kind or not say.
func (c *call) readObject(into runtime.Object, want schema.GroupVersionKind) error {
	body, err := c.readBody()
	if err != nil {
		return err
	}
	err = c.decode(body, into, c.decoder())
	got := into.GetObjectKind().GroupVersionKind()
	switch {
	case got.Version != "" && got.GroupVersion() != want.GroupVersion():
		return apierrors.NewBadRequest(fmt.Sprintf("the API version in the data (%s) does not match the expected API version (%s)", got.GroupVersion(), want.GroupVersion()))
	case got.Kind != "" && got.Kind != want.Kind:
		err = errors.New("the kind does not match the URL")
	}
	if err != nil {
		return badBody(err, fmt.Sprintf("%s in version %q cannot be handled as a %s", cmp.Or(got.Kind, want.Kind), want.Version, want.Kind))
	}
	return nil
}

func badBody(err error, summary string) error {
	if _, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus {
		return err
	}
	return apierrors.NewBadRequest(fmt.Sprintf("%s: %v", summary, err))
}
