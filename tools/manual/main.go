// Command manual writes the documents that are generated from drover's code. It is a program of its own,
// so that drover links no generator.
//
//	manual docs          rewrites the references under docs/
//	manual package DIR   writes man pages and completions for the packages
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cli"
)

// references has the function that generates each page.
var references = map[string]func() string{"docs/file.md": fileReference, "docs/commands.md": commandReference}

// marker ends the part of a page that is written by hand.
var marker = regexp.MustCompile("(?m)^<!-- `make docs` writes the rest.*\n")

func main() {
	err := errors.New("usage: manual docs | manual package DIR")
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "docs":
		err = writeReferences()
	case len(args) == 2 && args[0] == "package":
		err = writePackageFiles(args[1])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "manual:", err)
		os.Exit(1)
	}
}

func writeReferences() error {
	for path := range references {
		page, err := refreshed(path)
		if err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(page), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// refreshed returns a page with its reference generated again.
func refreshed(path string) (string, error) {
	page, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	at := marker.FindIndex(page)
	if at == nil {
		return "", fmt.Errorf("%s has no line that matches %s", path, marker)
	}
	return string(page[:at[1]]) + references[path](), nil
}

// commands returns the command line without the defaults that this environment would give it.
func commands() *cobra.Command {
	root := cli.Commands()
	root.InitDefaultCompletionCmd()
	for _, name := range []string{"source", "mirror"} {
		root.PersistentFlags().Lookup(name).DefValue = ""
	}
	return root
}
