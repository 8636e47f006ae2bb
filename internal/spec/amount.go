package spec

import "github.com/drover-project/drover/internal/nodegroup"

// Amount is a number of machines: a count, or a percentage of a pool.
type Amount = nodegroup.Amount

// Settings converts the file's settings for the roll engine.
func (r Roll) Settings() nodegroup.RollSettings {
	return nodegroup.RollSettings{
		Surge: r.Surge, Unavailable: r.Unavailable, Soak: r.Soak, Pause: r.Pause,
		JoinTimeout: r.JoinTimeout, DrainTimeout: r.DrainTimeout, BeforeDrain: r.BeforeDrain, HealthGate: r.HealthGate,
	}
}
