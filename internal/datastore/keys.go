package datastore

import (
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"mini/internal/atomicfile"
	"mini/internal/datadir"
	"mini/internal/pki"
	"mini/internal/store"
)

// Keys are the files that all servers have in common, by their path in a data directory.
type Keys map[string][]byte

func authorities() []string { return []string{"server-ca", "client-ca", "request-header-ca"} }

func bareKeys() []string { return []string{datadir.ServiceKeyFile, datadir.ServingKeyFile} }

func keyFiles() []string {
	names := append(bareKeys(), datadir.EncryptionKeyFile)
	for _, name := range authorities() {
		names = append(names, datadir.TLSFolder+"/"+name+".key", datadir.TLSFolder+"/"+name+".crt")
	}
	return names
}

// ReadKeys gives those that a data directory has.
func ReadKeys(dataDir string) (Keys, error) {
	keys := Keys{}
	for _, name := range keyFiles() {
		if content, err := os.ReadFile(filepath.Join(dataDir, name)); err == nil {
			keys[name] = content
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return keys, nil
}

// CompleteKeys makes those that a data directory lacks, and gives them all.
func CompleteKeys(dataDir string) (Keys, error) {
	for _, name := range authorities() {
		if _, err := pki.LoadAuthority(filepath.Join(dataDir, datadir.TLSFolder), name); err != nil {
			return nil, err
		}
	}
	for _, name := range bareKeys() {
		if _, err := pki.LoadKey(filepath.Join(dataDir, name)); err != nil {
			return nil, err
		}
	}
	if _, err := os.Stat(filepath.Join(dataDir, datadir.EncryptionKeyFile)); errors.Is(err, fs.ErrNotExist) {
		if err := (Keys{datadir.EncryptionKeyFile: store.NewKey()}).write(dataDir); err != nil {
			return nil, err
		}
	}
	return ReadKeys(dataDir)
}

// write leaves out what is not among the shared files, which a later release may have added.
func (k Keys) write(dataDir string) error {
	for _, name := range keyFiles() {
		if path := filepath.Join(dataDir, name); k[name] != nil {
			if err := errors.Join(atomicfile.MkdirAll(filepath.Dir(path), 0o700), atomicfile.Write(path, k[name], 0o600)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Cluster is for the field of that name in a Note.
func (k Keys) Cluster() string { return fmt.Sprintf("%x", sha256.Sum256(k[datadir.AuthorityFile])) }

// charter is the Keys as JSON, under AES-256-GCM with a key that PBKDF2-SHA256 derives from the token's secret.
type charter struct {
	Salt   []byte `json:"salt"`
	Rounds int    `json:"rounds"`
	Sealed []byte `json:"sealed"`
}

const (
	// rounds slows whoever has a backup of etcd and guesses at a token that a person chose.
	rounds     = 200_000
	mostRounds = 100 * rounds
)

func (c charter) cipher(secret string) (cipher.AEAD, error) {
	key, err := pbkdf2.Key(sha256.New, secret, c.Salt, c.Rounds, sha256.Size)
	if err != nil {
		return nil, err
	}
	return store.NewCipher(key)
}

// Seal gives the charter to found a datastore with.
func (k Keys) Seal(secret string) ([]byte, error) {
	c := charter{Salt: make([]byte, 16), Rounds: rounds}
	_, _ = rand.Read(c.Salt)
	aead, cipherErr := c.cipher(secret)
	plain, err := json.Marshal(k)
	if err := errors.Join(cipherErr, err); err != nil {
		return nil, err
	}
	c.Sealed = aead.Seal(nil, nil, plain, nil)
	return json.Marshal(c)
}

// ErrWrongToken is in the error of a server that cannot open the keys.
var ErrWrongToken = errors.New("the token is not that of the cluster in the datastore")

func unseal(content []byte, secret string) (keys Keys, err error) {
	var c charter
	if json.Unmarshal(content, &c) != nil || c.Rounds < 1 || c.Rounds > mostRounds {
		return nil, fmt.Errorf("the keys in the datastore are %w: restore a snapshot to an empty one", store.ErrDamaged)
	}
	aead, err := c.cipher(secret)
	if err != nil {
		return nil, err
	}
	plain, err := aead.Open(nil, nil, c.Sealed, nil)
	if err != nil {
		return nil, fmt.Errorf("%w: %s", ErrWrongToken, whereTheTokenIs)
	}
	return keys, json.Unmarshal(plain, &keys)
}

const whereTheTokenIs = "give --token the content of server/node-token in the data directory of another server"
