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
		Args: cobra.MaximumNArgs(1), ValidArgs: providerNames(func(provider.Factory) bool { return true }),
		RunE: func(cmd *cobra.Command, args []string) error {
			starter, err := a.starter(cmd.Context(), spec.TargetName(cmp.Or(strings.Join(args, ""), cmd.ValidArgs[0])), name, key)
			if err != nil || a.path == "-" {
				return printResult(starter, err)
			}
			return a.finish(createFile(a.filePath(), starter), "Wrote %s. Edit it, then run `drover up`.\n", a.filePath())
		},
	}
	cmd.Flags().StringVar(&name, "name", defaultName, "the cluster's name")
	cmd.Flags().BoolVar(&key, "key", false, "on metal, also make an SSH key pair for the cluster")
	return cmd
}

// starter returns a new cluster's file. With withKey, it also writes a key pair beside the file.
func (a *app) starter(ctx context.Context, target spec.TargetName, name string, withKey bool) ([]byte, error) {
	factory := factoryOf(target)
	var account spec.Account
	if factory.Account != nil {
		account = factory.Account(ctx)
	}
	starter, err := Providers().Starter(target, name, account)
	if err != nil || !withKey {
		return starter, err
	}
	if factory.CreateKey == nil {
		names := providerNames(func(f provider.Factory) bool { return f.CreateKey != nil })
		return nil, fmt.Errorf("--key is for %s: on other targets drover creates its own SSH credentials", yamlpos.OneOf(names))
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
	}
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		// A partial file would make the next attempt fail.
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "validate", Short: "Check the file, offline", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			file, err := a.readFile()
			if err != nil {
				return err
			}
			return a.finish(addon.Check(file), "The file for cluster %s is valid.\n", file.Name)
		},
	}
}

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "schema", Short: "Print the file's JSON Schema, for editors", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return printResult(Providers().Schema()) },
	}
}

// readSource returns the file's bytes, up to one more than the size limit.
func (a *app) readSource() ([]byte, error) {
	file, err := openInput(a.filePath())
	if errors.Is(err, os.ErrNotExist) && a.path == "" {
		return nil, errNoFile
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, spec.MaxFileSize+1))
}

// openInput opens a file, or for "-" standard input, which Close then leaves open.
func openInput(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	return os.Open(path)
}

func inputName(path string) string {
	if path == "-" {
		return "<stdin>"
	}
	return path
}

func (a *app) readFile() (*spec.Cluster, error) {
	source, err := a.readSource()
	if err != nil {
		return nil, err
	}
	return a.parse(source)
}

func (a *app) parse(source []byte) (*spec.Cluster, error) {
	return Providers().Read(inputName(a.filePath()), bytes.NewReader(source))
}
