//go:build linux

package podnet

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/drover-project/drover/internal/retry"
)

// member is a node's subnet and address in the pod network. It follows from the Node's podCIDR and address
// alone, so nodes publish nothing to each other and need no permission to write to the API.
type member struct {
	subnet  netip.Prefix
	address netip.Addr
}

// memberOf reports false for a node that lacks an IPv4 address or a subnet of pods.
func memberOf(node *corev1.Node, pods netip.Prefix) (member, bool) {
	subnet, err := netip.ParsePrefix(node.Spec.PodCIDR)
	if err != nil || !pods.Contains(subnet.Addr()) || subnet.Bits() < pods.Bits() {
		return member{}, false
	}
	for _, candidate := range node.Status.Addresses {
		address, err := netip.ParseAddr(candidate.Address)
		if err == nil && candidate.Type == corev1.NodeInternalIP && address.Is4() {
			return member{subnet: subnet.Masked(), address: address}, true
		}
	}
	return member{}, false
}

// mac is the address of the member's VXLAN device.
func (m member) mac() net.HardwareAddr {
	return macOf(m.subnet.Addr())
}

// nodeWatch follows the cluster's members.
type nodeWatch struct {
	config   Config
	store    cache.Store
	informer cache.SharedInformer
	synced   cache.DoneChecker
	changed  retry.Signal // is notified if the members may have changed, and has one reader at a time
}

func watchNodes(ctx context.Context, client kubernetes.Interface, c Config) (*nodeWatch, error) {
	informer := coreinformers.NewNodeInformer(client, 0, nil)
	if err := informer.SetTransform(trimNode); err != nil {
		return nil, fmt.Errorf("watching nodes: %w", err)
	}
	w := &nodeWatch{config: c, store: informer.GetStore(), informer: informer, synced: informer.HasSyncedChecker()}
	w.changed = retry.NewSignal()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { w.changed.Notify() },
		DeleteFunc: func(any) { w.changed.Notify() },
		UpdateFunc: func(before, after any) {
			was, _ := memberOf(before.(*corev1.Node), c.Pods)
			if is, _ := memberOf(after.(*corev1.Node), c.Pods); is != was {
				w.changed.Notify()
			}
		},
	})
	if err != nil {
		return nil, fmt.Errorf("watching nodes: %w", err)
	}
	go informer.RunWithContext(ctx)
	return w, nil
}

// trimNode keeps only what is read here, since every node holds every other in memory.
func trimNode(object any) (any, error) {
	node, ok := object.(*corev1.Node)
	if !ok {
		return object, nil
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, ResourceVersion: node.ResourceVersion, CreationTimestamp: node.CreationTimestamp},
		Spec:       corev1.NodeSpec{PodCIDR: node.Spec.PodCIDR},
		Status:     corev1.NodeStatus{Addresses: node.Status.Addresses},
	}, nil
}

// members lists the nodes that have a subnet and an address, by name. A kubelet may register with a podCIDR of its
// own choosing, so where subnets overlap the older node keeps its traffic.
func (w *nodeWatch) members() map[string]member {
	var nodes []*corev1.Node
	for _, object := range w.store.List() {
		nodes = append(nodes, object.(*corev1.Node))
	}
	slices.SortFunc(nodes, func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	members := make(map[string]member, len(nodes))
	var taken []netip.Prefix
	for _, node := range nodes {
		if m, ok := memberOf(node, w.config.Pods); ok && !slices.ContainsFunc(taken, m.subnet.Overlaps) {
			members[node.Name] = m
			taken = append(taken, m.subnet)
		}
	}
	return members
}

// peers lists the members other than this node, by subnet.
func (w *nodeWatch) peers() map[netip.Prefix]member {
	peers := map[netip.Prefix]member{}
	for name, m := range w.members() {
		if name != w.config.Node {
			peers[m.subnet] = m
		}
	}
	return peers
}

// waitForSelf waits until the controller manager has given this node its subnet.
func (w *nodeWatch) waitForSelf(ctx context.Context) (member, error) {
	c := w.config
	if !cache.WaitFor(ctx, "", w.synced) {
		return member{}, fmt.Errorf("waiting for the list of nodes from %s: %w", c.APIServer, ctx.Err())
	}
	for {
		// Peers send to the address in the Node, which is the old one for a while after it changes.
		if self, ok := w.members()[c.Node]; ok && self.address == c.Address {
			return self, nil
		}
		awaited := fmt.Sprintf("waiting for node %s to have the address %s and its own podCIDR in %s", c.Node, c.Address, c.Pods)
		slog.Info(awaited)
		select {
		case <-w.changed:
		case <-ctx.Done():
			return member{}, fmt.Errorf("%s: %w", awaited, ctx.Err())
		}
	}
}

// waitForNewSubnet waits until this node has another subnet, as it does once it has registered again.
// It keeps deleted set for as long as the Node does not exist.
func (w *nodeWatch) waitForNewSubnet(ctx context.Context, present netip.Prefix, deleted *atomic.Bool) (netip.Prefix, error) {
	subnets := make(chan netip.Prefix, 1)
	check := func(any) {
		node, exists, _ := w.store.GetByKey(w.config.Node) // an informer's store has no errors
		deleted.Store(!exists)
		if !exists {
			return
		}
		if self, ok := memberOf(node.(*corev1.Node), w.config.Pods); ok && self.subnet != present {
			select {
			case subnets <- self.subnet:
			default:
			}
		}
	}
	_, err := w.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: check, DeleteFunc: check, UpdateFunc: func(_, after any) { check(after) },
	})
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("watching this node: %w", err)
	}
	select {
	case subnet := <-subnets:
		return subnet, nil
	case <-ctx.Done():
		return netip.Prefix{}, ctx.Err()
	}
}
