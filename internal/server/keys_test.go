package server

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"

	"mini/internal/datadir"
	"mini/internal/pki"
	"mini/internal/reconcile"
)

func TestTheAdministratorsCertificateIsRenewedWhileRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const year = 365 * 24 * time.Hour
		time.Sleep(30 * year)
		dir, err := datadir.Open(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		defer dir.Close()
		s := &server{Config: Config{Kubeconfig: dir.Join("kubeconfig"), KubeconfigMode: 0o600, Port: 6443}, dir: dir, log: logrus.New()}
		if s.keys, err = loadKeys(dir, s.Config); err != nil {
			t.Fatal(err)
		}
		go func() { _ = s.renewCertificates(t.Context(), reconcile.NewHealth("test", s.log)) }()
		time.Sleep(4 * year)
		if _, err := os.Stat(s.Kubeconfig); err == nil {
			t.Error("written before it was due")
		}
		time.Sleep(7 * year)
		content, _ := os.ReadFile(s.Kubeconfig)
		access, err := pki.ReadKubeconfig(content)
		if err != nil {
			t.Fatal(err)
		}
		if left := time.Until(access.TLS.Certificates[0].Leaf.NotAfter); left < 5*year {
			t.Errorf("%v left", left)
		}
	})
}
