// Package token issues and checks the tokens of service accounts.
package token

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"mini/internal/registry"
)

const (
	// URL names the issuer, and is the audience of tokens for the API itself.
	URL = "https://kubernetes.default.svc.cluster.local"
	// KeySetPath is where the API serves the public key.
	KeySetPath = "/openid/v1/jwks"

	secretIssuer     = "kubernetes/serviceaccount"
	rememberedTokens = 256
)

// Issuer holds the signing key.
type Issuer struct {
	key      *key
	registry *registry.Registry
	// opened holds claims by their token's hash: a signature takes a small board milliseconds to check.
	opened *lru.Cache
}

// NewIssuer reads the key from a file, which it creates if there is none.
func NewIssuer(keyFile string, r *registry.Registry) (*Issuer, error) {
	key, err := loadKey(keyFile)
	if err != nil {
		return nil, err
	}
	return &Issuer{key: key, registry: r, opened: lru.New(rememberedTokens)}, nil
}

// claims have Kubernetes' names, which other programs read. A token has either Bound or the
// fields after it.
type claims struct {
	Issuer    string   `json:"iss"`
	Subject   string   `json:"sub"`
	Audiences []string `json:"aud,omitempty"`
	ID        string   `json:"jti,omitempty"`
	IssuedAt  int64    `json:"iat,omitempty"`
	NotBefore int64    `json:"nbf,omitempty"`
	Expiry    int64    `json:"exp,omitempty"`
	Bound     *binding `json:"kubernetes.io,omitempty"`

	Namespace   string    `json:"kubernetes.io/serviceaccount/namespace,omitempty"`
	SecretName  string    `json:"kubernetes.io/serviceaccount/secret.name,omitempty"`
	AccountName string    `json:"kubernetes.io/serviceaccount/service-account.name,omitempty"`
	AccountUID  types.UID `json:"kubernetes.io/serviceaccount/service-account.uid,omitempty"`
}

// binding names the objects with which a token dies. Beside a pod, the node is only information.
type binding struct {
	Namespace string     `json:"namespace"`
	Account   reference  `json:"serviceaccount"`
	Pod       *reference `json:"pod,omitempty"`
	Secret    *reference `json:"secret,omitempty"`
	Node      *reference `json:"node,omitempty"`
	WarnAfter int64      `json:"warnafter,omitempty"`
}

type reference struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid,omitempty"`
}

func referTo(obj registry.Object) *reference { return &reference{obj.GetName(), obj.GetUID()} }

func (i *Issuer) get(ctx context.Context, resource, namespace, name string) (registry.Object, error) {
	return i.registry.Get(ctx, i.registry.Kind(corev1.Resource(resource)), namespace, name)
}

// ForSecret gives a token that never expires, and is good for as long as the named Secret holds it.
func (i *Issuer) ForSecret(account *corev1.ServiceAccount, secretName string) (string, error) {
	return i.key.sign(&claims{
		Issuer: secretIssuer, Subject: registry.ServiceAccountUser(account.Namespace, account.Name),
		Namespace: account.Namespace, SecretName: secretName, AccountName: account.Name, AccountUID: account.UID,
	})
}
