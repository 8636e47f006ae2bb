//go:build !linux

package metalnode

import (
	"context"
	"errors"
	"net"
	"net/netip"
)

func listenUnbound(context.Context, netip.AddrPort) (net.Listener, error) {
	return nil, errors.ErrUnsupported
}
func addAddress(netip.Addr) error    { return errors.ErrUnsupported }
func removeAddress(netip.Addr) error { return errors.ErrUnsupported }
