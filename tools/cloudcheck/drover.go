package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/template"
	"time"
)

//go:embed cluster.yaml.tmpl
var fileText string

var fileTemplate = template.Must(template.New("cluster.yaml").Parse(fileText))

// clusterFile is what fileTemplate shows.
type clusterFile struct {
	Name, Region, Kubernetes string
	Allow                    netip.Prefix
	Drain                    time.Duration
	CloudController, App     bool
}

func (t *trial) writeFile() error {
	var text bytes.Buffer
	if err := fileTemplate.Execute(&text, t.file); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(t.dir, "cluster.yaml"), text.Bytes(), 0o600)
}

// errorLines is how much of a failed command's output goes in the report.
const errorLines = 12

// command runs drover in the trial's directory, shows its progress, and returns its standard output.
func (t *trial) command(ctx context.Context, args ...string) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(ctx, t.drover, args...)
	command.Dir = t.dir
	command.Stdout = &stdout
	command.Stderr = io.MultiWriter(os.Stderr, &stderr)
	// An interrupted drover releases its lock, which `down` needs.
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	command.WaitDelay = time.Minute
	if err := command.Run(); err != nil {
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		return stdout.Bytes(), fmt.Errorf("drover %s: %w\n%s", args[0], err, strings.Join(lines[max(0, len(lines)-errorLines):], "\n"))
	}
	return stdout.Bytes(), nil
}

// show is command, with the output on the terminal.
func (t *trial) show(ctx context.Context, args ...string) error {
	output, err := t.command(ctx, args...)
	fmt.Fprintf(os.Stderr, "%s", output)
	return err
}

func readJSON[T any](ctx context.Context, t *trial, command string) (value T, err error) {
	output, err := t.command(ctx, command, "-o", "json")
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(output, &value)
	return value, err
}
