package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
)

// pool has machines "0", "1" and so on. The first few are down, each for an hour longer than the last.
func pool(size, down int) Situation {
	s := Situation{Now: time.Now(), Cluster: roll.Cluster{Nodes: map[string]roll.Node{}}, DownSince: map[string]time.Time{}, After: map[string]time.Duration{"web": time.Hour}}
	for i := range size {
		name := fmt.Sprint(i)
		s.Machines = append(s.Machines, nodegroup.Machine{Node: name, Group: "web", State: nodegroup.Running})
		if s.Cluster.Nodes[name] = (roll.Node{Ready: i >= down}); i < down {
			s.DownSince[name] = s.Now.Add(-time.Duration(i+1) * time.Hour)
		}
	}
	return s
}

func addVolume(s *Situation, key, value string) {
	rule := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		ClaimRef: &corev1.ObjectReference{}, PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{rule}}},
		}},
	}}
	pv.Name = "data"
	volume, _ := forecast.VolumeOf(pv)
	s.Cluster.Volumes = append(s.Cluster.Volumes, volume)
}

func addPod(s *Situation, kind forecast.PodKind) {
	s.Cluster.Nodes["0"] = roll.Node{Pods: []roll.Pod{{Pod: forecast.Pod{Name: "solo", Kind: kind}}}}
}

func TestRepairStopsWhenMoreThanAFifthAndMoreThanOneAreDown(t *testing.T) {
	for _, c := range []struct {
		size, down int
		want       []string
	}{{1, 1, []string{"0"}}, {3, 1, []string{"0"}}, {3, 2, nil}, {9, 2, nil}, {10, 2, []string{"1", "0"}}, {10, 3, nil}} {
		replace, spared := Choose(pool(c.size, c.down))
		var got []string
		for _, machine := range replace {
			got = append(got, machine.Node)
		}
		if !slices.Equal(got, c.want) || len(got)+len(spared) != c.down {
			t.Errorf("with %d of %d down: replaces %q and spares %v", c.down, c.size, got, spared)
		}
	}
}

func TestRepairSparesWhatItWouldDestroyOrWasNotAskedToRepair(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*Situation)
		why  string
	}{
		"a local volume": {func(s *Situation) { addVolume(s, corev1.LabelHostname, "0") }, "PersistentVolume data"},
		"one that is pinned to the pool": {func(s *Situation) {
			addVolume(s, roll.PoolLabel, "web")
			s.Cluster.Nodes["0"] = roll.Node{Labels: labels.Set{roll.PoolLabel: "web"}}
		}, "PersistentVolume data"},
		"one whose node was deleted": {func(s *Situation) {
			addVolume(s, "disk", "fast")
			delete(s.Cluster.Nodes, "0")
		}, "PersistentVolume data"},
		"a bare pod":              {func(s *Situation) { addPod(s, forecast.Bare) }, "no controller"},
		"a Job that cannot retry": {func(s *Situation) { addPod(s, forecast.LastJobAttempt) }, "no controller"},
		"a roll's":                {func(s *Situation) { s.Machines[0].Marks.RemovalStarted = s.Now }, "unfinished roll"},
		"repair off":              {edit: func(s *Situation) { s.After["web"] = 0 }},
		"too soon":                {edit: func(s *Situation) { s.After["web"]++ }},
		"recovered":               {edit: func(s *Situation) { s.Cluster.Nodes["0"] = roll.Node{Ready: true} }},
		"terminating":             {edit: func(s *Situation) { s.Machines[0].State = nodegroup.Terminating }},
	} {
		s := pool(5, 1)
		c.edit(&s)
		if replace, spared := Choose(s); len(replace) > 0 || (len(spared) > 0) != (c.why != "") || !strings.Contains(fmt.Sprint(spared), c.why) {
			t.Errorf("%s: replaces %v and spares %v", name, replace, spared)
		}
	}
}
