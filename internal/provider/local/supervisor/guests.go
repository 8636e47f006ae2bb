//go:build linux

package supervisor

import (
	"bytes"
	"context"
	"crypto/hmac"
	"fmt"
	"net/http"

	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/store"
)

func allow(role nodegroup.Role, allowed bool) error {
	if !allowed {
		return fmt.Errorf("%w to a %s machine", nodegroup.ErrDenied, role)
	}
	return nil
}

// guestRoutes answers one machine, with the rights of its role.
func (s *supervisor) guestRoutes(m *instance) http.Handler {
	mux := http.NewServeMux()
	s.mu.Lock()
	serveStore(mux, store.Dir(s.config.Store), m.Role)
	s.mu.Unlock()
	localnode.Self.Handle(mux, func(context.Context, localnode.None) (nodegroup.Machine, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return m.Machine, nil
	})
	localnode.Credential.Handle(mux, func(context.Context, localnode.None) ([]byte, error) { return m.Credential, nil })
	localnode.Machines.Handle(mux, func(context.Context, localnode.None) ([]nodegroup.Machine, error) {
		return s.observe().Machines, allow(m.Role, m.Role != nodegroup.Worker)
	})

	controls := allow(m.Role, m.Role == nodegroup.ControlPlane)
	localnode.Verify.Handle(mux, func(_ context.Context, evidence localnode.Evidence) (nodegroup.Machine, error) {
		if controls != nil {
			return nodegroup.Machine{}, controls
		}
		return s.verify(evidence)
	})
	handleChange(s, mux, localnode.Replace, func(id string) error {
		if controls != nil {
			return controls
		}
		return s.terminate(TerminateRequest{ID: id})
	})
	handleChange(s, mux, localnode.Balance, func(r localnode.Membership) error {
		if controls != nil {
			return controls
		}
		return s.setBalanced(BalanceRequest{r.Machine, r.Member})
	})
	return mux
}

// verify checks a proof, and spends the credential on the claim's key.
func (s *supervisor) verify(evidence localnode.Evidence) (proven nodegroup.Machine, err error) {
	err = s.change(func() error {
		m, err := s.machine(evidence.Proof.Machine)
		if err != nil || m.State == nodegroup.Terminating || !hmac.Equal(evidence.Proof.MAC, localnode.Sign(m.Credential, evidence.Claim)) {
			return join.ErrRefused
		}
		if m.SpentOn != nil && !bytes.Equal(m.SpentOn, evidence.Claim.Key) {
			return fmt.Errorf("%w: the credential of %s has been used", join.ErrRefused, m.ID)
		}
		m.SpentOn, proven = evidence.Claim.Key, m.Machine
		return nil
	})
	return proven, err
}
