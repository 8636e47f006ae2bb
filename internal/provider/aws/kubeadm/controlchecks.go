package kubeadm

import (
	"context"
	"fmt"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// controlPaths are where the file describes the machines of a role.
var controlPaths = map[nodegroup.Role]string{nodegroup.ControlPlane: "controlPlane", nodegroup.Etcd: "etcd"}

// controlInstance is zero for a role that the file lacks.
func controlInstance(file *awsconfig.File, role nodegroup.Role) awsconfig.Instance {
	return awsconfig.InstanceOf(file.ControlInstances()[controlPaths[role]])
}

// needsRole reports whether drover must create the role that machines have by default. An account that brings its own may allow no other.
func needsRole(file *awsconfig.File, role nodegroup.Role) bool {
	if role != nodegroup.Worker {
		_, exists := file.ControlInstances()[controlPaths[role]]
		return exists && controlInstance(file, role).InstanceProfile == ""
	}
	for _, pool := range file.Pools {
		if pool.InstanceProfile == "" {
			return true
		}
	}
	return needsRole(file, nodegroup.ControlPlane)
}

// addControlChecks looks at the instance profiles and the keys that the file names for the control plane and etcd.
func addControlChecks(s *infra.Stack) {
	for _, role := range []nodegroup.Role{nodegroup.ControlPlane, nodegroup.Etcd} {
		if profile := controlInstance(s.File, role).InstanceProfile; profile != "" {
			s.AddCheck(func(ctx context.Context) error { return s.CheckProfile(ctx, controlPaths[role], profile) })
		}
	}
	key := controlInstance(s.File, nodegroup.ControlPlane).Disk.KMSKey
	if s.File.Etcd != nil {
		key = controlInstance(s.File, nodegroup.Etcd).Disk.KMSKey
	}
	if key == "" {
		return
	}
	s.Graph.Warn(func(ctx context.Context) (warnings []string) {
		volumes, _ := s.Volumes(ctx, s.Owned(), awsapi.Filter("tag:"+awsapi.ResourceTag, awsapi.EtcdVolume)) // listing the machines reports the error
		for _, volume := range volumes {
			if cloudkit.Deref(volume.KmsKeyId) != key {
				warnings = append(warnings, fmt.Sprintf("etcd's volume %s outlives its machines, and keeps the key that it was created with: %s",
					cloudkit.Deref(volume.VolumeId), "`drover down` and then `drover restore` give it the file's"))
			}
		}
		return warnings
	})
}
