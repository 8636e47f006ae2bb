//go:build e2e && linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/test/testenv"
)

// How many objects fillEtcd writes to: one leaves history that can be compacted, and many do not.
const (
	oneObject       = 1
	distinctObjects = 1000
)

// fillEtcd writes large ConfigMaps until etcd refuses.
func (s *shared) fillEtcd(t *testing.T, prefix string, objects int) {
	t.Helper()
	configMaps := s.kube.CoreV1().ConfigMaps("default")
	for i := range 1000 {
		object := &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(prefix, i%objects)},
			Data:       map[string]string{"filler": fmt.Sprint(i, strings.Repeat("x", 500_000))},
		}
		_, err := configMaps.Update(t.Context(), object, metav1.UpdateOptions{})
		if apierrors.IsNotFound(err) {
			_, err = configMaps.Create(t.Context(), object, metav1.CreateOptions{})
		}
		if err != nil && strings.Contains(err.Error(), "database space exceeded") {
			return
		}
		testenv.Must(t, err)
	}
	t.Fatal("etcd never filled")
}

func (s *shared) fullEtcd(t *testing.T) {
	// Without its agent, the alarm stays to be seen.
	control := s.Nodes(t, "control-plane")[0]
	s.On(t, control, "systemctl stop drover")
	s.fillEtcd(t, "history-", oneObject)
	status := s.Status(t)
	if status.Healthy || !slices.Contains(status.Etcd.Alarms(), etcd.NoSpace) || !status.Etcd[0].NearQuota() {
		t.Errorf("status is %+v", status)
	}
	text := s.Run(t, "status")
	if !strings.Contains(text, "of its 32Mi quota") || !strings.Contains(text, "Alarms: NOSPACE") {
		t.Errorf("status says %s", text)
	}

	s.On(t, control, "systemctl start drover")
	testenv.Eventually(t, "the agent to make room", func() error {
		status := s.Status(t)
		return testenv.Expect(status.Healthy && !status.Etcd[0].NearQuota(), "%+v", status)
	})
	s.kube.Ctl(t, "create", "configmap", "after-the-alarm")
}

func (s *shared) raiseQuota(t *testing.T) {
	before := s.Nodes(t, "control-plane")
	s.fillEtcd(t, "data-", distinctObjects)
	s.writeWithBackupsAndQuota(t, 2, "0s", "48Mi")
	s.Up(t)
	s.kube.Ctl(t, "create", "configmap", "after-the-raise")
	members := s.Status(t).Etcd
	if members[0].Quota != 48<<20 || len(members.Alarms()) > 0 || !slices.Equal(before, s.Nodes(t, "control-plane")) {
		t.Errorf("etcd is %+v, and was on %v", members, before)
	}
	s.writeWithBackups(t, 2, "0s")
	s.Fails(t, "plan", "cannot go from 48Mi to 32Mi")
}
