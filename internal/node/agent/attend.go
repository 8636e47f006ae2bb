package agent

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/node/boot"
)

// attend is all that the agent does on a machine that joins by itself: it answers the cloud's notices.
func (a *agent) attend(ctx context.Context) error {
	if err := openLog(); err != nil {
		return err
	}
	if err := a.awaitEnd(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

// installAttendant leaves the machine's own kubelet and containerd alone.
func installAttendant(ctx context.Context) error {
	unit, err := units.ReadFile("units/drover.service")
	if err != nil {
		return err
	}
	if err := updateFile(filepath.Join(unitDir, "drover.service"), unit, 0o644); err != nil {
		return err
	}
	return run(ctx, "systemctl", "enable", "--now", "--no-block", "drover")
}

func joinsByItself() bool {
	var config boot.Config
	data, err := os.ReadFile(boot.ConfigPath)
	return err == nil && json.Unmarshal(data, &config) == nil && config.Kubeconfig != ""
}

// ownNode asks the API, since it is the cloud that names such a node.
func ownNode(ctx context.Context, client kubernetes.Interface) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var name string
	err := retryUntilDone(ctx, "the node's name", time.Second, func() error {
		review, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if err == nil {
			name = strings.TrimPrefix(review.Status.UserInfo.Username, "system:node:")
		}
		return err
	})
	return name, err
}
