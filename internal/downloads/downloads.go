// Package downloads makes the server a site from which other machines install mini.
package downloads

import (
	"crypto/ecdsa"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"mini/scripts"
)

const (
	pathPrefix   = "/mini/v1/download/"
	binaryPrefix = "mini-linux-"
)

func architectures() []string { return []string{"amd64", "arm", "arm64"} }

// Ticket lets a machine and the site trust each other. It comes from the serving key alone, so it
// says nothing of any token, and still serves for an upgrade when the token has long expired.
type Ticket struct {
	// Pin names the server's key in the form that curl takes.
	Pin string
	// Pass is the part of the path that keeps strangers out. It is good for nothing else.
	Pass string
}

// NewTicket gives the same ticket for as long as the key lasts.
func NewTicket(key *ecdsa.PrivateKey) (Ticket, error) {
	public, publicErr := x509.MarshalPKIXPublicKey(&key.PublicKey)
	private, privateErr := key.Bytes()
	pin := sha256.Sum256(public)
	mac := hmac.New(sha256.New, private)
	mac.Write([]byte("mini download"))
	return Ticket{"sha256//" + base64.StdEncoding.EncodeToString(pin[:]), hex.EncodeToString(mac.Sum(nil)[:16])}, errors.Join(publicErr, privateErr)
}

// Command gives the shell command that prints the installer of the server at url.
func (t Ticket) Command(url string) string {
	// -k turns off the search for an authority, and leaves the pin in force.
	return fmt.Sprintf("curl -sSfk --noproxy '*' --pinnedpubkey %s %s%s%s/install.sh", t.Pin, url, pathPrefix, t.Pass)
}

// Site serves install.sh, sha256sums.txt and mini-linux-ARCH, as a release's folder has them.
type Site struct {
	Ticket
	// Own is the binary for this architecture, and Folder holds those for others.
	Own, Folder string
}

// Before puts the site in front of the API's handler.
func (s Site) Before(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		rest, ours := strings.CutPrefix(r.URL.Path, pathPrefix)
		pass, name, _ := strings.Cut(rest, "/")
		switch {
		case !ours:
			api.ServeHTTP(w, r)
		case !hmac.Equal([]byte(pass), []byte(s.Pass)):
			http.Error(w, "use the line that 'mini token create' prints", http.StatusUnauthorized)
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "these files can only be read", http.StatusMethodNotAllowed)
		default:
			if err := s.serve(w, r, name); errors.Is(err, fs.ErrNotExist) {
				http.NotFound(w, r)
			} else if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		}
	})
}

func (s Site) serve(w http.ResponseWriter, r *http.Request, name string) (err error) {
	var text string
	switch name {
	case "install.sh":
		// The address that brought the client here works for it, behind NAT too.
		text = scripts.Installer("https://"+r.Host+pathPrefix+s.Pass, s.Pin)
	case "sha256sums.txt":
		if text, err = s.checksums(); err != nil {
			return err
		}
	default:
		file, err := s.open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, "", time.Time{}, file)
		return nil
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
	return nil
}

func (s Site) open(name string) (*os.File, error) {
	switch arch, isBinary := strings.CutPrefix(name, binaryPrefix); {
	case isBinary && arch == runtime.GOARCH:
		return os.Open(s.Own)
	case isBinary && slices.Contains(architectures(), arch):
		return os.Open(filepath.Join(s.Folder, name))
	}
	return nil, fs.ErrNotExist
}

// checksums reads the files each time: that is rare, and the owner may have replaced one.
func (s Site) checksums() (string, error) {
	var lines strings.Builder
	for _, arch := range architectures() {
		file, err := s.open(binaryPrefix + arch)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return "", err
		}
		sum := sha256.New()
		_, err = io.Copy(sum, file)
		if err := errors.Join(err, file.Close()); err != nil {
			return "", err
		}
		fmt.Fprintf(&lines, "%x  %s%s\n", sum.Sum(nil), binaryPrefix, arch)
	}
	return lines.String(), nil
}
