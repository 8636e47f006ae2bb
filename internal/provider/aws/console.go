package aws

import (
	"context"
	"encoding/base64"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
)

const (
	// bootWindow is how long a machine's console is followed. After it, only its node is judged.
	bootWindow = 15 * time.Minute
	// Consoles take a call each, so a listing reads only the few that have waited longest.
	consolesAtOnce = 8
	consoleEvery   = 4 * time.Second
)

type consoleReading struct {
	nodegroup.BootStatus
	at time.Time
}

// Console returns the last 64 KiB of the serial port.
func (f *fleet) Console(ctx context.Context, id string) (string, error) {
	out, err := f.ec2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &id, Latest: new(true)})
	if hasCode(err, "UnsupportedOperation") {
		// Machines older than Nitro have only a copy from their boot.
		out, err = f.ec2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &id})
	}
	if err != nil {
		return "", err
	}
	text, err := base64.StdEncoding.DecodeString(value(out.Output))
	return string(text), err
}

func (f *fleet) readBoots(ctx context.Context, machines []nodegroup.Machine) map[string]nodegroup.BootStatus {
	f.memory.Lock()
	due := keep(machines, func(m nodegroup.Machine) bool {
		last := f.boots[m.ID]
		return m.State == nodegroup.Running && time.Since(m.Started) < bootWindow && !last.Done && time.Since(last.at) >= consoleEvery
	})
	slices.SortStableFunc(due, func(a, b nodegroup.Machine) int { return f.boots[a.ID].at.Compare(f.boots[b.ID].at) })
	f.memory.Unlock()
	_ = inParallel(due[:min(len(due), consolesAtOnce)], func(m nodegroup.Machine) error {
		// It only adds detail, and read-only rights do not include it.
		console, _ := f.Console(ctx, m.ID)
		f.memory.Lock()
		defer f.memory.Unlock()
		f.boots[m.ID] = consoleReading{boot.ReadConsole(console), time.Now()}
		return nil
	})

	f.memory.Lock()
	defer f.memory.Unlock()
	boots := make(map[string]nodegroup.BootStatus, len(machines))
	for _, m := range machines {
		if boots[m.ID] = f.boots[m.ID].BootStatus; time.Since(m.Started) >= bootWindow && boots[m.ID].Failure == "" {
			boots[m.ID] = nodegroup.BootStatus{Step: "the node to be Ready", Done: true}
		}
	}
	return boots
}
