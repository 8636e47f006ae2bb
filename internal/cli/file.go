package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

const defaultName = "dev"

func (a *app) initCommand() *cobra.Command {
	var name string
	var key bool
	cmd := &cobra.Command{
		Use: "init [TARGET]", Short: "Write a commented cluster.yaml",
		Long: "Write a commented cluster.yaml for a target, which is local unless you name one.\nIt never overwrites a file. With -f - it prints the file instead.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			starter, err := a.starter(cmd.Context(), spec.TargetName(cmp.Or(strings.Join(args, ""), cmd.ValidArgs[0])), name, key)
			if err != nil {
				return err
			}
			if a.path == "-" {
				_, err := os.Stdout.Write(starter)
				return err
			}
			if err := createFile(a.filePath(), starter); err != nil {
				return err
			}
			fmt.Printf("Wrote %s. Edit it, then run `drover up`.\n", a.filePath())
			return nil
		},
	}
	for _, target := range Providers().Names() {
		cmd.ValidArgs = append(cmd.ValidArgs, string(target))
	}
	cmd.Flags().StringVar(&name, "name", defaultName, "the cluster's name")
	cmd.Flags().BoolVar(&key, "key", false, "on metal, also make an SSH key pair for the cluster")
	return cmd
}

// starter returns a new cluster's file. With withKey, it also writes a key pair beside the file.
func (a *app) starter(ctx context.Context, target spec.TargetName, name string, withKey bool) ([]byte, error) {
	factory := factoryOf(target)
	var account string
	if factory.Account != nil {
		account = factory.Account(ctx)
	}
	starter, err := Providers().Starter(target, name, account)
	if err != nil || !withKey {
		return starter, err
	}
	if factory.CreateKey == nil {
		names := providerNames(func(f provider.Factory) bool { return f.CreateKey != nil })
		return nil, fmt.Errorf("--key is for %s: on other targets drover makes its own logins", yamlpos.OneOf(names))
	}
	keyPath := filepath.Join(filepath.Dir(a.filePath()), name+"-key")
	for _, path := range []string{a.filePath(), keyPath, keyPath + ".pub"} {
		if _, err := os.Lstat(path); err == nil {
			return nil, fmt.Errorf("%s exists already; name another file with -f, or another cluster with --name", path)
		}
	}
	return factory.CreateKey(starter, name, keyPath)
}

func createFile(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists already; name another file with -f", path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		// Part of one would be in the way of the next try.
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "validate", Short: "Check the file, offline", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			file, err := a.readFile()
			if err == nil {
				err = addon.Check(file)
			}
			if err == nil {
				fmt.Printf("The file for cluster %s is valid.\n", file.Name)
			}
			return err
		},
	}
}

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "schema", Short: "Print the file's JSON Schema, for editors", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			schema, err := Providers().Schema()
			if err == nil {
				_, err = fmt.Printf("%s\n", bytes.TrimSpace(schema))
			}
			return err
		},
	}
}

// readSource returns the file's bytes, and one too many if it is past the limit.
func (a *app) readSource() ([]byte, error) {
	file := os.Stdin
	if a.path != "-" {
		var err error
		if file, err = os.Open(a.filePath()); errors.Is(err, os.ErrNotExist) && a.path == "" {
			return nil, errNoFile
		} else if err != nil {
			return nil, err
		}
		defer file.Close()
	}
	return io.ReadAll(io.LimitReader(file, spec.MaxFileSize+1))
}

func (a *app) readFile() (*spec.Cluster, error) {
	source, err := a.readSource()
	if err != nil {
		return nil, err
	}
	return a.parse(source)
}

func (a *app) parse(source []byte) (*spec.Cluster, error) {
	name := a.filePath()
	if name == "-" {
		name = "<stdin>"
	}
	return Providers().Read(name, bytes.NewReader(source))
}
