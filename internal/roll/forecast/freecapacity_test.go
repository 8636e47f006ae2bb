package forecast

import (
	"strings"
	"testing"
)

func TestReserve(t *testing.T) {
	one, large := requesting("cpu=1"), requesting("cpu=1500m")
	kept := aNode("a", Kept)
	for _, c := range []struct {
		name  string
		nodes []Node
		pods  []*Pod
		// want has y or n for each pod on the old node, in turn.
		want string
	}{
		{"later calls see less room", []Node{kept}, app("web", "old old old", one), "yyn"},
		{"a failure books nothing", []Node{kept}, all(app("db", "old", requesting("cpu=3")), app("web", "old old", one)), "nyy"},
		{"a cordoned node takes nothing", nil, app("web", "old", tolerating("", nil)), "n"},
		{"a node that is to go still counts", []Node{aNode("a", Removed)}, app("web", "old old a", one), "yn"},
		{"an autoscaler's room", []Node{aNode("new", Optional, upTo(2))}, app("web", "old old old", large), "yyn"},
		{"an unknown size", []Node{aNode("new", Added, unknownSize)}, app("web", "old old old", large), "yyy"},
		{"an unknown label", []Node{aNode("new", Added, mayHave("tier"))}, app("web", "old", selecting("tier=x")), "y"},
		{"a terminating pod", []Node{kept}, all(app("web", "old", large), each(app("db", "a", large), terminating)), "y"},
		{"the pod is not in its own way", []Node{aNode("a", Kept, inZone("a"))}, app("web", "old", avoiding("web", zone)), "y"},
		{"anti-affinity for a booked place", []Node{kept}, all(app("web", "old", avoiding("db", hostname)), app("db", "old")), "yn"},
		{"a pod that was refused is still there", []Node{aNode("a", Kept, inZone("a"))}, all(app("db", "old", requesting("cpu=3")), app("web", "old", avoiding("db", zone))), "nn"},
		{"preemption", []Node{kept}, all(app("web", "old old", large, priority(10)), app("spare", "a", large)), "yn"},
		{"a custom scheduler", []Node{kept}, app("web", "old old", large, customScheduler), "yy"},
		{"no successor", nil, each(app("shell", "old"), ofKind(Bare)), "y"},
	} {
		room := NewFreeCapacity(Cluster{Nodes: append(c.nodes, aNode("old", Kept, cordoned, inZone("a"))), Pods: c.pods})
		var got strings.Builder
		for _, p := range c.pods {
			if p.Node == "old" {
				got.WriteString(map[bool]string{true: "y", false: "n"}[room.Reserve(p) == nil])
			}
		}
		if got.String() != c.want {
			t.Errorf("%s: got %s, want %s", c.name, &got, c.want)
		}
	}
}

func TestReserveNamesTheCauseAndReservesAPodOnce(t *testing.T) {
	pods := app("web", "old old", onPort(8080))
	room := NewFreeCapacity(Cluster{Nodes: []Node{aNode("old", Kept, cordoned), aNode("a", Kept)}, Pods: pods})
	for range 2 {
		err := room.Reserve(pods[0])
		if err != nil {
			t.Fatal(err)
		}
	}
	err := room.Reserve(pods[1])
	if err == nil || err.Error() != "pod shop/web-1 has no node to move to: host port 8080 is taken on the only node left" {
		t.Errorf("got %v", err)
	}
}

func TestFitsOnReservesNothing(t *testing.T) {
	pods := app("web", "old b", avoiding("web", hostname))
	room := NewFreeCapacity(Cluster{Nodes: []Node{aNode("old", Kept, cordoned), aNode("a", Kept), aNode("b", Kept)}, Pods: pods})
	for node, want := range map[string]bool{"a": true, "b": false, "old": false, "missing": false} {
		if room.FitsOn(pods[0], node) != want {
			t.Errorf("FitsOn(%s) should be %t", node, want)
		}
	}
	stranger := app("db", "gone", avoiding("web", hostname))[0]
	if !room.FitsOn(stranger, "a") || room.FitsOn(stranger, "b") {
		t.Error("a pod that the cluster does not have is judged wrongly")
	}
}
