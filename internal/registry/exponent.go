package registry

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/api/resource"
	kjson "sigs.k8s.io/json"
)

// maxExponentDigits keeps out quantities such as 1e-2000000000, which apimachinery would spend
// hours and gigabytes working out in full.
const maxExponentDigits = 3

// CheckExponents refuses data that gives a quantity an absurd exponent. Text of that shape is
// fine elsewhere (1e23456 may be a commit), so it spoils each such text in a copy and lets decode,
// aimed at a blank object of into's type, show whether one of them was a quantity.
func CheckExponents(data []byte, into any, decode func(data []byte, into any) error) error {
	isDigit := func(at int) bool { return at < len(data) && '0' <= data[at] && data[at] <= '9' }
	var spoiled []byte
	for at, character := range data {
		if character|0x20 != 'e' || at == 0 || !isDigit(at-1) && data[at-1] != '.' {
			continue
		}
		start := at + 1
		if start < len(data) && (data[start] == '-' || data[start] == '+') {
			start++
		}
		end := start
		for isDigit(end) {
			end++
		}
		if end-start > maxExponentDigits {
			if spoiled == nil {
				spoiled = bytes.Clone(data)
			}
			copy(spoiled[start:end], bytes.Repeat([]byte{'x'}, end-start))
		}
	}
	if spoiled == nil {
		return nil
	}
	err := decode(spoiled, reflect.New(reflect.TypeOf(into).Elem()).Interface())
	if isSyntax, _ := kjson.SyntaxErrorOffset(err); isSyntax && json.Valid(data) ||
		errors.Is(err, resource.ErrFormatWrong) || errors.Is(err, resource.ErrSuffix) {
		return errors.New("a number or quantity is malformed, or its exponent has more than three digits")
	}
	return nil
}
