// Package tokensecret fills in Secrets of the type kubernetes.io/service-account-token, and
// deletes those whose account is gone.
package tokensecret

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"mini/internal/auth/token"
	"mini/internal/client"
	"mini/internal/reconcile"
)

const defaultAccount = "default"

type controller struct {
	client    client.Interface
	issuer    *token.Issuer
	authority []byte
}

func tokensIn(namespace string) client.Selector {
	return client.Selector{Namespace: namespace, Fields: fields.OneTermEqualSelector("type", string(corev1.SecretTypeServiceAccountToken))}
}

// New gives the loop, for an authority in PEM.
func New(c client.Interface, issuer *token.Issuer, authority []byte) reconcile.Runner {
	t := &controller{c, issuer, authority}
	// A key without a name stands for all the tokens of a namespace.
	accountChanged := func(_ context.Context, old, account client.Object, add func(reconcile.Key)) {
		switch {
		case old == nil && account.GetName() == defaultAccount:
			add(reconcile.Key{Namespace: account.GetNamespace()})
		case old != nil && (account == nil || account.GetUID() != old.GetUID()):
			add(reconcile.Key{Namespace: old.GetNamespace()})
		}
	}
	return &reconcile.Loop[reconcile.Key]{
		Sources: []reconcile.Source[reconcile.Key]{
			reconcile.Each(client.Secrets(c), tokensIn("")),
			reconcile.Watch(client.ServiceAccounts(c).Metadata(), client.Selector{}, accountChanged),
		},
		Reconcile: t.reconcile,
	}
}

func (t *controller) reconcile(ctx context.Context, key reconcile.Key) (time.Duration, error) {
	selector := tokensIn(key.Namespace)
	if key.Name != "" {
		selector.Fields = fields.AndSelectors(selector.Fields, fields.OneTermEqualSelector("metadata.name", key.Name))
	}
	secrets, err := client.Secrets(t.client).List(ctx, selector)
	for _, secret := range secrets {
		if failure := client.IgnoreNotFound(t.sync(ctx, secret)); failure != nil {
			err = failure
		}
	}
	return 0, err
}

func (t *controller) sync(ctx context.Context, secret *corev1.Secret) error {
	secrets := client.Secrets(t.client)
	account, err := client.ServiceAccounts(t.client).Get(ctx, secret.Namespace, secret.Annotations[corev1.ServiceAccountNameKey])
	switch uid := secret.Annotations[corev1.ServiceAccountUIDKey]; {
	case secret.DeletionTimestamp != nil:
		return nil
	case apierrors.IsNotFound(err) && uid == "" && secret.Annotations[corev1.ServiceAccountNameKey] == defaultAccount:
		// That account is about to appear, and a file that holds both a namespace and its token should apply.
		return nil
	case apierrors.IsNotFound(err), err == nil && uid != "" && uid != string(account.UID):
		return secrets.Delete(ctx, secret.Namespace, secret.Name, client.Only(secret))
	case err != nil:
		return err
	}
	filled := secret.DeepCopy()
	filled.Annotations[corev1.ServiceAccountUIDKey] = string(account.UID)
	filled.Data = map[string][]byte{corev1.ServiceAccountNamespaceKey: []byte(secret.Namespace)}
	maps.Copy(filled.Data, secret.Data)
	filled.Data[corev1.ServiceAccountRootCAKey] = t.authority
	if len(filled.Data[corev1.ServiceAccountTokenKey]) == 0 {
		signed, err := t.issuer.ForSecret(account, secret.Name)
		if err != nil {
			return err
		}
		filled.Data[corev1.ServiceAccountTokenKey] = []byte(signed)
	}
	if !equality.Semantic.DeepEqual(filled, secret) {
		_, err = secrets.Update(ctx, filled)
	}
	return err
}
