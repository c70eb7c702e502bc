package registry

import (
	"bytes"
	"fmt"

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
	converted, repeated := yaml.YAMLToJSONStrict(data)
	if repeated != nil {
		var err error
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
