package image

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// errAbandoned tells those who wait for a shared pull that its owner no longer wants it.
var errAbandoned = errors.New("the pull was abandoned")

// Pull asks the registry what a name stands for now, and downloads the layers that the store
// lacks. It tries each credential in turn, and then none. Concurrent callers share the work.
func (s *Store) Pull(ctx context.Context, name string, credentials []Credential) (*Image, error) {
	ref, err := ParseReference(name)
	if err != nil {
		return nil, err
	}
	key := ref.String()
	for _, credential := range credentials {
		key += " " + credential.fingerprint(ref.Repository())
	}
	for ctx.Err() == nil {
		shared := s.pulls.DoChan(key, func() (any, error) {
			image, err := s.pullWithAny(ctx, ref, credentials)
			if err != nil && ctx.Err() != nil {
				err = errAbandoned
			}
			return image, err
		})
		select {
		case <-ctx.Done():
		case result := <-shared:
			if result.Err == nil {
				return result.Val.(*Image), nil
			} else if !errors.Is(result.Err, errAbandoned) {
				return nil, fmt.Errorf("pull %s: %w", ref, result.Err)
			}
		}
	}
	return nil, fmt.Errorf("pull %s: %w", ref, ctx.Err())
}

func (s *Store) pullWithAny(ctx context.Context, ref Reference, credentials []Credential) (*Image, error) {
	var first error
	for _, credential := range append(slices.Clone(credentials), Credential{}) {
		image, err := s.pullAs(ctx, ref, credential)
		// Many registries answer 404 for what the caller may not see.
		var refusal *transport.Error
		if !errors.As(err, &refusal) || !slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, refusal.StatusCode) {
			return image, err
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}

func (s *Store) pullAs(ctx context.Context, ref Reference, credential Credential) (*Image, error) {
	remote, err := connect(ctx, ref, credential, s.options)
	if err != nil {
		return nil, err
	}
	defer remote.close()
	login := ""
	if credential != (Credential{}) {
		login = credential.fingerprint(ref.Repository())
	}
	// Docker Hub does not count a HEAD request against its limit on pulls.
	if known := s.index.Load().Names[ref.String()]; known.Digest != "" && remote.currentDigest() == known.Digest {
		present := false
		image, err := s.record(ref, func(x *index) {
			// It may have been removed while the registry was asked.
			if _, present = x.Images[known.ID]; present {
				x.bind(ref, known.ID, login, known.Digest)
			}
		})
		if present {
			return image, err
		}
	}
	top, digest, err := remote.topManifest()
	if err != nil {
		return nil, err
	}
	chosen, chosenDigest, err := choose(remote, top, digest, s.platforms, 0)
	if err != nil {
		return nil, err
	}
	image, err := planManifest(remote, chosen)
	if err != nil {
		return nil, err
	}
	work, err := s.newBatch()
	if err != nil {
		return nil, err
	}
	var result *Image
	if err = s.download(ctx, work, image); err == nil {
		result, err = s.record(ref, func(x *index) {
			x.add(image.id, image.record)
			x.bind(ref, image.id, login, digest, chosenDigest)
		})
	}
	// On a poor link each attempt must build on the last, so whole layers outlast a broken download.
	work.close(err != nil && !errors.Is(err, errDownload) && ctx.Err() == nil)
	return result, err
}

func (s *Store) download(ctx context.Context, work *batch, image *plan) error {
	work.pin(image)
	s.countDownloads(ctx, image)
	for position, name := range image.record.Layers {
		unlock, err := s.lockLayer(ctx, name)
		if err != nil {
			return err
		}
		if err = work.stage(ctx, image, position); err == nil {
			err = work.commit()
		}
		unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// record changes the index, and describes ref as that change left it.
func (s *Store) record(ref Reference, change func(*index)) (*Image, error) {
	var changed *index
	if err := s.update(func(x *index) { change(x); changed = x }); err != nil {
		return nil, err
	}
	return s.describeNamed(changed, ref), nil
}
