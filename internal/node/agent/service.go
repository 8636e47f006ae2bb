package agent

import (
	"context"
	"embed"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
)

const unitDir = "/etc/systemd/system"

//go:embed units
var units embed.FS

var unitNames = []string{"drover", "containerd", "kubelet"}

// Install makes the agent a systemd service, and starts it. User data calls it.
func Install(ctx context.Context) error {
	names := unitNames
	var config boot.Config
	if hostos.ReadJSON(boot.ConfigPath, &config) == nil && config.JoinsByItself() {
		// The machine has its own containerd and kubelet.
		names = []string{"drover"}
	}
	if err := writeUnits(names...); err != nil {
		return err
	}
	return hostos.Run(ctx, "systemctl", append([]string{"enable", "--now", "--no-block"}, names...)...)
}

func writeUnits(names ...string) error {
	for _, name := range names {
		unit, err := units.ReadFile("units/" + name + ".service")
		if err != nil {
			return err
		}
		if err := hostos.UpdateFile(filepath.Join(unitDir, name+".service"), unit, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// openLog sends the log to a file as well as to standard error, which systemd copies to the console.
func openLog() error {
	file, err := os.OpenFile(boot.LogPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	log.SetOutput(io.MultiWriter(file, os.Stderr))
	log.SetFlags(log.Ldate | log.Lmicroseconds)
	return nil
}

// announceHostKey logs the SSH host key repeatedly, because a console keeps only its last lines.
func announceHostKey(ctx context.Context) error {
	return task.RepeatNow(ctx, "announcing the host key", 10*time.Minute, func() error {
		key, err := os.ReadFile(boot.HostKeyPath)
		if err == nil {
			// The first may be joined to the unfinished line of another program on the serial port.
			for range 2 {
				log.Print(boot.HostKeyLine(string(key)))
			}
		}
		return err
	})
}
