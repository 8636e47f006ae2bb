package oke

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/spec"
)

// bootConfig is what a machine gets at boot. Its JSON is a group's user data.
type bootConfig struct {
	CloudInit string        `json:"cloudInit,omitempty"`
	Labels    cloudkit.Tags `json:"labels"`
	Taints    []boot.Taint  `json:"taints,omitempty"`
	MaxPods   int           `json:"maxPods,omitempty"`
}

func parseBootConfig(g provider.GroupConfig) (config bootConfig, err error) {
	err = json.Unmarshal([]byte(g.UserData), &config)
	return config, err
}

func (b bootConfig) encodedCloudInit() string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(writer, b.CloudInit) // writing to a buffer cannot fail
	_ = writer.Close()
	return base64.StdEncoding.EncodeToString(compressed.Bytes())
}

func toBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func (c controlPlane) UserData(node provider.ManagedNode) (userData string, err error) {
	instance := okeconfig.InstanceOf(node.Instance)
	config := bootConfig{
		Labels:  cloudkit.Tags(node.Labels).With(cloudkit.Tags{kube.PoolLabel: node.Pool}),
		Taints:  cloudkit.Map(node.Taints, func(t spec.Taint) boot.Taint { return boot.Taint(t) }),
		MaxPods: node.MaxPods,
	}
	if instance.HostsAutoscaler {
		config.Labels["oke.oraclecloud.com/cluster_autoscaler"] = "allowed"
	}
	var parts []boot.Part
	for i, text := range instance.CloudInitParts {
		parts = append(parts, boot.UsersPart(fmt.Sprintf("%03d", i), text))
	}
	if instance.TimeZone != "" {
		parts = append(parts, boot.UsersPart("timezone", fmt.Sprintf("#cloud-config\ntimezone: %q\n", instance.TimeZone)))
	}
	if !instance.CustomBootstrap {
		parts = append(parts, boot.Part{Name: "zz-drover", Kind: boot.ScriptKind, Body: []byte(c.joinScript(node))})
	}
	if instance.Mode != okeconfig.VirtualNodePool {
		config.CloudInit, err = boot.CheckedDocument(node.CloudInit, parts...)
		if err != nil {
			return "", err
		}
	}
	data, err := json.Marshal(config)
	return string(data), err
}

// joinScript runs OKE's own bootstrap after cloud-init, and only if all of cloud-init has succeeded.
func (c controlPlane) joinScript(node provider.ManagedNode) string {
	instance := okeconfig.InstanceOf(node.Instance)
	var flags []string
	if len(node.Taints) > 0 {
		taints := cloudkit.Map(node.Taints, func(t spec.Taint) string { return t.Key + "=" + t.Value + ":" + t.Effect })
		flags = append(flags, "--register-with-taints="+strings.Join(taints, ","))
	}
	if node.MaxPods > 0 {
		flags = append(flags, fmt.Sprint("--max-pods=", node.MaxPods))
	}
	if instance.ClusterDNS != "" {
		flags = append(flags, "--cluster-dns="+instance.ClusterDNS)
	}
	script := "#!/bin/sh\nset -eu\nmkdir -p /etc/drover/kubelet.d\n[ ! -x /usr/libexec/oci-growfs ] || /usr/libexec/oci-growfs -y || true\n"
	writeFile := func(path, text string) { script += "echo " + toBase64(text) + " | base64 -d >" + path + "\n" }
	if settings, _ := json.Marshal(node.Kubelet); string(settings) != "{}" {
		writeFile("/etc/drover/kubelet.d/50-drover.conf", `{"apiVersion":"kubelet.config.k8s.io/v1beta1","kind":"KubeletConfiguration",`+string(settings[1:]))
		flags = append(flags, "--config-dir=/etc/drover/kubelet.d")
	}
	join := "curl -fsSL --retry 9 -H 'Authorization: Bearer Oracle' http://169.254.169.254/opc/v2/instance/metadata/oke_init_script | base64 -d >/run/oke-init.sh\nbash /run/oke-init.sh"
	if instance.Mode.SelfManaged() {
		join = "bash /etc/oke/oke-install.sh --apiserver-endpoint " + boot.ShellQuote(c.placement.Load().Endpoint) +
			" --kubelet-ca-cert " + boot.ShellQuote(toBase64(c.hosting().CACertificate))
	}
	if len(flags) > 0 {
		join += " --kubelet-extra-args " + boot.ShellQuote(strings.Join(flags, " "))
	}
	writeFile("/etc/drover/join", "set -eo pipefail\ngrep -q '\"errors\": \\[\\]' /run/cloud-init/result.json\n"+join+"\n")
	return script + "systemd-run --no-block --unit=drover-join --property=After=cloud-final.service --property=KillMode=process bash /etc/drover/join\n"
}
