package bundle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// tool is a program on the host that a source needs.
type tool struct{ name, installHint string }

var (
	goTool     = tool{"go", "install Go"}
	gcc        = tool{"gcc", "install gcc, pkg-config and libseccomp-dev, which runc is built with"}
	micromamba = tool{"micromamba", "install it"}
	mmdebstrap = tool{"mmdebstrap", "install Debian's or Ubuntu's package of that name, which makes the base of the images"}
)

func (t tool) find() error {
	if _, err := exec.LookPath(t.name); err != nil {
		return fmt.Errorf("%s is not on PATH: %s", t.name, t.installHint)
	}
	return nil
}

// checkTools names every missing tool at once, before minutes go into building.
func checkTools(parts []part) error {
	var seen []tool
	var problems []error
	for _, p := range parts {
		for _, t := range p.tools {
			if !slices.Contains(seen, t) {
				seen = append(seen, t)
				problems = append(problems, t.find())
			}
		}
	}
	return errors.Join(problems...)
}

// run returns the tool's standard output. A failure keeps the command and the end of its output.
func (t tool) run(ctx context.Context, dir string, env []string, args ...string) ([]byte, error) {
	if err := t.find(); err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, t.name, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.WaitDelay = 5 * time.Second
	if err := runAttached(cmd); err != nil {
		if ctx.Err() != nil {
			return nil, fmt.Errorf("run %s: %w", t.name, ctx.Err())
		}
		lines := strings.Split(strings.TrimSpace(stdout.String()+stderr.String()), "\n")
		lines = lines[max(0, len(lines)-20):]
		return nil, fmt.Errorf("%s %s: %w\n  %s", t.name, strings.Join(args, " "), err, strings.Join(lines, "\n  "))
	}
	return stdout.Bytes(), nil
}

// runJSON decodes the tool's standard output into result.
func (t tool) runJSON(ctx context.Context, dir string, env []string, result any, args ...string) error {
	out, err := t.run(ctx, dir, env, args...)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(out, result); err != nil {
		return fmt.Errorf("parse the output of %s %s: %w", t.name, strings.Join(args, " "), err)
	}
	return nil
}
