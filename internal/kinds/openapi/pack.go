//go:build ignore

// Pack turns the output of openapi-gen into the files that definitions.go reads. It is run by
// scripts/generate-openapi.
package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/kube-openapi/pkg/builder3/util"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/schemamutation"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"pack/generated"
)

func main() {
	files, err := pack()
	if err == nil {
		err = write(os.Args[1], files)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func pack() (map[string][]byte, error) {
	definitions := generated.GetOpenAPIDefinitions(func(name string) spec.Ref {
		return spec.MustCreateRef("#/components/schemas/" + name)
	})
	files := map[string][]byte{}
	for _, name := range slices.Sorted(maps.Keys(definitions)) {
		definition := definitions[name]
		for _, needed := range definition.Dependencies {
			if _, ok := definitions[needed]; !ok {
				return nil, fmt.Errorf("%s refers to %s: add its package to scripts/generate-openapi", name, needed)
			}
		}
		delete(definition.Schema.Extensions, common.ExtensionV2Schema)
		for form, schema := range map[string]*spec.Schema{
			"full": util.WrapRefs(&definition.Schema),
			"bare": undescribed(&definition.Schema),
		} {
			text, err := json.Marshal(schema)
			if err != nil {
				return nil, fmt.Errorf("encode %s: %w", name, err)
			}
			file := name[:strings.LastIndexByte(name, '.')] + "." + form + ".gz"
			files[file] = fmt.Appendf(files[file], "%s\t%s\t%s\n", name, strings.Join(definition.Dependencies, " "), text)
		}
	}
	return files, nil
}

func undescribed(schema *spec.Schema) *spec.Schema {
	walker := schemamutation.Walker{
		SchemaCallback: func(s *spec.Schema) *spec.Schema {
			bare := *s
			bare.Description, bare.Enum = "", nil
			return &bare
		},
		RefCallback: schemamutation.RefCallbackNoop,
	}
	return walker.WalkSchema(schema)
}

func write(dir string, files map[string][]byte) error {
	digest := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		digest.Write(files[name])
		var packed bytes.Buffer
		zipper, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
		if err != nil {
			return err
		}
		if _, err := zipper.Write(files[name]); err != nil {
			return err
		}
		if err := zipper.Close(); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), packed.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, "digest"), fmt.Appendf(nil, "%x\n", digest.Sum(nil)), 0o644)
}
