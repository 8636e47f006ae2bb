package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os/user"
	"path"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	clientcmd "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/cluster/health"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/pki/usercert"
)

const (
	// adminLifetime outlasts any one command. The key never leaves this process.
	adminLifetime = 7 * 24 * time.Hour
	// apiName is in every API server's certificate, so that a cloud's address can change without a roll.
	apiName = "kubernetes"
	// ExpiryWarning is how near its expiry a certificate is a problem. Agents renew long before.
	ExpiryWarning = 30 * 24 * time.Hour
)

// Kubeadm is a control plane on machines that drover runs.
type Kubeadm struct{ Env }

// Kubeadm implements ControlPlane.
func (k Kubeadm) Kubeadm() (Kubeadm, error) { return k, nil }

// RESTConfig implements Access.
func (k Kubeadm) RESTConfig(stored state.Stored) (*rest.Config, error) {
	pair, err := stored.Keys.Kubernetes.Issue(pki.Admin("drover", adminLifetime))
	if err != nil {
		return nil, err
	}
	config := kube.Config(stored.Record.Server, stored.Keys.Kubernetes.Certificate, pair)
	if k.Infra.DialAPI != nil {
		config.ServerName = apiName
		if stored.Record.Private {
			config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return k.Infra.DialAPI(ctx) }
			config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
		}
	}
	return config, nil
}

// Kubeconfig implements Access.
func (Kubeadm) Kubeconfig(stored state.Stored, lifetime time.Duration, server string) (clientcmd.Config, error) {
	name := "drover:admin"
	if me, err := user.Current(); err == nil {
		name += ":" + me.Username
	}
	ca := stored.Keys.Kubernetes
	pair, err := ca.Issue(pki.Leaf{Name: name, Groups: []string{usercert.AdminGroup(stored.Keys)}, Lifetime: lifetime})
	if err != nil {
		return clientcmd.Config{}, err
	}
	credentials := clientcmd.AuthInfo{ClientCertificateData: []byte(pair.Certificate), ClientKeyData: []byte(pair.Key)}
	config := kube.Kubeconfig("drover-"+stored.Record.Name, cmp.Or(server, stored.Record.PublicServer()), ca.Certificate, credentials)
	if server != "" {
		config.Clusters[config.CurrentContext].TLSServerName = apiName
	}
	return config, nil
}

// Watch implements Access.
func (k Kubeadm) Watch(ctx context.Context, stored state.Stored) (health.Monitor, error) {
	if stored.KeysDenied {
		return health.Monitor{Unavailable: state.ErrKeysDenied}, nil
	}
	prober := &health.Prober{
		Infra: k.Infra, Services: stored.Record.Services, Plugin: stored.Record.NetworkPlugin,
		Connect: func() (kubernetes.Interface, error) { return Connect(k, stored) },
	}
	if !stored.Exists() || stored.Record.Server == "" {
		return health.Monitor{Unavailable: state.ErrNoCluster, Prober: prober}, nil
	}
	client, err := prober.Connect()
	if err != nil {
		return health.Monitor{}, err
	}
	view := kube.Watch(ctx, client)
	return health.Monitor{View: view, DNSProblem: view.DNSProblem, Prober: prober}, nil
}

// AddonKey implements Access. The SSH key is never rotated, and a final backup has it.
func (Kubeadm) AddonKey(_ context.Context, stored state.Stored, _ bool) (string, error) {
	if !stored.Exists() {
		return "", nil
	}
	return stored.Keys.SSH, nil
}

// Status implements Access.
func (k Kubeadm) Status(ctx context.Context, stored state.Stored, found health.Findings) (Status, []string, error) {
	next := slices.MinFunc(Certificates(stored.Keys, found.Inspections), func(a, b Certificate) int { return a.Expires.Compare(b.Expires) })
	status := Status{Etcd: health.EtcdMembers(found.Inspections), NextExpiry: next}
	warnings := health.EtcdWarnings(found.Inspections, k.etcdQuota())
	if time.Until(next.Expires) < ExpiryWarning {
		warnings = append(warnings, fmt.Sprintf("certificate %s expires on %s; see `drover certs`, and `drover certs renew`",
			path.Join(next.Node, next.Name), next.Expires.Format(time.DateOnly)))
	}
	snapshots, damaged, err := backup.List(ctx, k.Store)
	warnings = append(warnings, DamageWarnings(damaged)...)
	if len(snapshots) == 0 {
		return status, warnings, err
	}
	status.LastSnapshot = &snapshots[len(snapshots)-1]
	if every := k.File.Backup.Every; every > 0 && time.Since(status.LastSnapshot.Taken) > 2*every+time.Minute {
		warnings = append(warnings, "scheduled snapshots are overdue; `drover backup` takes one, or says why it cannot")
	}
	return status, warnings, nil
}

// Certificate is one certificate of one machine or, with no node, a CA.
type Certificate struct {
	Node string `json:"node,omitempty"`
	boot.Certificate
}

// Certificates lists the CAs, and then the certificates that machines have reported.
func Certificates(keys pki.Keys, inspections []remote.Inspection) (certificates []Certificate) {
	addCA := func(name string, ca pki.CA) {
		expires, _ := pki.Expiry([]byte(ca.Certificate)) // one that cannot be read shows as long expired
		certificates = append(certificates, Certificate{Certificate: boot.Certificate{Name: name, Expires: expires}})
	}
	addCA("kubernetes-ca", keys.Kubernetes)
	addCA("etcd-ca", keys.Etcd)
	addCA("front-proxy-ca", keys.FrontProxy)
	addCA("join-ca", keys.Join)
	for _, inspection := range inspections {
		for _, certificate := range inspection.Certificates {
			certificates = append(certificates, Certificate{inspection.Machine.Node, certificate})
		}
	}
	return certificates
}

// DamageWarnings has one warning for each damaged snapshot.
func DamageWarnings(damaged []backup.Damaged) (warnings []string) {
	for _, snapshot := range damaged {
		warnings = append(warnings, snapshot.Error())
	}
	return warnings
}

// TakeSnapshot has a control-plane machine store a snapshot of etcd.
func (k Kubeadm) TakeSnapshot(ctx context.Context, reason backup.Reason) (snapshot backup.Snapshot, err error) {
	err = report.Step(k.Progress, "snapshot", "take", func() (err error) {
		snapshot, err = remote.RunOnControlPlane(ctx, k.Infra, boot.TakeSnapshot, string(reason))
		return err
	})
	if err != nil {
		return snapshot, fmt.Errorf("taking a snapshot: %w", err)
	}
	return snapshot, nil
}
