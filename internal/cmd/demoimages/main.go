// Command demoimages writes the demo's two images into a folder, without a registry.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"mini/internal/testenv/testimage"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: demoimages FOLDER")
		os.Exit(2)
	}
	for _, version := range []string{"1", "2"} {
		image, err := testimage.Nginx("Hello from version " + version + "\n")
		if err == nil {
			err = testimage.Save(filepath.Join(os.Args[1], "hello-"+version+".tar"), "localhost/hello:"+version, image)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "demoimages:", err)
			os.Exit(1)
		}
	}
}
