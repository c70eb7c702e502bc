package cli

import "github.com/spf13/pflag"

// parsed gives a flag that stores what parse makes of its text. initial is shown as the default.
func parsed[T any](into *T, typeName, initial string, parse func(string) (T, error)) pflag.Value {
	return &parsedValue[T]{into: into, typeName: typeName, text: initial, parse: parse}
}

type parsedValue[T any] struct {
	into           *T
	typeName, text string
	parse          func(string) (T, error)
}

func (v *parsedValue[T]) String() string { return v.text }
func (v *parsedValue[T]) Type() string   { return v.typeName }

func (v *parsedValue[T]) Set(text string) error {
	value, err := v.parse(text)
	if err == nil {
		*v.into, v.text = value, text
	}
	return err
}
