package awsconfig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// checkKey refuses an alias, which could be pointed at another key and takes no grant.
func (k *checker) checkKey(e yamlpos.Entry) {
	k.CheckForm(e, isKeyARN, "the ARN of a KMS key, and not an alias or a bare id")
	if k.Given(e) && k.Valid(k.Section().Get("region")) {
		parsed, _ := arn.Parse(e.Text) // its form has been checked
		region := k.file.OnAWS().Region
		k.Require(e, parsed.Region == region, "%s is in %s, and EBS takes only a key of the cluster's region, %s", e.Key, parsed.Region, region)
	}
}

// applyDiskKey gives the cluster's key to each disk that names none, so that it is part of the machines' revisions.
func (k *checker) applyDiskKey(a *Amazon) {
	k.checkKey(k.Section().Get("diskKey"))
	if a.DiskKey == "" {
		return
	}
	withKey := func(given spec.Instance) spec.Instance {
		instance := InstanceOf(given)
		instance.Disk.KMSKey = cmp.Or(instance.Disk.KMSKey, a.DiskKey)
		for i, volume := range instance.Volumes {
			instance.Volumes[i].KMSKey = cmp.Or(volume.KMSKey, a.DiskKey)
		}
		return spec.InstanceOf(instance)
	}
	for name, pool := range k.Cluster.Pools {
		pool.Instance = withKey(pool.Instance)
		k.Cluster.Pools[name] = pool
	}
	if k.file.AWS == nil {
		return
	}
	k.Cluster.ControlPlane.Instance = withKey(k.Cluster.ControlPlane.Instance)
	if etcd := k.Cluster.Etcd; etcd != nil {
		etcd.Instance = withKey(etcd.Instance)
	}
	if bastion := k.file.AWS.Bastion; bastion != nil {
		bastion.diskKey = a.DiskKey
	}
}

// DiskKeys has every key that the file names for a disk, with one of the paths that name it.
func (f *File) DiskKeys() map[string]string {
	instances := f.ControlInstances()
	for name, pool := range f.Cluster.Pools {
		instances["pools."+name] = pool.Instance
	}
	paths := map[string]string{}
	for _, path := range slices.Sorted(maps.Keys(instances)) {
		instance := InstanceOf(instances[path])
		paths[instance.Disk.KMSKey] = path + ".disk.kmsKey"
		for i, volume := range instance.Volumes {
			paths[volume.KMSKey] = fmt.Sprintf("%s.volumes.%d.kmsKey", path, i)
		}
	}
	paths[f.OnAWS().DiskKey] = string(f.Target()) + ".diskKey"
	delete(paths, "")
	return paths
}
