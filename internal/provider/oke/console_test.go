package oke_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/test/ocidouble"
)

func TestDiagnoseHasFullConsolesOmitsScriptsAndDeletesCaptures(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		const file = "\npools: {web: {size: 2, mode: instance-pool, cloudInit: \"#!/bin/sh\\nx a1\", metadata: {key: a2}}}"
		r.up(file)
		before := r.Remains()
		var archive bytes.Buffer
		missing := got(r.cluster(file).Diagnose(r.ctx, &archive, cluster.DiagnoseOptions{Timeout: time.Minute}))(r)
		text := string(got(io.ReadAll(got(gzip.NewReader(&archive))(r)))(r))
		if strings.Count(text, ocidouble.ConsoleEnd) != 2 || !strings.Contains(text, `"healthy": true`) {
			r.Errorf("a console or the status is missing: %q", missing)
		}
		if strings.Contains(text, "x a1") || strings.Contains(text, `"a2"`) {
			r.Error("it has the pool's cloudInit or metadata")
		}
		if after := r.Remains(); !slices.Equal(before, after) {
			r.Errorf("%q became %q", before, after)
		}
	})
}
