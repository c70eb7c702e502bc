package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"mini/internal/server"
	"mini/internal/status"
	"mini/internal/store"
)

func addQuotaFlag(flags *pflag.FlagSet, quota *int64) {
	*quota = server.DefaultStoreQuota
	flags.Var(parsed(quota, "size", resource.NewQuantity(*quota, resource.BinarySI).String(), parseQuota),
		"store-quota", "size of all objects past which new ones are refused, or 0 for no limit")
}

func parseQuota(text string) (int64, error) {
	size, err := resource.ParseQuantity(text)
	if bytes := size.AsApproximateFloat64(); err != nil || bytes != 0 && (bytes < 1<<20 || bytes > 1<<40) {
		return 0, errors.New("want a size from 1Mi to 1Ti, such as 512Mi, or 0 for no limit")
	}
	return size.Value(), nil
}

func describeStore(report *status.Store) string {
	if report.QuotaBytes == 0 {
		return store.InMiB(report.Bytes)
	}
	return fmt.Sprintf("%s, with %s of objects; the quota is %s", store.InMiB(report.Bytes), store.InMiB(report.UsedBytes), store.InMiB(report.QuotaBytes))
}

func describeDatastore(report *status.Datastore) string {
	return fmt.Sprintf("etcd at %s, %s, with %s of objects", report.Endpoint, either(report.Connected, "connected", "not connected"), store.InMiB(report.UsedBytes))
}
