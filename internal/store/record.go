package store

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"

	"k8s.io/apimachinery/pkg/util/json"
)

// A record is an object as a back end keeps it:
//
//	byte  0     encoding: 1 Kubernetes protobuf, 2 JSON
//	byte  1     encryption: 0 none, 1 AES-256-GCM
//	bytes 2-9   revision, big-endian
//	bytes 10-13 CRC-32C of the key, bytes 0-9 and the payload, big-endian
//	bytes 14-   payload: the object without its resourceVersion
//
// An encrypted payload is the nonce, the ciphertext and the tag. It is bound to "COLLECTION/KEY",
// so that a record cannot be passed off as another.
const (
	encodingProtobuf = 1
	encodingJSON     = 2
	encryptionNone   = 0
	encryptionAESGCM = 1
	checksumOffset   = 10
	headerBytes      = 14
)

// payload is an encoded object.
type payload struct {
	encoding byte
	data     []byte
}

type protobufObject interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

func encode(obj Object) (p payload, err error) {
	obj.SetResourceVersion("")
	if message, ok := obj.(protobufObject); ok {
		p.encoding = encodingProtobuf
		p.data, err = message.Marshal()
	} else {
		p.encoding = encodingJSON
		p.data, err = json.Marshal(obj)
	}
	if len(p.data) > MaxObjectBytes {
		return p, ErrTooLarge
	}
	return p, err
}

func (c *Collection) unmarshal(p payload) (Object, error) {
	if p.encoding == encodingProtobuf && c.Unmarshal != nil {
		return c.Unmarshal(p.data)
	}
	obj := c.New()
	switch message, typed := obj.(protobufObject); {
	case p.encoding == encodingProtobuf && typed:
		return obj, message.Unmarshal(p.data)
	case p.encoding == encodingJSON:
		return obj, json.Unmarshal(p.data, obj)
	}
	return nil, fmt.Errorf("unknown encoding %d", p.encoding)
}

func (c *Collection) decode(p payload, revision int64) (Object, error) {
	obj, err := c.unmarshal(p)
	if err != nil {
		return nil, err
	}
	// Set before the object is shared, or apimachinery's encoders would write to it.
	if !c.GVK.Empty() {
		obj.GetObjectKind().SetGroupVersionKind(c.GVK)
	}
	if c.Loaded != nil {
		c.Loaded(obj)
	}
	obj.SetResourceVersion(strconv.FormatInt(revision, 10))
	return obj, nil
}

func checksum(key string, record []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	sum := crc32.Update(0, table, []byte(key))
	sum = crc32.Update(sum, table, record[:checksumOffset])
	return crc32.Update(sum, table, record[headerBytes:])
}

func (c *Collection) wrap(key string, revision int64, p payload) []byte {
	record := make([]byte, headerBytes, headerBytes+len(p.data))
	record[0], record[1] = p.encoding, encryptionNone
	binary.BigEndian.PutUint64(record[2:], uint64(revision))
	if c.Encrypt {
		record[1] = encryptionAESGCM
		record = c.Cipher.Seal(record, nil, p.data, []byte(c.Name+"/"+key))
	} else {
		record = append(record, p.data...)
	}
	binary.BigEndian.PutUint32(record[checksumOffset:], checksum(key, record))
	return record
}

// ErrDamaged means that what is stored is not what was written.
var ErrDamaged = errors.New("damaged")

// CheckRecord verifies a record's checksum, which needs no key, and gives its revision.
func CheckRecord(key string, record []byte) (revision int64, err error) {
	if len(record) < headerBytes || binary.BigEndian.Uint32(record[checksumOffset:]) != checksum(key, record) {
		return 0, fmt.Errorf("it is %w: its checksum is wrong", ErrDamaged)
	}
	return int64(binary.BigEndian.Uint64(record[2:])), nil
}

// RecordHeader gives the start of a record, which has its revision and checksum and so stands for all of it.
func RecordHeader(record []byte) []byte { return record[:min(len(record), headerBytes)] }

func (c *Collection) unwrap(key string, record []byte) (p payload, revision int64, err error) {
	if revision, err = CheckRecord(key, record); err != nil {
		return p, 0, err
	}
	p = payload{encoding: record[0], data: record[headerBytes:]}
	switch {
	case record[1] == encryptionNone:
	case record[1] != encryptionAESGCM:
		err = fmt.Errorf("unknown encryption %d", record[1])
	case c.Cipher == nil:
		err = ErrWrongKey
	default:
		if p.data, err = c.Cipher.Open(nil, nil, p.data, []byte(c.Name+"/"+key)); err != nil {
			err = ErrWrongKey
		}
	}
	return p, revision, err
}

// KeyBytes is the length of a key for NewCipher.
const KeyBytes = 32

// NewKey gives the content of a key file: a random key in hexadecimal, on one line.
func NewKey() []byte {
	key := make([]byte, KeyBytes)
	_, _ = rand.Read(key)
	return fmt.Appendf(nil, "%x\n", key)
}

// NewCipher gives a Collection's Cipher.
func NewCipher(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
