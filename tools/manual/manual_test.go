package main

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cli"
	"github.com/drover-project/drover/internal/spec"
)

const repository = "../.."

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestTheReferencesAreUpToDate(t *testing.T) {
	t.Chdir(repository)
	t.Setenv("DROVER_SOURCE", "no part of the manual")
	for path := range references {
		if must(refreshed(path))(t) != string(must(os.ReadFile(path))(t)) {
			t.Errorf("%s is stale: run `make docs`", path)
		}
	}
}

func TestPackagesGetAManPageForEachPublicCommand(t *testing.T) {
	dir := t.TempDir()
	if err := writePackageFiles(dir); err != nil {
		t.Fatal(err)
	}
	for page, want := range map[string]string{"drover": "drover-up(1)", "drover-up": "--no-roll", "drover-user-sign": "--ttl"} {
		file := must(os.Open(filepath.Join(dir, "man", page+".1.gz")))(t)
		defer file.Close()
		if text := must(io.ReadAll(must(gzip.NewReader(file))(t)))(t); !strings.Contains(string(text), want) {
			t.Errorf("%s(1) lacks %s:\n%s", page, want, text)
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "man", "drover-agent.1.gz")); err == nil {
		t.Error("a hidden command has a page")
	}
}

func TestEveryFieldIsDescribed(t *testing.T) {
	var check func(parent fileKey)
	check = func(parent fileKey) {
		for _, key := range parent.Keys {
			if key.Description == "" {
				t.Errorf("%s.%s has no description", parent.Key, key.Key)
			}
			isSection := cli.Providers().Find(spec.TargetName(key.Key)) != nil
			if len(key.Targets) < len(parent.Targets) && key.Tag.Get("instead") == "" && !isSection {
				t.Errorf("%s.%s has no advice for other targets", parent.Key, key.Key)
			}
			check(key)
		}
	}
	check(wholeFile())
}
