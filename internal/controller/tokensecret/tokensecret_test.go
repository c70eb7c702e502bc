package tokensecret

import (
	"path/filepath"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"

	"mini/internal/auth/token"
	"mini/internal/client"
	"mini/internal/reconcile"
	"mini/internal/testenv/cluster"
	"mini/internal/testenv/fixture"
)

func TestATokenIsGoodWhileItsSecretHoldsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cluster.New(t)
		issuer, err := token.NewIssuer(filepath.Join(t.TempDir(), "key"), c.Registry)
		fixture.Must(t, err)
		c.Go("tokensecret", func(c client.Interface) reconcile.Runner { return New(c, issuer, []byte("PEM")) })
		secrets, accounts := client.Secrets(c), client.ServiceAccounts(c)
		ask := func(name, account string, kind corev1.SecretType) *corev1.Secret {
			secret := &corev1.Secret{ObjectMeta: fixture.Meta(name), Type: kind}
			secret.Annotations = map[string]string{corev1.ServiceAccountNameKey: account}
			return fixture.Create(t, secrets, secret)
		}
		held := func(secret *corev1.Secret) string {
			fixture.Settle()
			return string(fixture.Current(t, secrets, secret).Data["token"])
		}
		userOf := func(token string) string {
			if user, err := issuer.Verify(t.Context(), token); err == nil {
				return user.Name
			}
			return ""
		}
		const appUser, kind = "system:serviceaccount:default:app", corev1.SecretTypeServiceAccountToken
		app := fixture.Create(t, accounts, &corev1.ServiceAccount{ObjectMeta: fixture.Meta("app")})
		one, two, early := ask("one", "app", kind), ask("two", "app", kind), ask("early", "default", kind)
		ask("lost", "none", kind)
		fixture.Same(t, "of another type", held(ask("plain", "app", "")), "")

		first := held(one)
		fixture.Same(t, "user", userOf(first), appUser)
		filled := fixture.Current(t, secrets, one)
		fixture.Same(t, "beside the token", []string{string(filled.Data["ca.crt"]), string(filled.Data["namespace"]), filled.Annotations[corev1.ServiceAccountUIDKey]},
			[]string{"PEM", "default", string(app.UID)})

		fixture.Edit(t, secrets, one, func(s *corev1.Secret) { delete(s.Data, "token") })
		second := held(one)
		fixture.Same(t, "after renewal", []string{userOf(first), userOf(second)}, []string{"", appUser})
		fixture.Delete(t, secrets, one, "")
		fixture.Same(t, "without the Secret", userOf(second), "")

		other := held(two)
		fixture.Delete(t, accounts, app, "")
		fixture.Same(t, "without the account", userOf(other), "")
		fixture.Create(t, accounts, &corev1.ServiceAccount{ObjectMeta: fixture.Meta("default")})
		fixture.Same(t, "asked before its account", userOf(held(early)), "system:serviceaccount:default:default")
		fixture.Same(t, "left", fixture.Names(t, secrets), []string{"early", "plain"})
	})
}
