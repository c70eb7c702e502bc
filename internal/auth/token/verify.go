package token

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"mini/internal/auth"
)

// leeway is how long a token outlives its expiry, and an object that finalizers keep past its deletion.
const leeway = time.Minute

const extraPrefix = "authentication.kubernetes.io/"

// Verify gives the user of a token that is meant for the API.
func (i *Issuer) Verify(ctx context.Context, token string) (*auth.User, error) {
	user, _, err := i.Review(ctx, token, nil)
	return user, err
}

// Review gives the user of a token, and those of the audiences that it is meant for. No audiences
// means the API. The token's objects are looked up each time, so it dies with them at once.
func (i *Issuer) Review(ctx context.Context, token string, audiences []string) (*auth.User, []string, error) {
	c, err := i.open(token)
	if err != nil {
		return nil, nil, err
	}
	if len(audiences) == 0 {
		audiences = []string{URL}
	}
	meant, check := c.Audiences, i.boundUser
	if c.Bound == nil {
		meant = []string{URL}
		check = func(ctx context.Context, c *claims) (*auth.User, error) { return i.secretUser(ctx, c, token) }
	}
	shared := slices.DeleteFunc(slices.Clone(audiences), func(audience string) bool { return !slices.Contains(meant, audience) })
	if len(shared) == 0 {
		return nil, nil, fmt.Errorf("token audiences %q is invalid for the target audiences %q", meant, audiences)
	}
	user, err := check(ctx, c)
	if err != nil {
		return nil, nil, err
	}
	return user, shared, nil
}

func (i *Issuer) open(token string) (*claims, error) {
	hash := sha256.Sum256([]byte(token))
	if known, found := i.opened.Get(hash); found {
		return known.(*claims), nil
	}
	c, err := i.key.open(token)
	if err == nil {
		i.opened.Add(hash, c)
	}
	return c, err
}

// boundUser does not look at nbf: this server signed the token, so a date in the future only
// means that its clock has been set back since.
func (i *Issuer) boundUser(ctx context.Context, c *claims) (*auth.User, error) {
	if time.Since(time.Unix(c.Expiry, 0)) > leeway {
		return nil, errors.New("the service account token has expired")
	}
	bound := c.Bound
	err := i.lives(ctx, "serviceaccounts", bound.Namespace, &bound.Account)
	switch {
	case err != nil:
	case bound.Pod != nil:
		err = i.lives(ctx, "pods", bound.Namespace, bound.Pod)
	case bound.Secret != nil:
		err = i.lives(ctx, "secrets", bound.Namespace, bound.Secret)
	case bound.Node != nil:
		err = i.lives(ctx, "nodes", "", bound.Node)
	}
	if err != nil {
		return nil, err
	}
	extra := map[string][]string{extraPrefix + "credential-id": {"JTI=" + c.ID}}
	for kind, ref := range map[string]*reference{"pod": bound.Pod, "node": bound.Node} {
		if ref != nil {
			extra[extraPrefix+kind+"-name"] = []string{ref.Name}
		}
		if ref != nil && ref.UID != "" {
			extra[extraPrefix+kind+"-uid"] = []string{string(ref.UID)}
		}
	}
	return &auth.User{Name: c.Subject, UID: string(bound.Account.UID), Groups: auth.ServiceAccountGroups(bound.Namespace), Extra: extra}, nil
}

func (i *Issuer) lives(ctx context.Context, resource, namespace string, ref *reference) error {
	item, err := i.registry.Item(ctx, i.registry.Kind(corev1.Resource(resource)), namespace, ref.Name)
	if err == nil && item.Meta.GetUID() == ref.UID {
		if deleted := item.Meta.GetDeletionTimestamp(); deleted == nil || time.Since(deleted.Time) <= leeway {
			return nil
		}
	}
	return fmt.Errorf("the service account token has been invalidated: %s %q is gone", resource, ref.Name)
}

func (i *Issuer) secretUser(ctx context.Context, c *claims, token string) (*auth.User, error) {
	if err := i.lives(ctx, "serviceaccounts", c.Namespace, &reference{c.AccountName, c.AccountUID}); err != nil {
		return nil, err
	}
	secret, err := i.get(ctx, "secrets", c.Namespace, c.SecretName)
	if err != nil || secret.GetDeletionTimestamp() != nil ||
		subtle.ConstantTimeCompare(secret.(*corev1.Secret).Data[corev1.ServiceAccountTokenKey], []byte(token)) != 1 {
		return nil, fmt.Errorf("the service account token has been invalidated: the Secret %q no longer holds it", c.SecretName)
	}
	return &auth.User{Name: c.Subject, UID: string(c.AccountUID), Groups: auth.ServiceAccountGroups(c.Namespace)}, nil
}
