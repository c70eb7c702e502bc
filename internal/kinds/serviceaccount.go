package kinds

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
)

// ServiceAccount describes core/v1 ServiceAccount.
func ServiceAccount() *Kind {
	return &Kind{
		GVK:                 corev1.SchemeGroupVersion.WithKind("ServiceAccount"),
		Resource:            "serviceaccounts",
		Singular:            "serviceaccount",
		ShortNames:          []string{"sa"},
		Namespaced:          true,
		New:                 func() Object { return &corev1.ServiceAccount{} },
		Resident:            true,
		QualifiedFinalizers: true,
		ValidateName:        apivalidation.ValidateServiceAccountName,
		Prepare:             preparing(prepareServiceAccount),
		Columns:             columns(nameColumn(), column("Secrets", "The number of secrets that the account lists."), ageColumn()),
		Row: showing(func(a *corev1.ServiceAccount, now time.Time) []any {
			return []any{a.Name, int64(len(a.Secrets)), since(a.CreationTimestamp.Time, now)}
		}),
	}
}

// prepareServiceAccount keeps only the names of secrets, so that none points into another namespace.
func prepareServiceAccount(account, _ *corev1.ServiceAccount) {
	for i, secret := range account.Secrets {
		account.Secrets[i] = corev1.ObjectReference{Name: secret.Name}
	}
}
