package diagnose

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
)

// failingMachines each fail in the way that their id says.
type failingMachines struct{ unblock chan struct{} }

func (failingMachines) Console(_ context.Context, id string) (string, error) {
	if id == "gone" {
		return "", nodegroup.ErrNotFound
	}
	return "the console, with our-secret", nil
}

func (m failingMachines) Exec(_ context.Context, id string, command provider.Command) error {
	script := command.Args[2]
	divider := script[strings.LastIndex(script, " ")+1:]
	switch id {
	case "frozen":
		_, _ = io.WriteString(command.Stdout, strings.Repeat("x", fileLimit)+"\nwhole\n"+divider+"our-sec")
		<-m.unblock
	case "endless":
		for {
			if _, err := command.Stdout.Write(make([]byte, 1<<20)); err != nil {
				return err
			}
		}
	}
	return errors.New("refused our-secret")
}

func TestFailingMachinesAreListedAsMissingAndTheirConsolesCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		machines := failingMachines{make(chan struct{})}
		defer close(machines.unblock)
		infra := provider.Cluster{Exec: machines.Exec, Nodes: nodegroup.Driver{Console: machines.Console}}
		var file bytes.Buffer
		archive := New(&file, "d", redact.Secrets{"our-secret"})
		for _, id := range []string{"frozen", "endless", "gone"} {
			archive.Machine(t.Context(), infra, nodegroup.Machine{ID: id, Node: id})
		}
		if missing, err := archive.Close(); err != nil || len(missing) != 4 {
			t.Fatalf("got %q, %v", missing, err)
		}
		unzipped, err := gzip.NewReader(&file)
		if err != nil {
			t.Fatal(err)
		}
		got := map[string]string{}
		files := tar.NewReader(unzipped)
		for header, err := files.Next(); err == nil; header, err = files.Next() {
			text, _ := io.ReadAll(files)
			got[header.Name] = string(text)
		}
		want := map[string]string{
			"d/machines/frozen/system.txt":   "whole\n",
			"d/machines/frozen/console.log":  "the console, with [hidden]",
			"d/machines/endless/console.log": "the console, with [hidden]",
			"d/missing.txt": "machines/endless: its output is too long\nmachines/frozen: no answer in 45s\n" +
				"machines/gone/console.log: not found\nmachines/gone: refused [hidden]\n",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}
