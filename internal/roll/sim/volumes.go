package sim

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/forecast"
)

// Pin is the label by which a local volume names its nodes.
type Pin string

// The pins.
const (
	ByHostname Pin = corev1.LabelHostname
	ByPool     Pin = nodegroup.PoolLabel
)

// volume is a PersistentVolume. Without a pin, it is on the network in its home's zone.
type volume struct {
	forecast.Volume
	pin  Pin
	home *machine
}

func (w *World) addVolume(name string, pin Pin, home *machine) *volume {
	key, source := string(pin), corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}}
	if pin == "" {
		key, source = corev1.LabelTopologyZone, corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "disks"}}
	}
	rule := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{home.node.Labels[key]}}
	v := &volume{pin: pin, home: home}
	v.Volume, _ = forecast.VolumeOf(&corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: source, ClaimRef: &corev1.ObjectReference{Namespace: namespace, Name: name},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{rule}}},
			}},
		},
	})
	w.volumes = append(w.volumes, v)
	return v
}

func (p *pod) use(v *volume) { p.volume, p.Claims = v, []string{v.Claim} }

func (v *volume) reaches(m *machine) bool {
	switch {
	case v == nil:
		return true
	case v.pin == ByHostname:
		return m == v.home
	case v.pin == ByPool:
		return m.Group == v.home.Group
	}
	return m.Zone == v.home.Zone
}

func (m *machine) holdsData() bool {
	return slices.ContainsFunc(m.w.volumes, func(v *volume) bool { return v.pin != "" && v.home == m })
}

// loseVolumes removes the volumes that no pod has used from a machine that ends.
func (w *World) loseVolumes(m *machine) {
	w.volumes = slices.DeleteFunc(w.volumes, func(v *volume) bool {
		claimed := slices.ContainsFunc(w.apps, func(a *app) bool {
			return slices.Contains(a.volumes, v) || slices.ContainsFunc(a.pods, func(p *pod) bool { return p.volume == v })
		})
		return v.home == m && v.pin != "" && !claimed
	})
}
