package forecast

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

var volumeNodes = []Node{
	aNode("a", Kept, labelled("drover/pool=db,openebs.io/nodeid=id-a,disk=ssd"), inZone("east")),
	aNode("b", Kept, labelled("drover/pool=db,"+hostname+"=host-b"), inZone("west")),
	aNode("c", Kept, labelled("drover/pool=web"), inZone("east")),
	aNode("cp", Kept, labelled(controlPlaneLabel+"=")),
}

func nodesWhere(holds func(Node) bool) string {
	var names []string
	for _, n := range volumeNodes {
		if holds(n) {
			names = append(names, n.Name)
		}
	}
	return strings.Join(names, " ")
}

func volumeNames(volumes []*Volume) string {
	var names []string
	for _, v := range volumes {
		names = append(names, v.Name)
	}
	return strings.Join(names, " ")
}

func TestWhereAVolumeMayLive(t *testing.T) {
	either := &corev1.NodeSelector{NodeSelectorTerms: slices.Concat(where(hostname, "In", "c").NodeSelectorTerms, where("disk", "Exists").NodeSelectorTerms)}
	for _, c := range []struct {
		name     string
		source   corev1.PersistentVolumeSource
		affinity *corev1.NodeSelector
		local    bool
		want     string
	}{
		{"hostname", localDisk, where(hostname, "In", "host-b"), true, "b"},
		{"matchFields", localDisk, where("metadata.name", "In", "b"), true, "b"},
		{"pool", localDisk, where("drover/pool", "In", "db"), true, "a b"},
		{"Exists", localDisk, where("disk", "Exists"), true, "a"},
		{"NotIn", localDisk, where("drover/pool", "NotIn", "db"), true, "c cp"},
		{"zone", hostPath, where(zone, "In", "east"), true, "a c"},
		{"either of two terms", localDisk, either, true, "a c"},
		{"hostPath anywhere", hostPath, nil, true, "a b c"},
		{"a node's id", csi("zfs.csi.openebs.io"), where("openebs.io/nodeid", "In", "id-a"), true, "a"},
		{"a node that lacks its driver's label", csi("topolvm.io"), where("topology.topolvm.io/node", "In", "c"), true, "c"},
		{"a local driver and any key", csi("local.csi.openebs.io"), where("disk", "In", "ssd"), true, "a"},
		{"an unknown driver and a node's key", csi("example.com"), where("linbit.com/hostname", "In", "a", "host-b"), true, "a b"},
		{"an unknown driver and a pool", csi("example.com"), where("drover/pool", "In", "web"), true, "c"},
		{"an unknown key and a node's name", csi("example.com"), where("example.com/box", "In", "c"), false, "c"},
		{"an unknown driver and a zone named like a node", csi("example.com"), where("example.com/zone", "In", "a"), false, ""},
		{"an unknown driver anywhere", csi("example.com"), nil, false, ""},
		{"EBS", ebs, where(zone, "In", "east"), false, ""},
		{"Ceph for one pool", csi("rook-ceph.rbd.csi.ceph.com"), where("drover/pool", "In", "db"), false, ""},
		{"NFS for one node", corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}}, where(hostname, "In", "a"), false, ""},
	} {
		v := aVolume("data", c.source, c.affinity)
		index := newLocalVolumeIndex([]Volume{v}, nil)
		direct := nodesWhere(func(n Node) bool { return v.mayLiveOn(n.Name, n.Labels) })
		indexed := nodesWhere(func(n Node) bool { return len(index.on(n.Name, n.Labels)) == 1 })
		if v.Local() != c.local || direct != c.want || indexed != c.want {
			t.Errorf("%s: local is %t, and it may live on %q, or by the index on %q; want %q", c.name, v.Local(), direct, indexed, c.want)
		}
	}
}

func TestOnlyAClaimedVolumeCounts(t *testing.T) {
	pv := persistentVolume("data", hostPath, nil)
	pv.Status.Phase = corev1.VolumeReleased
	released, counts := VolumeOf(pv)
	if !counts || released.Claim != "shop/data" {
		t.Errorf("a released volume is %+v, %t", released, counts)
	}
	// The pod has a newer claim of the same name.
	index := newLocalVolumeIndex([]Volume{released}, each(app("db", "a"), mounting("data")))
	if len(index.on("b", nil)) != 1 {
		t.Error("a released volume was located by a pod")
	}
	pv.Spec.ClaimRef = nil
	_, counts = VolumeOf(pv)
	if counts {
		t.Error("a volume without a claim counts")
	}
}

func TestLocalVolumeIndex(t *testing.T) {
	index := newLocalVolumeIndex([]Volume{
		aVolume("unused", hostPath, nil),
		aVolume("mounted", hostPath, nil),
		aVolume("orphan", hostPath, nil),
		aVolume("deleted", localDisk, where(hostname, "In", "gone")),
		aVolume("relabelled", localDisk, where("disk", "In", "nvme")),
		aVolume("network", ebs, where(zone, "In", "north")),
	}, all(each(app("x", "a"), mounting("mounted")), each(app("y", "gone"), mounting("orphan")), each(app("z", "b"), mounting("relabelled"))))

	for name, want := range map[string]string{"a": "mounted unused", "b": "relabelled unused", "gone": "deleted orphan unused"} {
		got := volumeNames(index.on(name, nil))
		if got != want {
			t.Errorf("%s has %q, want %q", name, got, want)
		}
	}
	got := volumeNames(index.unmatched(append(slices.Clone(volumeNodes), aNode("gone", Added))))
	if got != "deleted orphan" {
		t.Errorf("the unplaced volumes are %q", got)
	}
}
