package spec

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Pool is a group of identical worker machines. Size is len(Hosts) where hosts are listed, and is
// ignored if Autoscale is set. Tags holds the pool's own tags, without the cluster's.
type Pool struct {
	Size      int               `json:"size" jsonschema:"minimum=0,maximum=5000" needs:"machine-groups" instead:"list hosts instead" jsonschema_description:"The number of machines that drover maintains. The default is 1. Not with autoscale."`
	Autoscale *Autoscale        `json:"autoscale,omitempty" needs:"machine-groups" instead:"list hosts instead" jsonschema_description:"Leaves the size to an autoscaler; drover only keeps it within these bounds. Not with size."`
	Labels    map[string]string `json:"labels,omitempty" jsonschema_description:"Labels for the pool's nodes, node-role.kubernetes.io/* included. They change in place. Reserved: drover/*, node-role.kubernetes.io/control-plane, and kubernetes.io/hostname, os and arch."`
	Taints    []Taint           `json:"taints,omitempty" jsonschema_description:"Taints for the pool's nodes, each as key=value:Effect or key:Effect, once for each key and effect. They change in place. Reserved: drover/* and node.kubernetes.io/*."`
	Tags      map[string]string `json:"tags,omitempty" jsonschema_description:"Tags for the pool's machines, in addition to the cluster's."`
	Hosts     []string          `json:"hosts,omitempty" needs:"listed-hosts" instead:"give a size instead" jsonschema_description:"The pool's servers, each as [user@]host[:port]. Required on metal."`
	MaxPods   int               `json:"maxPods,omitempty" jsonschema:"minimum=0,maximum=253" jsonschema_description:"The maximum number of pods on a node. Its /24 holds 253. Leave out, or 0, for the kubelet's default. On oke it is at most 110, and the default is OKE's, or 31 with native pods."`
	Kubelet   Kubelet           `json:"kubelet,omitzero" jsonschema_description:"Kubelet settings, with the names and values of KubeletConfiguration. drover owns the rest, such as authentication, TLS, DNS and the cgroup driver."`
	CloudInit string            `json:"cloudInit,omitempty" ifnull:"write \"cloudInit: |\" above a script, or YAML reads its first line as a comment" jsonschema_description:"A script that starts with #! or, except on metal, a #cloud-config, of at most 64 KiB. It runs before the machine joins, and if it fails the machine does not join."`
	Roll      Roll              `json:"roll,omitzero" jsonschema_description:"How the pool's machines are replaced."`

	GPU         bool          `json:"gpu,omitempty" needs:"gpus" instead:"drover does not support NVIDIA GPUs there" jsonschema_description:"The machines have NVIDIA GPUs. It labels the nodes drover/gpu=true, and installs the preset nvidia."`
	Kubernetes  string        `json:"kubernetes,omitempty" jsonschema_description:"Holds the pool at a Kubernetes version up to three minor versions older than the cluster's. Leave out to follow the cluster."`
	Repair      bool          `json:"repair" needs:"repair" instead:"only drover up replaces a broken node there" jsonschema_description:"Whether a machine whose node stays NotReady is replaced. The default is true, but on metal it can only be false, and the self-managed pools of an attached EKS cluster must ask for it."`
	RepairAfter time.Duration `json:"repairAfter" needs:"self-repair" instead:"drover replaces no machine there by itself" jsonschema_description:"How long a node must stay NotReady before its machine is replaced, at least 10s. The default is 5m."`

	Enabled  bool   `json:"enabled" jsonschema_description:"With false, the pool is treated as absent from the file, so its machines are drained and removed. The default is true."`
	Drain    bool   `json:"drain,omitempty" jsonschema_description:"Taint the pool's nodes with drover/drained, and evict the pods that do not tolerate the taint. The machines keep running."`
	Replaces string `json:"replaces,omitempty" needs:"attach" instead:"only an attached cluster has groups to take over from" jsonschema_description:"On an attached cluster, an existing group whose pods move to this pool. It is scaled to zero, and never deleted."`

	Instance
	// GroupExtra has the provider's own fields that change in place.
	GroupExtra Extension `json:"+group,omitempty"`
}

// DrainTaint is on the nodes of a pool that has Drain.
var DrainTaint = Taint{Key: nodegroup.DrainTaint, Effect: "NoSchedule"}

// applyEnabledAndDrain runs after the checks, so that a disabled pool is checked too.
func (c *Cluster) applyEnabledAndDrain() {
	for name, pool := range c.Pools {
		if !pool.Enabled {
			delete(c.Pools, name)
		} else if pool.Drain {
			pool.Taints = append(pool.Taints, DrainTaint)
			c.Pools[name] = pool
		}
	}
}

// Bounds returns the fewest and the most machines that the pool may have outside a roll.
func (p Pool) Bounds() (fewest, most int) {
	if p.Autoscale != nil {
		return p.Autoscale.Min, p.Autoscale.Max
	}
	return p.Size, p.Size
}

// Autoscale bounds a pool whose size an autoscaler owns.
type Autoscale struct {
	Min int `json:"min" jsonschema:"minimum=0,maximum=5000" jsonschema_description:"The minimum number of machines. The default is 0."`
	Max int `json:"max" jsonschema:"minimum=0,maximum=5000" jsonschema_description:"The maximum number of machines. Required, here or in poolDefaults."`
	// Extra has the provider's own fields.
	Extra Extension `json:"+autoscale,omitempty"`
}

// MarshalJSON writes the provider's fields beside the common ones.
func (a Autoscale) MarshalJSON() ([]byte, error) {
	type plain Autoscale
	return MarshalFlat(plain(a))
}

// Roll says how a pool's machines are replaced.
type Roll struct {
	Surge        Amount        `json:"surge" jsonschema_description:"How many extra machines may run: a count, or a percentage that is rounded up. The default is 25%, and 0 on metal."`
	Unavailable  Amount        `json:"unavailable" jsonschema_description:"How many machines may be out of service: a count, or a percentage that is rounded down. The default is 0, and 1 on metal. It and surge cannot both be 0 after rounding."`
	Soak         time.Duration `json:"soak" jsonschema_description:"How long the canary, which is the first new machine, must stay healthy. The default is 2m, and 0s on local."`
	Pause        time.Duration `json:"pause" jsonschema_description:"How long to wait after each replacement. The default is 0s."`
	JoinTimeout  time.Duration `json:"joinTimeout" jsonschema_description:"How long a new machine may take to become healthy. The default is 10m, and 30m on oke."`
	DrainTimeout time.Duration `json:"drainTimeout" jsonschema_description:"How long a drain may take. The default is 15m."`
	Keep         time.Duration `json:"keep,omitempty" needs:"machine-groups" instead:"hosts are rolled in place, so there is no old machine to keep" jsonschema_description:"How long drained old machines stay, so that going back needs no boot. The default is 0s. Not for a managed pool."`
	Gates        []Gate        `json:"gates,omitempty" jsonschema_description:"Checks of the apps, which must pass before the first machine, through the soak and between machines. At most 20. Not for a managed pool."`
	BeforeDrain  Command       `json:"beforeDrain,omitempty" jsonschema_description:"A command that runs on the operator's machine before each drain: a list of arguments, or one string for sh -c."`
	HealthGate   Command       `json:"healthGate,omitempty" jsonschema_description:"A command that must succeed on the operator's machine after each replacement: a list of arguments, or one string for sh -c."`
}

// Amount is a number of machines: a count, or a percentage of a pool.
type Amount = nodegroup.Amount

// Settings converts the file's settings for the roll engine.
func (r Roll) Settings() nodegroup.RollSettings {
	settings := nodegroup.RollSettings{
		Surge: r.Surge, Unavailable: r.Unavailable, Soak: r.Soak, Pause: r.Pause, Keep: r.Keep,
		JoinTimeout: r.JoinTimeout, DrainTimeout: r.DrainTimeout, BeforeDrain: r.BeforeDrain, HealthGate: r.HealthGate,
	}
	for _, gate := range r.Gates {
		settings.Gates = append(settings.Gates, gate.settings())
	}
	return settings
}

// Command is the argument list of a hook. A single string in the file reads as sh -c STRING.
type Command []string

// DecodeYAML implements yamlpos.Unmarshaler.
func (c *Command) DecodeYAML(k *yamlpos.Checker, e yamlpos.Entry) {
	switch n := e.Node; {
	case n.Kind == yamlpos.Map:
		k.Refuse(e, "%s must be a command or a list of arguments, not a map", e.Key)
	case n.Kind == yamlpos.Null, n.Kind == yamlpos.Scalar && strings.TrimSpace(n.Text) == "":
		k.Refuse(e, "%s has no value; write a command, or [] for none", e.Key)
	case n.Kind == yamlpos.Scalar:
		*c = Command{"sh", "-c", n.Text}
	case len(n.Items) > 0 && n.Items[0].Kind == yamlpos.Scalar && n.Items[0].Text == "":
		k.Refuse(e, "%s must start with the program to run", e.Key)
	default:
		k.Decode(e, reflect.ValueOf((*[]string)(c)).Elem(), yamlpos.Field{})
	}
	k.Require(e, !strings.ContainsRune(strings.Join(*c, ""), 0), "%s cannot hold a NUL character", e.Key)
}

// Taint is a node taint, written key=value:Effect or key:Effect.
type Taint struct {
	Key, Value, Effect string
}

// String returns the taint as the file writes it.
func (t Taint) String() string {
	if t.Value == "" {
		return t.Key + ":" + t.Effect
	}
	return t.Key + "=" + t.Value + ":" + t.Effect
}

// MarshalText implements encoding.TextMarshaler.
func (t Taint) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Taint) UnmarshalText(text []byte) error {
	pair, effect, found := strings.Cut(string(text), ":")
	if !found {
		return errors.New("write a taint as key=value:Effect or key:Effect, such as batch=true:NoSchedule")
	}
	effects := []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
	if !slices.Contains(effects, effect) {
		return fmt.Errorf("a taint's effect is %s", yamlpos.OneOf(effects))
	}
	key, value, _ := strings.Cut(pair, "=")
	*t = Taint{Key: key, Value: value, Effect: effect}
	return nil
}

// Expected implements yamlpos.Describer.
func (Taint) Expected() string { return "text such as key=value:NoSchedule" }

func (k *Checker) checkPools() {
	if defaults := k.Root.Get("poolDefaults"); k.Given(defaults) {
		k.Forbid(defaults.Get("hosts"), "hosts cannot be in poolDefaults: a host belongs to one pool")
		k.checkPoolFields(&k.Cluster.PoolDefaults, defaults)
	}
	if pools := k.Root.Get("pools"); k.Given(pools) {
		for _, e := range pools.Entries {
			pool := k.Cluster.Pools[e.Key]
			k.checkPool(&pool, e)
			k.Cluster.Pools[e.Key] = pool
		}
	}
}

// checkPool checks a pool that has inherited from poolDefaults.
func (k *Checker) checkPool(p *Pool, e yamlpos.Entry) {
	k.checkName(e.At, "pool", e.Key)
	if slices.Contains([]string{"control-plane", "etcd", "bastion"}, e.Key) {
		k.Report(e.At, "the pool name %s is reserved for drover's own machines", yamlpos.Quote(e.Key))
	}
	if !k.Given(e) {
		return
	}
	k.checkPoolFields(p, e)
	if k.provider.Has(ListedHosts) {
		p.Size = len(p.Hosts)
		if !e.Has("hosts") {
			k.Report(e.At, "on %s, the pool %s needs hosts: a list of its servers", k.provider.Name, yamlpos.Label(e.Key))
		}
	}
	if autoscale := e.Get("autoscale"); k.Given(autoscale) && k.FullyValid(autoscale) {
		if !autoscale.Has("max") {
			k.Report(autoscale.At, "autoscale needs max, as in {min: 0, max: 10}")
		} else if p.Autoscale.Min > p.Autoscale.Max {
			k.Report(autoscale.Get("min").ValueAt(), "autoscale min (%d) is above max (%d)", p.Autoscale.Min, p.Autoscale.Max)
		}
	}
	k.checkRollProgress(*p, e.Get("roll"))
	k.checkKubeletConflicts(p.Kubelet, e.Get("kubelet"))
}

// checkPoolFields has the checks that need no other field of the pool, so they apply to poolDefaults too.
func (k *Checker) checkPoolFields(p *Pool, e yamlpos.Entry) {
	if size, autoscale := e.Get("size"), e.Get("autoscale"); k.Given(size) && k.Given(autoscale) {
		k.Report(autoscale.At, "size (line %d) and autoscale cannot both be set: either drover owns the size or an autoscaler does", size.At.Line)
	}
	for _, label := range k.GivenFields(e.Get("labels")) {
		k.checkLabel(label)
	}
	k.checkTaints(p.Taints, e.Get("taints"))
	k.checkTags(e.Get("tags"))
	k.checkKubeletFields(e.Get("kubelet"))
	k.CheckCloudInit(e.Get("cloudInit"))
	k.checkGates(e.Get("roll").Get("gates"))
	k.checkPoolVersion(p, e.Get("kubernetes"))
	k.Require(e.Get("repairAfter"), p.RepairAfter >= minInterval, "repairAfter must be at least %s; repair: false turns repair off", minInterval)
	k.Require(e.Get("roll").Get("joinTimeout"), p.Roll.JoinTimeout > 0, "joinTimeout must be more than 0: every wait has a deadline")
	k.Require(e.Get("roll").Get("drainTimeout"), p.Roll.DrainTimeout > 0, "drainTimeout must be more than 0: every wait has a deadline")
}

func (k *Checker) checkRollProgress(p Pool, roll yamlpos.Entry) {
	surge, unavailable := roll.Get("surge"), roll.Get("unavailable")
	if !k.Given(roll) || !k.Valid(surge, unavailable) || p.Roll.Surge.Up(1) > 0 {
		return
	}
	at := cmp.Or(unavailable.At, surge.At)
	if _, most := p.Bounds(); p.Roll.Unavailable.Up(1) == 0 {
		k.Report(at, "surge and unavailable are both 0, so a roll could replace no machine")
	} else if most > 0 && p.Roll.Unavailable.Down(most) == 0 {
		k.Report(at, "surge is 0, and unavailable (%s of %d) rounds down to 0, so a roll could replace no machine", p.Roll.Unavailable, most)
	}
}

const (
	keyForm   = "a key is an optional DNS name and a slash, then " + valueForm
	valueForm = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
)

func (k *Checker) checkLabel(e yamlpos.Entry) {
	switch {
	case len(content.IsLabelKey(e.Key)) > 0:
		k.RefuseKey(e, "invalid label %s: %s", yamlpos.Quote(e.Key), keyForm)
	case strings.HasPrefix(e.Key, reservedPrefix):
		k.RefuseKey(e, "the label %s is reserved: drover sets those that start with %s", yamlpos.Quote(e.Key), reservedPrefix)
	case e.Key == "node-role.kubernetes.io/control-plane":
		k.RefuseKey(e, "the label %s is reserved for control-plane machines", yamlpos.Quote(e.Key))
	case slices.Contains([]string{"kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch"}, strings.TrimPrefix(e.Key, "beta.")):
		k.RefuseKey(e, "the label %s is reserved: the kubelet sets it", yamlpos.Quote(e.Key))
	case len(content.IsLabelValue(e.Text)) > 0:
		k.Refuse(e, "invalid value %s for the label %s: a value is %s", yamlpos.Quote(e.Text), yamlpos.Quote(e.Key), valueForm)
	}
}

func (k *Checker) checkTaints(taints []Taint, list yamlpos.Entry) {
	seen := map[Taint]bool{}
	for i, taint := range taints {
		e := list.Item(i)
		identity := Taint{Key: taint.Key, Effect: taint.Effect}
		switch written := yamlpos.Quote(e.Text); {
		case !k.Given(e):
		case len(content.IsLabelKey(taint.Key)) > 0:
			k.Refuse(e, "invalid taint %s: %s", written, keyForm)
		case len(content.IsLabelValue(taint.Value)) > 0:
			k.Refuse(e, "invalid taint %s: a value is %s", written, valueForm)
		case strings.HasPrefix(taint.Key, reservedPrefix):
			k.Refuse(e, "the taint %s is reserved: drover sets those that start with %s", written, reservedPrefix)
		case strings.HasPrefix(taint.Key, "node.kubernetes.io/"):
			k.Refuse(e, "the taint %s is reserved: Kubernetes sets those that start with node.kubernetes.io/", written)
		case seen[identity]:
			k.Refuse(e, "duplicate taint %s: an earlier one has the same key and effect", written)
		}
		seen[identity] = true
	}
}
