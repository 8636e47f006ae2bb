package cluster

import (
	"testing"

	"github.com/drover-project/drover/internal/store"
)

func TestMachinePhaseIsUnknownWhileTheAPIIsDown(t *testing.T) {
	t.Parallel()
	const file = "pools: {web: {size: 1}}"
	r := created(t, file)
	record := r.record()
	record.Server = "https://127.0.0.1:1"
	_, err := store.Write(r.ctx, r.cloud.dir, store.RecordKey, record, store.Always)
	r.must(err)
	r.must(r.cluster(file).Status(r.ctx, func(status Status) bool {
		bothUnknown := len(status.Machines) == 2 && status.Machines[0].Phase == unknownPhase && status.Machines[1].Phase == unknownPhase
		if status.Healthy || !bothUnknown {
			t.Errorf("got %+v", status)
		}
		return false
	}))
}
