package agent

import (
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
)

const (
	networkdConfigPath = "/run/systemd/networkd.conf.d/drover.conf"
	networkdConfig     = "[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n"
)

// keepForeignRoutes stops systemd-networkd from deleting a pod network's routes and rules when it next starts,
// as it does after an unattended upgrade. The network of a claimed host is its owner's to configure.
func keepForeignRoutes() error {
	if hostos.Exists(boot.ClaimPath) {
		return nil
	}
	return hostos.WriteFiles(hostos.PublicFile(networkdConfigPath, networkdConfig))
}
