package aws_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/cluster"
)

func TestEKSDiagnosisRedactsSecretsInConsoles(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "\npools: {web: {size: 1, cloudInit: \"#!/bin/sh\\nenrol k3y-0f-ours\"}}"
		e.up(file)
		e.SetConsole(e.Instances()[0].ID, "enrol: k3y-0f-ours is refused")
		e.ResetCalls()
		var archive bytes.Buffer
		missing := got(e.cluster(file).Diagnose(e.ctx, &archive, cluster.DiagnoseOptions{Timeout: time.Minute}))(e.rig)
		text := string(got(io.ReadAll(got(gzip.NewReader(&archive))(e.rig)))(e.rig))
		if !strings.Contains(text, "enrol: [hidden] is refused") || strings.Contains(text, "k3y-0f-ours") {
			e.Errorf("the console is missing, or the secret is shown: %q", missing)
		}
		e.wroteNothing()
	})
}
