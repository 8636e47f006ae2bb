package forecast

import (
	"fmt"
	"strings"
	"testing"
)

const (
	benchNodes = 1000
	benchPods  = 30_000
)

// largeCluster has all its nodes replaced. Its workloads have from 2 to 500 pods, and 5,000 pods have a volume.
func largeCluster(replacements []Node) Cluster {
	c := Cluster{Nodes: replacements, DaemonSets: daemonSet(requesting("cpu=100m"), onPort(9100))}
	for i := range benchNodes {
		c.Nodes = append(c.Nodes, largeNode("old", Removed, i))
	}
	for i := 0; len(c.Pods) < benchPods; i++ {
		name := fmt.Sprint("app", i)
		options := []specOption{requesting(fmt.Sprintf("cpu=%dm,memory=%dMi", 50+i%7*50, 128+i%5*128))}
		switch i % 5 {
		case 0:
			options = append(options, avoiding(name, hostname))
		case 1:
			options = append(options, spreading(name, zone), spreading(name, hostname))
		case 2:
			options = append(options, onPort(int32(8000+i%97)))
		case 3:
			options = append(options, selecting("tier=x"))
		}
		size := []int{2, 3, 5, 10, 3, 30, 2}[i%7]
		if i%101 == 0 {
			size = 500
		}
		pods := app(name, strings.Repeat("old ", min(size, benchPods-len(c.Pods))), options...)
		for _, p := range pods {
			p.Node = fmt.Sprint("old", len(c.Pods)%benchNodes)
			p.Labels["pod-name"] = p.Name
			if i%5 == 4 && len(c.Volumes) < 5000 {
				mounting(p.Name)(p)
				c.Volumes = append(c.Volumes, aVolume(p.Name, ebs, where(zone, "In", fmt.Sprint(len(c.Pods)%3))))
			}
			c.Pods = append(c.Pods, p)
		}
		c.Budgets = append(c.Budgets, aBudget(name, "app="+name, 1))
	}
	return c
}

func largeNode(prefix string, change Change, i int, options ...nodeOption) Node {
	standard := []nodeOption{sized("cpu=8,memory=32Gi,pods=110"), inZone(fmt.Sprint(i % 3)), labelled("tier=" + []string{"x", "y"}[i%2])}
	return aNode(fmt.Sprint(prefix, i), change, append(standard, options...)...)
}

func largeNodes(count int, change Change, options ...nodeOption) []Node {
	var nodes []Node
	for i := range count {
		nodes = append(nodes, largeNode("new", change, i, options...))
	}
	return nodes
}

func BenchmarkPredict(b *testing.B) {
	for _, c := range []struct {
		name  string
		nodes []Node
	}{
		{"replaced", largeNodes(benchNodes, Added)},
		{"unknown", largeNodes(benchNodes, Added, unknownSize, mayHave(zone, "0", "1", "2"))},
		{"autoscaled", largeNodes(6, Optional, upTo(benchNodes/5))},
		{"too-small", largeNodes(benchNodes, Added, sized("cpu=4,memory=32Gi,pods=110"))},
		{"tainted", largeNodes(benchNodes, Added, tainted("gpu", "NoSchedule"))},
	} {
		b.Run(c.name, func(b *testing.B) {
			cluster := largeCluster(c.nodes)
			var result Result
			for b.Loop() {
				result = Predict(cluster)
			}
			b.ReportMetric(float64(len(result.Findings)), "findings")
		})
	}
}

// BenchmarkFreeCapacity is one round of the engine, which evicts the pods of one node.
func BenchmarkFreeCapacity(b *testing.B) {
	cluster := largeCluster(largeNodes(10, Kept))
	for b.Loop() {
		room := NewFreeCapacity(cluster)
		for i := 0; i < benchPods; i += benchNodes {
			_ = room.Reserve(cluster.Pods[i])
		}
	}
}

func BenchmarkLocalVolumes(b *testing.B) {
	cluster := largeCluster(nil)
	var volumes []Volume
	for i, p := range cluster.Pods[:5000] {
		volumes = append(volumes, aVolume(fmt.Sprint("volume", i), localDisk, where(hostname, "In", p.Node)))
	}
	for b.Loop() {
		index := newLocalVolumeIndex(volumes, cluster.Pods)
		for _, n := range cluster.Nodes {
			index.on(n.Name, n.Labels)
		}
	}
}

func BenchmarkSpecOf(b *testing.B) {
	spec := podSpec(requesting("cpu=1,memory=1Gi"), selecting("tier=x"), tolerating("gpu", nil), avoiding("web", hostname))
	for b.Loop() {
		SpecOf(spec)
	}
}
