package join

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"mini/internal/client"
	"mini/internal/reconcile"
)

// Expiring is a token that is kept in the cluster, in the form of Kubernetes' bootstrap tokens:
// a Secret in kube-system. It is good for joining and for nothing else.
type Expiring struct {
	// Secret begins with the ID.
	ID, Secret  string
	Description string
	// Expires is the zero time for never.
	Expires time.Time
}

const (
	secretPrefix = "bootstrap-token-"
	// keptExpired is how long an agent is still told that its token has expired, rather than that it is wrong.
	keptExpired = 24 * time.Hour
)

// CreateExpiring stores a new token. A lifetime of 0 is for ever.
func CreateExpiring(ctx context.Context, api client.Interface, lifetime time.Duration, description string) (*Expiring, error) {
	random := NewSecret()
	data := map[string]string{"token-id": random[:6], "token-secret": random[6:22], "usage-bootstrap-authentication": "true", "description": description}
	if lifetime > 0 {
		data["expiration"] = time.Now().Add(lifetime + time.Second - 1).UTC().Format(time.RFC3339)
	}
	secret, err := client.Secrets(api).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: secretPrefix + random[:6]},
		Type:       corev1.SecretTypeBootstrapToken, StringData: data,
	})
	if err != nil {
		return nil, err
	}
	return readExpiring(secret), nil
}

// readExpiring gives nil for a Secret that is not a well-formed token.
func readExpiring(secret *corev1.Secret) *Expiring {
	value := func(key string) string { return string(secret.Data[key]) }
	token := &Expiring{ID: value("token-id"), Secret: value("token-id") + "." + value("token-secret"), Description: value("description")}
	if secret.Type != corev1.SecretTypeBootstrapToken || secret.Name != secretPrefix+token.ID || expiringID(token.Secret) == "" ||
		value("usage-bootstrap-authentication") != "true" || secret.DeletionTimestamp != nil {
		return nil
	}
	if text := value("expiration"); text != "" && token.Expires.UnmarshalText([]byte(text)) != nil {
		return nil
	}
	return token
}

// getExpiring gives nil if there is no such token.
func getExpiring(ctx context.Context, api client.Interface, id string) (*Expiring, error) {
	secret, err := client.Secrets(api).Get(ctx, metav1.NamespaceSystem, secretPrefix+id)
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return readExpiring(secret), nil
}

// ListExpiring gives the stored tokens.
func ListExpiring(ctx context.Context, api client.Interface) ([]*Expiring, error) {
	secrets, err := client.Secrets(api).List(ctx, client.Selector{
		Namespace: metav1.NamespaceSystem, Fields: fields.OneTermEqualSelector("type", string(corev1.SecretTypeBootstrapToken)),
	})
	var tokens []*Expiring
	for _, secret := range secrets {
		if token := readExpiring(secret); token != nil {
			tokens = append(tokens, token)
		}
	}
	return tokens, err
}

// DeleteExpiring removes a token, given whole or by its ID, and gives the ID.
func DeleteExpiring(ctx context.Context, api client.Interface, text string) (string, error) {
	id := strings.TrimSpace(text)
	if token, err := ParseToken(text); err == nil {
		id = expiringID(token.Secret)
	}
	if expiringID(id+".0123456789abcdef") == "" {
		return "", errors.New("that is neither an expiring token nor the ID of one: see 'mini token list'")
	}
	err := client.Secrets(api).Delete(ctx, metav1.NamespaceSystem, secretPrefix+id, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("there is no token %s: see 'mini token list'", id)
	}
	return id, err
}

// Sweeper is the loop that removes tokens some time after they have expired.
func Sweeper(api client.Interface) reconcile.Runner {
	return &reconcile.Loop[string]{
		Sources: []reconcile.Source[string]{reconcile.Watch(client.Secrets(api).Metadata(), client.Selector{Namespace: metav1.NamespaceSystem},
			func(_ context.Context, _, secret client.Object, add func(string)) {
				if secret != nil && strings.HasPrefix(secret.GetName(), secretPrefix) {
					add(strings.TrimPrefix(secret.GetName(), secretPrefix))
				}
			})},
		Reconcile: func(ctx context.Context, id string) (time.Duration, error) {
			token, err := getExpiring(ctx, api, id)
			if token == nil || token.Expires.IsZero() {
				return 0, err
			}
			if left := time.Until(token.Expires.Add(keptExpired)); left > 0 {
				return left, nil
			}
			return 0, client.IgnoreNotFound(client.Secrets(api).Delete(ctx, metav1.NamespaceSystem, secretPrefix+id, metav1.DeleteOptions{}))
		},
	}
}
