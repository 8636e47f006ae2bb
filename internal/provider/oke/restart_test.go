package oke_test

import (
	"context"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/cluster"
)

func TestAnInterruptedUpKeepsItsDeadlineAndAFailedOneDoesNot(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		const file = "\npools: {web: {}, new: {machine: VM.Standard3.Flex, roll: {joinTimeout: 30m}}}"
		r.up("\npools: {web: {}}")
		r.broken.Store("VM.Standard3.Flex")
		ctx, cancel := context.WithTimeout(r.ctx, 20*time.Minute)
		defer cancel()
		r.fails(r.cluster(file).Up(ctx, cluster.Options{}, approve), "deadline exceeded")
		time.Sleep(3 * time.Minute)

		for _, want := range []time.Duration{10 * time.Minute, 30 * time.Minute} {
			began := time.Now()
			r.fails(r.tryUp(file), "was not healthy within 30m0s")
			if took := time.Since(began); took < want || took > want+5*time.Minute {
				t.Errorf("up failed after %s, want about %s", took, want)
			}
			if _, left := r.Object(r.bucket, "roll.json"); left {
				t.Error("the roll's state is left in the store")
			}
		}
	})
}
