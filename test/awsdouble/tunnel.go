package awsdouble

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/coder/websocket"
)

const maxTunnelSeconds = 3600

// tunnelService is an Instance Connect Endpoint's own address, which speaks WebSocket.
func tunnelService() *service {
	return &service{
		name: "ec2-instance-connect", authorize: authorizeTunnel,
		wireProtocol: wireProtocol{parse: parseTunnel, answer: func(*request, doc) {}, failure: queryFailure, codes: codesLike(nil)},
		operations: map[string]operation{
			"OpenTunnel": {openTunnel, "instanceConnectEndpointId remotePort privateIpAddress maxTunnelDuration"},
		},
	}
}

func parseTunnel(r *request) {
	if r.httpRequest.Method != http.MethodGet || r.httpRequest.URL.Path != "/openTunnel" {
		unknownAction.refuse("awsdouble has no Instance Connect action but GET /openTunnel")
	}
	r.action, r.in = "OpenTunnel", paramsOfForm(r.query())
}

func (r *request) tunnelEndpoint() *connectEndpoint {
	return r.connectEndpoints.get(r.in.need("instanceConnectEndpointId"))
}

func authorizeTunnel(r *request) {
	on := r.tunnelEndpoint().resource()
	for _, name := range []string{"remotePort", "privateIpAddress", "maxTunnelDuration"} {
		on = on.with(r.service.name+":"+name, r.in.at(name).leaves()...)
	}
	r.requireOn(on)
}

func openTunnel(r *request) doc {
	e := r.tunnelEndpoint()
	port, _ := strconv.Atoi(r.in.choice("remotePort", "", "22", "3389"))
	life := seconds(r.in.number("maxTunnelDuration", maxTunnelSeconds, 1, maxTunnelSeconds))
	address, err := netip.ParseAddr(r.in.need("privateIpAddress"))
	switch {
	case err != nil || !e.port.subnet.vpc.cidr.Contains(address):
		invalidValue.refuse("privateIpAddress '%s' is not in the endpoint's VPC", r.in.str("privateIpAddress"))
	case e.state != "create-complete":
		refuse("IncorrectState", "The endpoint %s is in the state %s", e.id, e.state)
	}

	from := e.port.peer()
	if e.preserveClient { // a rule may still name the endpoint's group
		client, _ := netip.ParseAddrPort(r.httpRequest.RemoteAddr)
		from.Address = client.Addr()
	}
	var obstacle string
	switch i := r.instanceAt(address); {
	case i == nil || i.state != running || r.opts.Machines == nil:
		obstacle = "no machine is running there"
	case !passes(e.port.groups, true, i.port.peer(), port):
		obstacle = "the endpoint's security groups do not let it out"
	case !passes(i.port.groups, false, from, port):
		obstacle = "the instance's security groups do not admit the endpoint"
	}
	r.takeover = func(w http.ResponseWriter) { r.tunnel(w, netip.AddrPortFrom(address, uint16(port)), life, obstacle) }
	return nil
}

// tunnel completes the handshake even when the target is out of reach, and then says so in closing.
func (r *request) tunnel(w http.ResponseWriter, to netip.AddrPort, life time.Duration, obstacle string) {
	socket, err := websocket.Accept(w, r.httpRequest, nil)
	if err != nil {
		return // Accept has answered
	}
	ctx, cancel := context.WithTimeout(r.httpRequest.Context(), life)
	defer cancel()
	var far net.Conn
	if obstacle == "" {
		far, err = r.opts.Machines.Dial(ctx, to)
		if err != nil {
			obstacle = "the connection failed"
		}
	}
	if obstacle != "" {
		_ = socket.Close(websocket.StatusInternalError, "Unable to connect to target: "+obstacle) // the peer may have left
		return
	}
	near := websocket.NetConn(ctx, socket, websocket.MessageBinary)
	var relays sync.WaitGroup
	relays.Go(func() { relay(near, far) })
	relays.Go(func() { relay(far, near) })
	relays.Wait()
}

// relay reports no error, and closes the destination however the source ends.
func relay(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}
