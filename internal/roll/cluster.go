package roll

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/forecast"
)

// Cluster is what a roll needs to know of Kubernetes.
type Cluster struct {
	// APIError says why the API cannot be read now. Nothing is removed while it is set.
	APIError error
	Nodes    map[string]Node
	// Workloads are keyed by Pod.Workload. One that is absent has been deleted.
	Workloads  map[string]Workload
	Budgets    []forecast.Budget
	DaemonSets []forecast.DaemonSet
	Volumes    []forecast.Volume
	// Shared is set if nodes may have drover's pool label although their machines are not in the
	// inventory. The engine then deletes no node.
	Shared bool
	// HasProvisioner is set if something in the cluster creates nodes outside any group.
	HasProvisioner bool
	// SingleNode is set if only one node and its pods can be read.
	SingleNode bool
	// ControllerLease is zero if the controller manager's Lease cannot be read.
	ControllerLease LeaderLease
}

// LeaderLease is the time for which the controller manager is known to have a leader. Without one, a pod that stops
// stays in its Services, and nothing replaces it.
type LeaderLease struct{ From, Until time.Time }

// ElectionTimeout is twice the time that the controller manager needs to elect a leader.
const ElectionTimeout = 30 * time.Second

// ResumesAt is when there is a leader again, or when to stop waiting for one. It is in the past if there is one.
func (l LeaderLease) ResumesAt(now time.Time) time.Time {
	if now.Before(l.Until) {
		return l.From
	}
	return l.Until.Add(ElectionTimeout)
}

// Node is a Kubernetes node.
type Node struct {
	Name string
	// Pool is empty for a node that is not drover's.
	Pool    string
	Created time.Time
	// Ready nodes can be given pods. ReadyChanged is when that last changed.
	Ready        bool
	ReadyChanged time.Time
	// TerminatesAt is when the cloud will terminate its machine, if it has given notice.
	TerminatesAt time.Time
	// Joining is set until it has been given its pool's labels and taints.
	Joining bool
	// LostReady is set on a node that is not Ready, and was.
	LostReady bool
	// Heartbeat is the time of the kubelet's last full status, which it posts whenever it starts.
	Heartbeat      time.Time
	NotReadyReason string
	Unschedulable  bool
	Marks          NodeMarks
	Labels         labels.Set
	Taints         []corev1.Taint
	// OwnedKeys is as in nodegroup.NodeMeta.
	OwnedKeys   []string
	Allocatable corev1.ResourceList
	// Pods are those that a drain must move: not DaemonSet, static or finished pods.
	Pods []Pod
	// DaemonPods are the DaemonSet and static pods.
	DaemonPods []*forecast.Pod
	// Daemons are the DaemonSets that should run here.
	Daemons []Daemon
	// AttachedVolumes does not count those of DaemonPods.
	AttachedVolumes int
}

// Meta returns the node's labels and taints.
func (n Node) Meta() nodegroup.NodeMeta {
	return nodegroup.NodeMeta{Labels: n.Labels, Taints: n.Taints, OwnedKeys: n.OwnedKeys}
}

// NodeMarks are a roll's changes to a node. Each is undone only if the roll made it.
type NodeMarks struct {
	// Outdated is a soft taint, so that a pod moves once.
	Outdated bool `json:"outdated,omitempty"`
	// Protected keeps an autoscaler from removing the node.
	Protected bool `json:"protected,omitempty"`
	// Cordoned nodes are also excluded from the load balancers of Services.
	Cordoned bool `json:"closed,omitempty"`
	// Vacating nodes are cordoned while some of their pods move, and stay in their load balancers.
	Vacating bool `json:"vacating,omitempty"`
	// ExternallyDeregistered notes that someone else had deregistered the machine, so the roll never registers it.
	ExternallyDeregistered bool `json:"keptOut,omitempty"`
	// Moved has, for each of the node's workloads, its total of ready pods when the node was cordoned.
	Moved map[string]int `json:"moved,omitempty"`
	// MovedAfter is as Baseline.After, for all of Moved.
	MovedAfter time.Time `json:"movedAfter,omitzero"`
	// MovedAt is as Baseline.At.
	MovedAt time.Time `json:"movedAt,omitzero"`
}

func (m NodeMarks) baseline(workload string) Baseline {
	return Baseline{Ready: m.Moved[workload], After: m.MovedAfter, At: m.MovedAt}
}

// BlocksScheduling reports whether the roll keeps new pods off the node.
func (m NodeMarks) BlocksScheduling() bool { return m.Cordoned || m.Vacating }

// Daemon is the status of one DaemonSet on one node.
type Daemon struct {
	Name           string
	Ready          bool
	Since          time.Time
	NotReadyReason string
	// Created is when the DaemonSet was created.
	Created time.Time
	// Outdated is set if its pod is from an earlier template than a new node would get.
	Outdated bool
}

// Pod is a pod that has not finished.
type Pod struct {
	forecast.Pod
	UID string
	// Workload identifies its controller, and is empty if it has none.
	Workload string
	Created  time.Time
	// ReadyChanged is when Ready last changed.
	ReadyChanged   time.Time
	NotReadyReason string
	// Failing is set while it crashes, cannot get its image or cannot be scheduled.
	Failing bool
	// Crashed is when one of its containers last exited. RecentlyCrashed is set on a new pod for a while after that.
	Crashed         time.Time
	RecentlyCrashed bool
	// SpreadBlocked is set while a topology spread constraint keeps it from being scheduled.
	SpreadBlocked bool
	// Deadline is when its grace period ends, once it is terminating.
	Deadline time.Time
	Grace    time.Duration
	Critical bool
}

// Workload is one controller and its pods.
type Workload struct {
	Owner forecast.Ref
	// Desired is how many pods the controller wants. It is valid only if HasDesired is set.
	Desired    int
	HasDesired bool
	// Updating is set while some pods are of an earlier template, and would come back with the new one.
	// Changed is when this run saw its owner change that template, if it has.
	Updating bool
	Changed  time.Time
	// Ordered is set if a pod is created only once those with lower ordinals are ready.
	Ordered bool
	// Failure is the controller's latest error in creating a pod.
	Failure string

	// Ready and Unready do not count terminating pods.
	Ready       int
	Terminating int
	Unready     []Pod
	// NewestReady is when the newest of its ready pods was created.
	NewestReady time.Time
}

// Add counts one of the workload's pods.
func (w *Workload) Add(pod Pod) {
	w.Owner = pod.Owner
	switch {
	case pod.Terminating:
		w.Terminating++
	case pod.Ready && !pod.RecentlyCrashed:
		w.Ready++
		w.NewestReady = latest(w.NewestReady, pod.Created)
	default:
		w.Unready = append(w.Unready, pod)
	}
}

// Baseline is a workload's state before its pods were moved.
type Baseline struct {
	Ready int `json:"ready"`
	// After is the earliest creation time of a successor, by the cluster's clock.
	After time.Time `json:"after"`
	// At is when the baseline was taken, by drover's clock.
	At time.Time `json:"at"`
}

// Baselines are keyed by Pod.Workload.
type Baselines map[string]Baseline

// include keeps the stricter of two baselines.
func (all Baselines) include(workload string, b Baseline) {
	if had, known := all[workload]; known {
		b = Baseline{Ready: max(had.Ready, b.Ready), After: earliest(had.After, b.After), At: earliest(had.At, b.At)}
	}
	all[workload] = b
}
