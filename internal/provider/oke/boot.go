package oke

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/spec"
)

// startup is what a machine is told as it starts. As JSON, it is a group's user data.
type startup struct {
	CloudInit string       `json:"cloudInit,omitempty"`
	Labels    tags         `json:"labels"`
	Taints    []boot.Taint `json:"taints,omitempty"`
	MaxPods   int          `json:"maxPods,omitempty"`
}

func bootOf(g provider.GroupConfig) (s startup, err error) {
	err = json.Unmarshal([]byte(g.UserData), &s)
	return s, err
}

func (s startup) encoded() string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(writer, s.CloudInit) // a buffer takes anything
	_ = writer.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

func (s *site) UserData(node provider.ManagedNode) (string, error) {
	instance := okeconfig.InstanceOf(node.Instance)
	start := startup{
		Labels: tags(node.Labels).with(tags{kube.PoolLabel: node.Pool}), MaxPods: node.MaxPods,
		Taints: each(node.Taints, func(t spec.Taint) boot.Taint { return boot.Taint(t) }),
	}
	if instance.HostsAutoscaler {
		start.Labels["oke.oraclecloud.com/cluster_autoscaler"] = "allowed"
	}
	var parts []boot.Part
	for i, text := range instance.CloudInitParts {
		parts = append(parts, boot.UsersPart(fmt.Sprintf("%03d", i), text))
	}
	if instance.TimeZone != "" {
		parts = append(parts, boot.UsersPart("timezone", fmt.Sprintf("#cloud-config\ntimezone: %q\n", instance.TimeZone)))
	}
	if !instance.CustomBootstrap {
		parts = append(parts, boot.Part{Name: "zz-drover", Kind: boot.ScriptKind, Body: []byte(s.joinScript(node))})
	}
	var err error
	if instance.Mode != okeconfig.VirtualNodePool {
		start.CloudInit, err = boot.CheckedDocument(node.CloudInit, parts...)
	}
	text, _ := json.Marshal(start) // plain data
	return string(text), err
}

// joinScript runs OKE's own bootstrap once cloud-init has finished, and only if all of that succeeded.
func (s *site) joinScript(node provider.ManagedNode) string {
	instance := okeconfig.InstanceOf(node.Instance)
	var flags []string
	if len(node.Taints) > 0 {
		flags = append(flags, "--register-with-taints="+strings.Join(each(node.Taints, func(t spec.Taint) string { return t.Key + "=" + t.Value + ":" + t.Effect }), ","))
	}
	if node.MaxPods > 0 {
		flags = append(flags, fmt.Sprint("--max-pods=", node.MaxPods))
	}
	if instance.ClusterDNS != "" {
		flags = append(flags, "--cluster-dns="+instance.ClusterDNS)
	}
	script := "#!/bin/sh\nset -eu\nmkdir -p /etc/drover/kubelet.d\n[ ! -x /usr/libexec/oci-growfs ] || /usr/libexec/oci-growfs -y || true\n"
	write := func(path, text string) {
		script += "echo " + base64.StdEncoding.EncodeToString([]byte(text)) + " | base64 -d >" + path + "\n"
	}
	if settings, _ := json.Marshal(node.Kubelet); string(settings) != "{}" {
		write("/etc/drover/kubelet.d/50-drover.conf", `{"apiVersion":"kubelet.config.k8s.io/v1beta1","kind":"KubeletConfiguration",`+string(settings[1:]))
		flags = append(flags, "--config-dir=/etc/drover/kubelet.d")
	}
	join := "curl -fsSL --retry 9 -H 'Authorization: Bearer Oracle' http://169.254.169.254/opc/v2/instance/metadata/oke_init_script | base64 -d >/run/oke-init.sh\nbash /run/oke-init.sh"
	if at := s.located(); instance.Mode.SelfManaged() {
		join = "bash /etc/oke/oke-install.sh --apiserver-endpoint " + boot.ShellQuote(at.Endpoint) + " --kubelet-ca-cert " + boot.ShellQuote(base64.StdEncoding.EncodeToString([]byte(at.Hosting.CACertificate)))
	}
	if len(flags) > 0 {
		join += " --kubelet-extra-args " + boot.ShellQuote(strings.Join(flags, " "))
	}
	write("/etc/drover/join", "set -eo pipefail\ngrep -q '\"errors\": \\[\\]' /run/cloud-init/result.json\n"+join+"\n")
	return script + "systemd-run --no-block --unit=drover-join --property=After=cloud-final.service --property=KillMode=process bash /etc/drover/join\n"
}

// revisionKey has a machine's revision in its metadata, which no later change to its pool touches.
const revisionKey = "drover-revision"

// design is a group with all that it refers to looked up.
type design struct {
	provider.GroupConfig
	okeconfig.Instance
	startup
	compartment       *string
	zones             []string
	subnet, podSubnet *string
	groups, podGroups []string
	native            bool
	machineTags       tags
}

func (s *site) design(ctx context.Context, g provider.GroupConfig) (d design, err error) {
	instance := okeconfig.InstanceOf(g.Template.Instance)
	d = design{GroupConfig: g, Instance: instance, compartment: new(s.compartmentOf(instance.Compute)), groups: instance.SecurityGroups, podGroups: instance.PodSecurityGroups}
	d.machineTags = s.tagsFor(g.Name, g.Tags).with(s.memberTag(d.Compute))
	var errs [3]error
	d.startup, errs[0] = bootOf(g)
	d.zones, errs[1] = s.zonesOf(ctx, d.Zones)
	if d.native, errs[2] = s.native(ctx); cmp.Or(errs[:]...) != nil || s.attached() {
		d.subnet, d.podSubnet = optional(strings.Join(d.Subnets, "")), optional(d.PodSubnet)
		return d, cmp.Or(errs[:]...)
	}
	l, subnet := s.layout(), map[bool]string{false: workerNet, true: publicNet}[d.PublicAddress]
	err = cmp.Or(l.subnets[subnet].look(ctx), l.firewalls[workerNet].look(ctx))
	d.subnet, d.groups = l.subnets[subnet].id(), append([]string{l.firewalls[workerNet].known().ID}, d.groups...)
	if d.native && err == nil {
		err = cmp.Or(l.subnets[podNet].look(ctx), l.firewalls[podNet].look(ctx))
		d.podSubnet, d.podGroups = l.subnets[podNet].id(), append([]string{l.firewalls[podNet].known().ID}, d.podGroups...)
	}
	return d, err
}

// sizing is nil for a shape that is not flexible.
func (d design) sizing() (ocpus, memory *float32) {
	if !strings.HasSuffix(d.Machine, ".Flex") {
		return nil, nil
	}
	count := cmp.Or(d.OCPUs, 2)
	return new(float32(count)), new(float32(cmp.Or(d.Memory, 8*count)))
}

func (d design) faultDomains() []string {
	return each(d.FaultDomains, func(n int) string { return fmt.Sprint("FAULT-DOMAIN-", n) })
}

// podsPerNode is what one interface has addresses for, unless the file says otherwise.
func (d design) podsPerNode() int { return cmp.Or(d.MaxPods, podsPerInterface) }

func (d design) metadata() map[string]string {
	metadata := tags(d.Metadata).with(tags{revisionKey: d.Revision, "user_data": d.encoded()})
	if d.KubeProxyMode != "" {
		metadata["oke-kubeproxy-proxy-mode"] = d.KubeProxyMode
	}
	if d.ClusterDNS != "" {
		metadata["kubedns_svc_ip"] = d.ClusterDNS
	}
	return metadata
}
