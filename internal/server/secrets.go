package server

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"mini/internal/atomicfile"
	"mini/internal/datadir"
	"mini/internal/join"
	"mini/internal/registry"
	"mini/internal/store"
)

// openRegistry writes a new encryption key only once the store has been read without the old
// one, so that a key that is merely missing is never replaced.
func openRegistry(ctx context.Context, dir *datadir.Dir, db store.Store, encrypt bool) (*registry.Registry, error) {
	path := dir.Join(datadir.EncryptionKeyFile)
	text, err := os.ReadFile(path)
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return nil, err
	}
	if missing {
		text = store.NewKey()
	}
	key, err := hex.DecodeString(string(bytes.TrimSpace(text)))
	if err != nil || len(key) != store.KeyBytes {
		return nil, fmt.Errorf("%s is damaged: restore it from a backup", path)
	}
	cipher, err := store.NewCipher(key)
	if err != nil {
		return nil, err
	}
	objects, err := registry.New(ctx, db, registry.Options{Cipher: cipher, Encrypt: encrypt})
	if errors.Is(err, store.ErrWrongKey) {
		return nil, fmt.Errorf("%w: restore %s from a backup", err, path)
	}
	if err == nil && missing {
		err = writePrivate(path, string(text))
	}
	return objects, err
}

// knownToken gives the zero value if none is given and none is kept.
func knownToken(dir *datadir.Dir, given *join.Token) (token join.Token, err error) {
	switch text, err := os.ReadFile(dir.Join(datadir.TokenFile)); {
	case given != nil:
		return *given, nil
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return token, err
	default:
		if token, err = join.ParseToken(string(text)); err != nil {
			return token, fmt.Errorf("%s holds no usable token: remove it to have a new one made, or give --token", dir.Join(datadir.TokenFile))
		}
	}
	return token, nil
}

// loadToken gives the token with which agents join, and keeps it in datadir.TokenFile.
func loadToken(dir *datadir.Dir, given *join.Token, authority *x509.Certificate) (token join.Token, err error) {
	if token, err = knownToken(dir, given); err != nil {
		return token, err
	}
	if token.Secret == "" {
		token.Secret = join.NewSecret()
	}
	token.AuthorityHash = join.HashAuthority(authority)
	return token, writePrivate(dir.Join(datadir.TokenFile), token.Text()+"\n")
}

func writePrivate(path, content string) error {
	if err := atomicfile.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(content), 0o600)
}
