package spec

import (
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// The bounds of controlPlane.etcdQuota. Kubernetes itself needs a few mebibytes.
const (
	minEtcdQuota = 32 << 20
	maxEtcdQuota = 64 << 30
)

// EtcdQuotaBytes is 0 if the file sets no quota.
func (c ControlPlane) EtcdQuotaBytes() int64 { return etcdQuotaBytes(c.EtcdQuota) }

// etcdQuotaBytes is 0 for anything but a size within the bounds.
func etcdQuotaBytes(text string) int64 {
	if !isPositiveQuantity(text) {
		return 0
	}
	quantity := resource.MustParse(text)
	if quantity.CmpInt64(minEtcdQuota) < 0 || quantity.CmpInt64(maxEtcdQuota) > 0 {
		return 0
	}
	return quantity.Value()
}

func (k *Checker) checkEtcdQuota(quota yamlpos.Entry) {
	k.CheckForm(quota, func(text string) bool { return etcdQuotaBytes(text) > 0 }, "a size from 32Mi to 64Gi, such as 4Gi")
}
