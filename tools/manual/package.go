package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

func writePackageFiles(dir string) error {
	root := commands()
	root.DisableAutoGenTag = true
	man, completions := filepath.Join(dir, "man"), filepath.Join(dir, "completions")
	// The page of a command that was removed must not be shipped.
	if err := os.RemoveAll(man); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(man, 0o755), os.MkdirAll(completions, 0o755)); err != nil {
		return err
	}
	return errors.Join(
		root.GenBashCompletionFileV2(filepath.Join(completions, "drover.bash"), true),
		root.GenZshCompletionFile(filepath.Join(completions, "drover.zsh")),
		root.GenFishCompletionFile(filepath.Join(completions, "drover.fish"), true),
		root.GenPowerShellCompletionFileWithDesc(filepath.Join(completions, "drover.ps1")),
		writeManPages(man, root),
	)
}

func writeManPages(dir string, cmd *cobra.Command) error {
	var page bytes.Buffer
	zipped := gzip.NewWriter(&page)
	err := errors.Join(doc.GenMan(cmd, &doc.GenManHeader{Section: "1", Source: "drover", Manual: "drover manual"}, zipped), zipped.Close())
	if err != nil {
		return err
	}
	for _, inner := range available(cmd) {
		if err := writeManPages(dir, inner); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, strings.ReplaceAll(cmd.CommandPath(), " ", "-")+".1.gz"), page.Bytes(), 0o644)
}
