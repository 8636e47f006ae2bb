package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
)

// Certificate is one certificate of one machine, or with no node an authority.
type Certificate struct {
	Node string `json:"node,omitempty"`
	boot.Certificate
}

// ExpiryWarning is how near its end a certificate is a problem. Agents renew long before.
const ExpiryWarning = 30 * 24 * time.Hour

// inspection is what machines say of themselves.
type inspection struct {
	machine nodegroup.Machine
	boot.Report
	err error
}

func (s *session) inspect(ctx context.Context, machines []nodegroup.Machine) []inspection {
	inspections := make([]inspection, len(machines))
	var asking errgroup.Group
	asking.SetLimit(parallel)
	for i, machine := range machines {
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
			defer cancel()
			inspections[i].machine = machine
			inspections[i].Report, inspections[i].err = order(ctx, s, machine, boot.Inspect, "")
			return nil
		})
	}
	_ = asking.Wait() // each has its own error
	return inspections
}

func (s *session) certificatesOf(inspections []inspection) (certificates []Certificate) {
	for _, authority := range []struct {
		name string
		pki.CA
	}{{"kubernetes-ca", s.keys.Kubernetes}, {"etcd-ca", s.keys.Etcd}, {"front-proxy-ca", s.keys.FrontProxy}, {"join-ca", s.keys.Join}} {
		expires, _ := pki.Expiry([]byte(authority.Certificate)) // one that cannot be read shows as long expired
		certificates = append(certificates, Certificate{Certificate: boot.Certificate{Name: authority.name, Expires: expires}})
	}
	for _, inspection := range inspections {
		for _, certificate := range inspection.Certificates {
			certificates = append(certificates, Certificate{inspection.machine.Node, certificate})
		}
	}
	return certificates
}

// Certificates asks every machine, so it works with the API down. The error names those that did not answer.
func (c *Cluster) Certificates(ctx context.Context) ([]Certificate, error) {
	if err := c.checkOwnPlane(); err != nil {
		return nil, err
	}
	if err := c.Provider.Check(ctx); err != nil {
		return nil, err
	}
	s, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	fleet, err := s.site.Nodes.List(ctx)
	if err != nil {
		return nil, err
	}
	inspections := s.inspect(ctx, fleet.Machines)
	var errs []error
	for _, inspection := range inspections {
		errs = append(errs, inspection.err)
	}
	return s.certificatesOf(inspections), errors.Join(errs...)
}

// RenewCertificates renews one machine at a time: etcd, the control plane, and those workers
// whose kubelet has failed to. It needs neither the API nor a certificate that is still valid.
func (c *Cluster) RenewCertificates(ctx context.Context) error {
	return c.locked(ctx, "certs renew", func(ctx context.Context, s *session) error {
		fleet, err := s.site.Nodes.List(ctx)
		if err != nil {
			return err
		}
		machines := slices.Concat(liveMachines(fleet, etcdPool), liveMachines(fleet, controlPlane))
		if len(machines) == 0 {
			return errors.New("no control-plane machine is running; `drover up` starts them")
		}
		for _, worker := range s.inspect(ctx, liveMachines(fleet)) {
			expiring := slices.ContainsFunc(worker.Certificates, func(c boot.Certificate) bool { return time.Until(c.Expires) < ExpiryWarning })
			if expiring && !slices.Contains(machines, worker.machine) {
				machines = append(machines, worker.machine)
			}
		}
		for _, machine := range machines {
			err := s.step(machine.Node, "renew", func() error {
				_, err := order(ctx, s, machine, boot.RenewCertificates, "")
				return err
			})
			if err != nil {
				return fmt.Errorf("stopped, so that no other machine is disturbed: %w", err)
			}
		}
		if err := s.watch(ctx); err != nil {
			return err
		}
		return s.awaitAPI(ctx)
	})
}
