package registry

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"

	yamlstream "go.yaml.in/yaml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// Decoder reads what users write. Unknown and repeated fields are treated as Validation says:
// Ignore, Strict, or Warn, which is the default.
type Decoder struct {
	Validation string
	Warn       func(message string)
}

// JSON decodes data into a pointer.
func (d Decoder) JSON(data []byte, into any) error {
	data = withoutByteOrderMark(data)
	if err := checkUTF8(data); err != nil {
		return err
	}
	if err := CheckExponents(data, into, kjson.UnmarshalCaseSensitivePreserveInts); err != nil {
		return err
	}
	faults, err := kjson.UnmarshalStrict(data, into)
	if err != nil {
		return err
	}
	return d.complain(faults...)
}

// YAML decodes data, which may be JSON, into a pointer.
func (d Decoder) YAML(data []byte, into any) error {
	data = withoutByteOrderMark(data)
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) && kjson.UnmarshalCaseSensitivePreserveInts(data, &struct{}{}) == nil {
		// The YAML parser refuses some JSON, such as escaped surrogate pairs.
		return d.JSON(data, into)
	}
	if err := checkUTF8(data); err != nil {
		return err
	}
	data, err := onlyDocument(data)
	if err != nil {
		return err
	}
	converted, repeated := yaml.YAMLToJSONStrict(data)
	if repeated != nil {
		if converted, err = yaml.YAMLToJSON(data); err != nil {
			return err
		}
		if err := d.complain(repeated); err != nil {
			return err
		}
	}
	if len(converted) > MaxBodyBytes {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d, and the YAML expands to more", MaxBodyBytes))
	}
	return d.JSON(converted, into)
}

// checkUTF8 is there because the JSON parser silently replaces what it cannot read.
func checkUTF8(data []byte) error {
	if utf8.Valid(data) {
		return nil
	}
	number := 1
	for line := range bytes.Lines(data) {
		if !utf8.Valid(line) {
			break
		}
		number++
	}
	return fmt.Errorf("line %d is not UTF-8: save the file in that encoding", number)
}

// preamble matches the comments and empty documents with which generated files begin.
var preamble = regexp.MustCompile(`\A(?:(?:---)?(?:[ \t]+#[^\r\n]*|[ \t]*)\r?\n|#[^\r\n]*\r?\n)*`)

// onlyDocument makes the one document with content the first, which is all that the converter
// reads, and refuses a second. Lines keep their numbers.
func onlyDocument(data []byte) ([]byte, error) {
	if !bytes.Contains(data, []byte("---")) {
		return data, nil
	}
	skipped := preamble.Find(data)
	data = append(bytes.Repeat([]byte("\n"), bytes.Count(skipped, []byte("\n"))), data[len(skipped):]...)
	documents := yamlstream.NewDecoder(bytes.NewReader(data))
	for first := true; ; first = false {
		var content presence
		switch err := documents.Decode(&content); {
		case errors.Is(err, io.EOF):
			return data, nil
		case err != nil:
			return nil, err
		case bool(content) && !first:
			return nil, errors.New("the body holds more than one YAML document: send one in each request, or use kubectl apply")
		}
	}
}

// presence notes that a document is not empty, without expanding it.
type presence bool

func (p *presence) UnmarshalYAML(func(any) error) error {
	*p = true
	return nil
}

// MaxBodyBytes limits what one request may carry.
const MaxBodyBytes = 3 << 20

func (d Decoder) complain(faults ...error) error {
	switch {
	case len(faults) == 0 || d.Validation == metav1.FieldValidationIgnore:
	case d.Validation == metav1.FieldValidationStrict:
		return runtime.NewStrictDecodingError(faults)
	case d.Warn != nil:
		for _, fault := range faults {
			d.Warn(fault.Error())
		}
	}
	return nil
}

// withoutByteOrderMark gives plain UTF-8 for text as Windows editors and shells save it.
func withoutByteOrderMark(data []byte) []byte {
	if len(data) == 0 || data[0] < 0xef {
		return data
	}
	if plain, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		return plain
	}
	return data
}
