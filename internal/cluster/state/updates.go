package state

import (
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
)

// maxRejected is far more than can be the newest of their lines at once.
const maxRejected = 50

// Update is what `drover maintain` is moving a pool to, until that is good or has failed.
type Update struct {
	Revision string `json:"revision"`
	// Edited is set while `up` rolls it out together with a change of the file. A failure is then no verdict on it.
	Edited bool `json:"edited,omitempty"`
}

// Rejection is an image or a patch release that failed when `drover maintain` tried it.
type Rejection struct {
	// Update is the image's id, or the version of Kubernetes.
	Update string `json:"update"`
	Cause  string `json:"cause"`
}

// Rejection finds that of an image or a version.
func (r Record) Rejection(update string) (Rejection, bool) {
	if i := slices.IndexFunc(r.Rejected, func(rejection Rejection) bool { return rejection.Update == update }); i >= 0 {
		return r.Rejected[i], true
	}
	return Rejection{}, false
}

// SetHistories stores what the roll engine has found, and settles the updates that it decides. Both are one write, so
// no command ever sees a pin on an image that has failed.
func (r *Record) SetHistories(histories map[string]nodegroup.History) {
	var failed []string
	for name, history := range histories {
		r.EditPool(name, func(p *PoolRecord) {
			if p.Update.Revision != "" && history.Failed != "" && history.Failed != p.Failed {
				failed = append(failed, name)
			}
			if history.Good == p.Update.Revision || p.Update.Edited && history.Good != p.Good {
				p.Update = Update{}
			}
			p.History = history
		})
	}
	for _, name := range failed {
		if pool := r.Pools[name]; !pool.FailedElsewhere {
			r.blame(pool)
		}
	}
	for _, name := range failed {
		r.EditPool(name, (*PoolRecord).withdrawUpdate)
	}
}

// isVerdict is false of a failure that says nothing about the update: the cloud had no capacity, or could not drain an
// old machine.
func isVerdict(cause string) bool {
	return !strings.HasPrefix(cause, roll.LaunchRefused) && !strings.Contains(cause, "PodEvictionFailure")
}

// blame rejects a pool's update, and rolls it back in every pool that has not finished it. If it had both an image and
// a patch, the image is blamed, and the patch is tried again by itself.
func (r *Record) blame(failed PoolRecord) {
	if failed.Update.Edited {
		return
	}
	tried, good := failed.Revisions[failed.Failed].Template, failed.Revisions[failed.Good].Template
	blamed := tried.Image
	if tried.Image == good.Image && tried.ClusterCA != good.ClusterCA {
		// A new CA cannot be declined, so every run tries it again.
		return
	}
	if blamed == failed.GoodImage() {
		blamed = failed.Revisions[failed.Update.Revision].Versions.Kubernetes
	}
	if _, known := r.Rejection(blamed); !known && isVerdict(failed.Cause) {
		r.Rejected = append(slices.Clone(r.Rejected[max(0, len(r.Rejected)+1-maxRejected):]), Rejection{blamed, failed.Cause})
	}
	for name, pool := range r.Pools {
		update, updating := pool.Revisions[pool.Update.Revision]
		if !updating || update.Template.Image != blamed && update.Versions.Kubernetes != blamed {
			continue
		}
		r.EditPool(name, func(p *PoolRecord) {
			if !p.Update.Edited && p.Passed == p.Update.Revision {
				p.History = nodegroup.History{Good: p.Good, Failed: p.Passed, Cause: failed.Cause, FailedElsewhere: true}
			}
			p.withdrawUpdate()
		})
	}
}

// withdrawUpdate also takes the update's pin back.
func (p *PoolRecord) withdrawUpdate() {
	if update, updating := p.Revisions[p.Update.Revision]; updating && p.Image.ID == update.Template.Image {
		p.Image.ID = p.GoodImage()
	}
	p.Update = Update{}
}

// Applied is the pool's last good revision, or the one that `drover maintain` is moving it to.
func (p PoolRecord) Applied() string {
	if p.Update.Revision == "" || p.Update.Edited {
		return p.Good
	}
	return p.Update.Revision
}

// TakeOverUpdate notes that `up` is moving the pool to a revision.
func (p *PoolRecord) TakeOverUpdate(revision string) {
	if revision == p.Good {
		p.Update = Update{}
	}
	p.Update.Edited = p.Update.Revision != "" && p.Update.Revision != revision
}
