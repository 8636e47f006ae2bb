package spec

import (
	"errors"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Addon is a Helm chart, a manifest, or else the preset of its name.
type Addon struct {
	Chart        string `json:"chart,omitempty" jsonschema_description:"A Helm chart: its name in repository, an oci:// address, or the path of a directory or archive."`
	Repository   string `json:"repository,omitempty" jsonschema_description:"The chart's https:// or oci:// repository. For a preset, a mirror. Only a loopback address may use plain HTTP."`
	Version      string `json:"version,omitempty" jsonschema_description:"The chart's exact version, which is required except for a path or a preset. A preset keeps the version that it was installed with."`
	LoginFromEnv string `json:"loginFromEnv,omitempty" jsonschema_description:"An environment variable that holds user:password for the repository. A registry also takes the logins of helm registry login and Docker."`

	Values        Values            `json:"values,omitempty" jsonschema_description:"The chart's values. An unquoted yes, no, on or off is refused as ambiguous."`
	ValuesFiles   []string          `json:"valuesFiles,omitempty" jsonschema_description:"Files of values, each merged over the previous ones. Their contents never appear in plans or errors."`
	ValuesFromEnv map[string]string `json:"valuesFromEnv,omitempty" jsonschema_description:"For each dotted key, the environment variable that holds its text, which may not be empty. A backslash escapes a dot within a key. They override all other values, and never appear in plans or errors."`

	Manifest string `json:"manifest,omitempty" jsonschema_description:"Kubernetes objects: the path of a file, or of a directory of .yaml, .yml and .json files, or a URL."`
	SHA256   string `json:"sha256,omitempty" jsonschema_description:"The checksum of the manifest, which is required for a URL."`

	Namespace string        `json:"namespace,omitempty" jsonschema_description:"The namespace for objects that name none. It is created if it does not exist, and a chart's cannot change. The default is the add-on's name for a chart, and default for a manifest."`
	Needs     []string      `json:"needs,omitempty" jsonschema_description:"The add-ons that must be ready first. The rest are installed in parallel."`
	Timeout   time.Duration `json:"timeout,omitempty" jsonschema_description:"How long it, or one of its hooks, may take to become ready. The default is 5m, and 10m for a preset."`

	Addresses []AddressRange `json:"addresses,omitempty" jsonschema_description:"For metallb and kube-vip: the addresses for Services, each as 192.0.2.16/28 or 192.0.2.10-192.0.2.20."`
	BGP       *BGP           `json:"bgp,omitempty" jsonschema_description:"For metallb and kube-vip: announce the addresses by BGP, in place of ARP."`
	Devices   string         `json:"devices,omitempty" jsonschema_description:"For rook-ceph: a regular expression for the blank disks that Ceph takes on every worker, such as ^sd[b-d]$."`
}

// IsPreset reports whether drover supplies the chart or manifest.
func (a Addon) IsPreset() bool { return a.Chart == "" && a.Manifest == "" }

// BGP is how a load balancer announces addresses to routers.
type BGP struct {
	ASN   int       `json:"asn" jsonschema:"required,minimum=1,maximum=4294967294" jsonschema_description:"The nodes' autonomous system number."`
	Peers []BGPPeer `json:"peers" jsonschema:"required" jsonschema_description:"The routers."`
}

// BGPPeer is a router.
type BGPPeer struct {
	Address string `json:"address" jsonschema:"required" jsonschema_description:"Its IPv4 address."`
	ASN     int    `json:"asn" jsonschema:"required,minimum=1,maximum=4294967294" jsonschema_description:"Its autonomous system number."`
}

// AddressRange is a range of IPv4 addresses that includes both ends.
type AddressRange struct{ First, Last netip.Addr }

func rangeOf(prefix netip.Prefix) AddressRange {
	if !prefix.IsValid() {
		return AddressRange{}
	}
	last := prefix.Addr().As4()
	for bit := prefix.Bits(); bit < 32; bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	return AddressRange{prefix.Addr(), netip.AddrFrom4(last)}
}

func (r AddressRange) String() string { return r.First.String() + "-" + r.Last.String() }

func (r AddressRange) overlaps(other AddressRange) bool {
	return !r.Last.Less(other.First) && !other.Last.Less(r.First)
}

// MarshalText implements encoding.TextMarshaler.
func (r AddressRange) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *AddressRange) UnmarshalText(text []byte) error {
	from, to, hasEnds := strings.Cut(string(text), "-")
	if !hasEnds {
		prefix, err := yamlpos.ParseRange(from)
		if err == nil {
			*r = rangeOf(prefix)
		}
		return err
	}
	first, _ := netip.ParseAddr(strings.TrimSpace(from))
	last, _ := netip.ParseAddr(strings.TrimSpace(to))
	if !first.Is4() || !last.Is4() || last.Less(first) {
		return errors.New("write the first and the last IPv4 address in full, such as 192.0.2.10-192.0.2.20")
	}
	*r = AddressRange{first, last}
	return nil
}

// NetworkPlugin is a pod network in place of drover's own. It is empty for drover's own.
type NetworkPlugin string

// The plugins. Each is also the name of its add-on.
const (
	Cilium NetworkPlugin = "cilium"
	Calico NetworkPlugin = "calico"
)

// Pods selects the plugin's pod on each node.
func (p NetworkPlugin) Pods() string {
	return map[NetworkPlugin]string{Cilium: "k8s-app=cilium", Calico: "k8s-app=calico-node"}[p]
}

// KeyPath splits a dotted key of valuesFromEnv, in which \. is a literal dot.
func KeyPath(dotted string) []string {
	keys := strings.Split(strings.ReplaceAll(dotted, `\.`, "\x00"), ".")
	for i, key := range keys {
		keys[i] = strings.ReplaceAll(key, "\x00", ".")
	}
	return keys
}

const (
	maxAddons     = 200
	addonTimeout  = 5 * time.Minute
	presetTimeout = 10 * time.Minute
	ociScheme     = "oci://"
)

var (
	isChartName    = yamlpos.Pattern(`\w[-\w.]*`)
	isChartVersion = yamlpos.Pattern(`v?\d+\.\d+\.\d+(-[-0-9A-Za-z.]+)?(\+[-0-9A-Za-z.]+)?`)
	isChecksum     = yamlpos.Pattern(`[0-9a-fA-F]{64}`)
	isVariable     = yamlpos.Pattern(`[A-Za-z_]\w*`)

	chartKeys = []string{"repository", "version", "loginFromEnv", "values", "valuesFiles", "valuesFromEnv"}
)

// checkAddons also adds the presets that the rest of the file requires.
func (k *Checker) checkAddons() {
	c := k.Cluster
	addons := k.Root.Get("addons")
	if count := len(addons.Fields()); count > maxAddons {
		k.Report(addons.At, "there are %d add-ons, and the most is %d", count, maxAddons)
		return
	}
	before := len(k.Problems())
	for _, e := range addons.Fields() {
		addon := c.Addons[e.Key]
		k.checkAddon(&addon, e)
		c.Addons[e.Key] = addon
	}
	if !k.Valid(addons) {
		return
	}
	c.addImpliedPresets()
	c.labelGPUPools()
	for _, e := range k.GivenFields(addons) {
		if !e.Has("chart") && !e.Has("manifest") {
			k.checkPreset(e)
		}
		for _, needed := range e.Get("needs").ItemEntries() {
			_, known := c.Addons[needed.Text]
			k.Require(needed, known, "%s needs %s, which is not an add-on of this file", yamlpos.Label(e.Key), yamlpos.Quote(needed.Text))
		}
	}
	if len(k.Problems()) == before {
		k.checkAddonOrder()
	}
}

func (k *Checker) checkAddon(a *Addon, e yamlpos.Entry) {
	k.checkName(e.At, "add-on", e.Key)
	if !k.Given(e) {
		return
	}
	chart, manifest := e.Get("chart"), e.Get("manifest")
	k.Require(chart, a.Chart != "", "chart cannot be empty")
	k.Require(manifest, a.Manifest != "", "manifest cannot be empty")
	switch {
	case !k.Valid(chart, manifest):
	case k.Given(chart) && k.Given(manifest):
		k.RefuseKey(manifest, "an add-on has a chart or a manifest, not both")
	case k.Given(chart):
		k.refuseKeys(e, "a chart", "sha256", "addresses", "bgp", "devices")
		k.checkChart(a, e)
	case k.Given(manifest):
		k.refuseKeys(e, "a manifest", append(chartKeys, "addresses", "bgp", "devices")...)
		k.checkManifest(a, e)
	}
	k.checkURL(e.Get("repository"), "oci")
	k.CheckForm(e.Get("version"), isChartVersion, "one exact version, such as 1.2.3")
	k.checkVariable(e.Get("loginFromEnv"))
	k.CheckForm(e.Get("namespace"), func(name string) bool { return isDNSLabel(name) && len(name) <= 63 }, "a namespace's name")
	for _, value := range e.Get("valuesFromEnv").Fields() {
		keys := KeyPath(value.Key)
		if slices.Contains(keys, "") || len(keys) > yamlpos.MaxDepth || strings.Contains(value.Key, "[") {
			k.RefuseKey(value, "invalid key %s: write the keys of maps with dots between them, such as auth.password", yamlpos.Quote(value.Key))
		}
		k.checkVariable(value)
	}
	k.Require(e.Get("timeout"), a.Timeout >= time.Second, "timeout must be at least 1s: every wait has a deadline")
}

// checkVariable does not repeat the text, which may be the secret itself.
func (k *Checker) checkVariable(e yamlpos.Entry) {
	if k.Given(e) && !isVariable(e.Text) {
		k.Refuse(e, "%s must be the name of an environment variable, such as DB_PASSWORD, with no $", yamlpos.Label(e.Key))
	}
}

func (k *Checker) refuseKeys(e yamlpos.Entry, what string, keys ...string) {
	for _, key := range keys {
		k.Forbid(e.Get(key), "%s does not apply to %s", key, what)
	}
}

// checkChart splits an oci:// address into a repository and a name.
func (k *Checker) checkChart(a *Addon, e yamlpos.Entry) {
	chart := e.Get("chart")
	switch {
	case strings.HasPrefix(a.Chart, ociScheme):
		k.refuseKeys(e, "a chart with its own address", "repository")
		k.checkURL(chart, "oci")
		slash := strings.LastIndex(a.Chart, "/")
		a.Repository, a.Chart = a.Chart[:slash], a.Chart[slash+1:]
		k.Require(chart, slash >= len(ociScheme) && isChartName(a.Chart), "write the chart as oci://host/path/name, and its tag as version")
	case strings.Contains(a.Chart, "://"):
		k.Refuse(chart, "write the chart's name here, and the address of its repository as repository")
		return
	case e.Has("repository"):
		k.CheckForm(chart, isChartName, "its name in the repository, with no alias before it")
	default:
		k.refuseKeys(e, "a chart at a path; did you leave out repository?", "version", "loginFromEnv")
		return
	}
	if !e.Has("version") {
		k.Report(e.At, "%s needs version, so that a newly published chart changes nothing", yamlpos.Label(e.Key))
	}
}

func (k *Checker) checkManifest(a *Addon, e yamlpos.Entry) {
	manifest := e.Get("manifest")
	if !strings.Contains(a.Manifest, "://") {
		k.refuseKeys(e, "a manifest at a path", "sha256")
		return
	}
	k.checkURL(manifest, "http")
	if !e.Has("sha256") {
		k.Report(manifest.At, "a manifest at a URL needs sha256, the checksum that sha256sum prints for it")
	}
	k.CheckForm(e.Get("sha256"), isChecksum, "64 hexadecimal digits")
	a.SHA256 = strings.ToLower(a.SHA256)
}

// checkURL accepts https, one other scheme, and http to this machine.
func (k *Checker) checkURL(e yamlpos.Entry, scheme string) {
	if !k.Given(e) {
		return
	}
	switch address, err := url.Parse(e.Text); {
	case err != nil || address.Hostname() == "":
		k.Refuse(e, "%s must be a URL that starts with https:// or %s://", e.Key, scheme)
	case address.User != nil || address.RawQuery != "":
		k.Refuse(e, "%s cannot hold a login or a query, which plans would show; a repository takes loginFromEnv", e.Key)
	case address.Scheme == "http" && IsLoopback(address):
	case address.Scheme != "https" && address.Scheme != scheme:
		k.Refuse(e, "%s must start with https:// or %s://", e.Key, scheme)
	}
}

// IsLoopback reports whether a URL is of this machine, and so needs no TLS.
func IsLoopback(address *url.URL) bool {
	host, _ := netip.ParseAddr(address.Hostname())
	return host.IsLoopback() || address.Hostname() == "localhost"
}

// checkAddonOrder refuses add-ons that would wait for each other.
func (k *Checker) checkAddonOrder() {
	c := k.Cluster
	if plugin := string(c.Network.Plugin); len(c.Addons[plugin].Needs) > 0 {
		k.Report(k.Root.Nearest("addons."+plugin+".needs"), "%s is the pod network, which comes before every other add-on", plugin)
	}
	acyclic := map[string]bool{}
	var visit func(path []string) (cycle []string)
	visit = func(path []string) []string {
		name := path[len(path)-1]
		if first := slices.Index(path, name); first < len(path)-1 {
			return path[first:]
		}
		for _, needed := range c.Addons[name].Needs {
			if acyclic[needed] {
				continue
			}
			if cycle := visit(append(path, needed)); cycle != nil {
				return cycle
			}
		}
		acyclic[name] = true
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(c.Addons)) {
		if cycle := visit([]string{name}); cycle != nil {
			k.Report(k.Root.Nearest("addons."+cycle[0]+".needs"), "these add-ons would wait for each other: %s", strings.Join(cycle, " needs "))
			return
		}
	}
}
