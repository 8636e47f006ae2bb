package agent

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/pki"
)

const (
	etcdDataDir      = "/var/lib/etcd"
	etcdDatabasePath = etcdDataDir + "/member/snap/db"
	etcdDir          = pkiDir + "/etcd"
	etcdCAPath       = etcdDir + "/ca.crt"
	// etcd reads its certificate for each connection, so renewing it takes no restart.
	etcdMemberPath = etcdDir + "/member.pem"
	etcdClientPath = pkiDir + "/apiserver-etcd-client.pem"
	etcdConfigPath = etcdDir + "/etcd.json"
	etcdPodPath    = manifestDir + "/etcd.yaml"
	etcdHealthPort = 2381
)

func (a *agent) issueEtcdCertificate() error {
	leaves := map[string]pki.Leaf{}
	if a.runsEtcd() {
		addresses := []netip.Addr{a.self.Address, netip.MustParseAddr("127.0.0.1")}
		leaves[etcdMemberPath] = pki.Leaf{Name: a.self.Node, Hosts: []string{"*." + etcd.Domain}, Addresses: addresses, Peer: true, Lifetime: pki.Year}
	}
	if a.controls() {
		leaves[etcdClientPath] = pki.Leaf{Name: "kube-apiserver-etcd-client", Lifetime: pki.Year}
	}
	for path, leaf := range leaves {
		pair, err := a.keys.Etcd.Issue(leaf)
		if err != nil {
			return err
		}
		if err := errors.Join(writeFile(etcdCAPath, []byte(a.keys.Etcd.Certificate), 0o644), writeFile(path, pair.PEM(), 0o600)); err != nil {
			return err
		}
	}
	return nil
}

// etcdConfig is etcd's configuration file. Unlike flags, it can change with no restart.
type etcdConfig struct {
	Name             string       `json:"name"`
	DataDir          string       `json:"data-dir"`
	ListenClients    string       `json:"listen-client-urls"`
	AdvertiseClients string       `json:"advertise-client-urls"`
	ListenPeers      string       `json:"listen-peer-urls"`
	AdvertisePeers   string       `json:"initial-advertise-peer-urls"`
	ListenMetrics    string       `json:"listen-metrics-urls"`
	InitialCluster   string       `json:"initial-cluster"`
	InitialState     string       `json:"initial-cluster-state"`
	InitialToken     string       `json:"initial-cluster-token"`
	SnapshotCount    int          `json:"snapshot-count"`
	Quota            int64        `json:"quota-backend-bytes"`
	Clients          etcdSecurity `json:"client-transport-security"`
	Peers            etcdSecurity `json:"peer-transport-security"`
	// etcd 3.6 renamed it. Kubernetes' watch cache relies on hearing of progress this often.
	ProgressNotify    time.Duration `json:"watch-progress-notify-interval,omitempty"`
	ProgressNotifyOld time.Duration `json:"experimental-watch-progress-notify-interval,omitempty"`
}

type etcdSecurity struct {
	Certificate string `json:"cert-file"`
	Key         string `json:"key-file"`
	Authority   string `json:"trusted-ca-file"`
	Required    bool   `json:"client-cert-auth"`
}

// writeEtcdConfig says what etcd does if it finds no data: found a cluster, or join peers. With
// neither it refuses to start, which is how a member is left, in case its disk is ever wiped.
func (a *agent) writeEtcdConfig(found bool, peers etcd.Members) error {
	address, self := a.self.Address, a.etcdHost()
	security := etcdSecurity{etcdMemberPath, etcdMemberPath, etcdCAPath, true}
	config := etcdConfig{
		Name: a.self.Node, DataDir: etcdDataDir, SnapshotCount: 10000, Clients: security, Peers: security,
		ListenClients: fmt.Sprintf("https://127.0.0.1:%d,%s", etcd.ClientPort, etcd.ClientURL(address)), AdvertiseClients: etcd.ClientURL(address),
		ListenPeers: etcd.ListenPeerURL(address), AdvertisePeers: self.PeerURL(), ListenMetrics: fmt.Sprint("http://127.0.0.1:", etcdHealthPort),
		InitialCluster: a.self.Node + "=" + self.PeerURL(), InitialState: "existing", InitialToken: a.self.ID,
		Quota: a.startingEtcdQuota(),
	}
	if found {
		config.InitialState = "new"
	}
	for _, peer := range peers {
		// With a smaller quota than its peers, their data could make it raise the alarm.
		config.Quota = max(config.Quota, peer.Quota)
		if peer.PeerURL() != self.PeerURL() {
			config.InitialCluster += "," + peer.String() + "=" + peer.PeerURL()
		}
	}
	if strings.HasPrefix(a.manifest.Versions.Etcd, "3.5.") {
		config.ProgressNotifyOld = 5 * time.Second
	} else {
		config.ProgressNotify = 5 * time.Second
	}
	return writeJSON(etcdConfigPath, config)
}

// startingEtcdQuota keeps the quota of a member that has started, which only maintenance changes.
func (a *agent) startingEtcdQuota() int64 {
	written, err := readEtcdConfig()
	if err == nil {
		return written.Quota
	}
	// A volume may come from a machine that a restore had given a larger quota.
	database, err := os.Stat(etcdDatabasePath)
	if err == nil && database.Size() > a.wantedEtcdQuota() {
		return 2 * database.Size()
	}
	return a.wantedEtcdQuota()
}

func readEtcdConfig() (etcdConfig, error) {
	config := etcdConfig{Quota: etcd.DefaultQuota}
	data, err := os.ReadFile(etcdConfigPath)
	if err != nil {
		return config, err
	}
	err = json.Unmarshal(data, &config)
	return config, err
}

// setEtcdQuota takes effect when etcd next starts.
func setEtcdQuota(quota int64) error {
	config, err := readEtcdConfig()
	if err != nil {
		return err
	}
	config.Quota = quota
	return writeJSON(etcdConfigPath, config)
}

func (a *agent) etcdImage() string {
	image, _ := a.manifest.Find(bundle.Image, "etcd")
	return image.Reference
}

// startEtcd leaves a pod that is there alone. A new one has a new identity, and so no back-off.
func (a *agent) startEtcd() error {
	if exists(etcdPodPath) {
		return nil
	}
	probe := func(path string, period, failures int32) *corev1.Probe {
		get := &corev1.HTTPGetAction{Host: "127.0.0.1", Port: intstr.FromInt(etcdHealthPort), Path: path}
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: get}, PeriodSeconds: period, TimeoutSeconds: 15, FailureThreshold: failures}
	}
	container := corev1.Container{
		Name: "etcd", Image: a.etcdImage(), ImagePullPolicy: corev1.PullNever, Command: []string{"etcd", "--config-file=" + etcdConfigPath},
		// A large database takes minutes to load, and a learner as long to catch up.
		LivenessProbe: probe("/livez", 10, 60), ReadinessProbe: probe("/readyz", 1, 3),
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("250m"), "memory": resource.MustParse("100Mi")}},
	}
	pod := corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name: "etcd", Namespace: metav1.NamespaceSystem, Labels: map[string]string{"component": "etcd", "tier": "control-plane"},
			Annotations: map[string]string{"drover/start": rand.Text()},
		},
		Spec: corev1.PodSpec{
			HostNetwork: true, PriorityClassName: "system-node-critical", Priority: new(int32(2000001000)),
			SecurityContext: &corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
		},
	}
	for _, volume := range []corev1.VolumeMount{{Name: "data", MountPath: etcdDataDir}, {Name: "config", MountPath: etcdDir, ReadOnly: true}} {
		source := &corev1.HostPathVolumeSource{Path: volume.MountPath, Type: new(corev1.HostPathDirectoryOrCreate)}
		container.VolumeMounts = append(container.VolumeMounts, volume)
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume.Name, VolumeSource: corev1.VolumeSource{HostPath: source}})
	}
	if a.volume != "" {
		source := &corev1.HostPathVolumeSource{Path: etcdHostsPath, Type: new(corev1.HostPathFile)}
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "hosts", MountPath: "/etc/hosts", ReadOnly: true})
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "hosts", VolumeSource: corev1.VolumeSource{HostPath: source}})
	}
	pod.Spec.Containers = []corev1.Container{container}
	return errors.Join(os.MkdirAll(etcdDataDir, 0o700), os.Chmod(etcdDataDir, 0o700), writeJSON(etcdPodPath, pod))
}

// stopEtcd stops the member, and sets aside whatever data it has.
func (a *agent) stopEtcd(ctx context.Context) error {
	if err := os.RemoveAll(etcdPodPath); err != nil {
		return err
	}
	if running, err := tasksOf(ctx, "etcd"); err != nil || len(running) > 0 {
		return errors.Join(errors.New("its old process is still stopping"), err)
	}
	return setEtcdDataAside()
}

func setEtcdDataAside() error {
	if !exists(etcdDataDir + "/member") {
		return nil
	}
	return errors.Join(os.RemoveAll(etcdDataDir+"/former"), os.Rename(etcdDataDir+"/member", etcdDataDir+"/former"))
}

// etcdutl runs etcd's own tool, of the same version as the server, on files in dir.
func (a *agent) etcdutl(ctx context.Context, dir string, args ...string) (string, error) {
	mount := fmt.Sprintf("--mount=type=bind,src=%[1]s,dst=%[1]s,options=rbind:rw", dir)
	return ctr(ctx, append([]string{"run", "--rm", "--cgroup=", mount, a.etcdImage(), "etcdutl-" + rand.Text()[:8], "etcdutl"}, args...)...)
}
