package aws

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/coder/websocket"
	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/sshclient"
)

// access reaches private machines by SSH: through an EC2 Instance Connect Endpoint, which passes
// no other protocol, or through the bastion.
type access struct {
	authority *lazy[string]
	endpoint  *lazy[ec2types.Ec2InstanceConnectEndpoint]
	// bastion and relay are kept open. The relay is a control-plane machine, which passes on calls to the API.
	bastion, relay *session
}

func newAccess(s *site) access {
	return access{
		authority: newLazy(func(ctx context.Context) (string, error) { keys, err := pki.Load(ctx, s.store); return keys.SSH, err }),
		endpoint:  newLazy(s.awaitAccessPoint),
		bastion:   &session{open: s.openBastion}, relay: &session{open: s.openRelay},
	}
}

// session is a connection that is opened again once it fails.
type session struct {
	gate   cloudkit.Mutex
	open   func(context.Context) (*ssh.Client, error)
	client *ssh.Client
}

func (s *session) dial(ctx context.Context, address string) (conn net.Conn, err error) {
	var failed *ssh.Client
	for range 2 {
		if failed, err = s.current(ctx, failed); err != nil {
			return nil, err
		}
		conn, err = failed.DialContext(ctx, "tcp", address)
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); err == nil || refused || ctx.Err() != nil {
			break
		}
	}
	return conn, err
}

func (s *session) current(ctx context.Context, failed *ssh.Client) (*ssh.Client, error) {
	leave, err := s.gate.Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	if failed != nil {
		_ = failed.Close()
	}
	if s.client == nil || s.client == failed {
		s.client, err = s.open(ctx)
	}
	return s.client, err
}

func (s *site) Exec(ctx context.Context, id string, command provider.Command) error {
	i, err := s.instance(ctx, id)
	if err != nil {
		return err
	}
	client, err := s.login(ctx, i.machine())
	if err != nil {
		return err
	}
	defer client.Close()
	return sshclient.Exec(ctx, client, command)
}

func (s *site) DialAPI(ctx context.Context) (net.Conn, error) {
	return s.access.relay.dial(ctx, net.JoinHostPort(s.endpoint(), strconv.Itoa(boot.APIPort)))
}

func (s *site) login(ctx context.Context, m nodegroup.Machine) (*ssh.Client, error) {
	client, err := s.loginOver(ctx, m, func() (net.Conn, error) {
		if s.amazon.Bastion != nil {
			return s.access.bastion.dial(ctx, netip.AddrPortFrom(m.Address, sshPort).String())
		}
		return s.openTunnel(ctx, m.Address)
	})
	if err != nil {
		return nil, fmt.Errorf("reaching %s by SSH: %w", m.ID, err)
	}
	return client, nil
}

// loginOver trusts only the key on the machine's console, which AWS vouches for.
func (s *site) loginOver(ctx context.Context, m nodegroup.Machine, dial func() (net.Conn, error)) (*ssh.Client, error) {
	if m.State != nodegroup.Running {
		return nil, fmt.Errorf("it is %s", m.State)
	}
	console, err := s.Console(ctx, m.ID)
	if err != nil {
		return nil, err
	}
	hostKey := boot.ReadHostKey(console)
	if hostKey == "" {
		return nil, errors.New("its console does not show its host key yet")
	}
	authority, err := s.access.authority.get(ctx)
	if err != nil {
		return nil, err
	}
	login, err := sshclient.Login(authority)
	if err != nil {
		return nil, err
	}
	conn, err := dial()
	if err != nil {
		return nil, err
	}
	return sshclient.Connect(ctx, conn, login, hostKey)
}

// firstOf logs in to the newest of a role's machines that lets it, since a roll ends that one last.
func (s *site) firstOf(ctx context.Context, role nodegroup.Role, login func(nodegroup.Machine) (*ssh.Client, error)) (*ssh.Client, error) {
	found, err := s.instances(ctx, s.owned(), filter("tag:"+roleTag, string(role)), filter("instance-state-name", "running"))
	if err != nil {
		return nil, err
	}
	machines := each(found, instance.machine)
	slices.SortFunc(machines, func(a, b nodegroup.Machine) int { return b.Started.Compare(a.Started) })
	err = fmt.Errorf("no %s machine is running", role)
	for _, m := range machines {
		var client *ssh.Client
		if client, err = login(m); err == nil {
			return client, nil
		}
	}
	return nil, err
}

func (s *site) openRelay(ctx context.Context) (*ssh.Client, error) {
	return s.firstOf(ctx, nodegroup.ControlPlane, func(m nodegroup.Machine) (*ssh.Client, error) { return s.login(ctx, m) })
}

func (s *site) openBastion(ctx context.Context) (*ssh.Client, error) {
	front, err := s.layout().bastionBalancer.need(ctx)
	if err != nil {
		return nil, err
	}
	client, err := s.firstOf(ctx, nodegroup.Bastion, func(m nodegroup.Machine) (*ssh.Client, error) {
		return s.loginOver(ctx, m, func() (net.Conn, error) {
			return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", net.JoinHostPort(front.host, strconv.Itoa(sshPort)))
		})
	})
	if err != nil {
		return nil, fmt.Errorf("reaching the bastion, whose allow must include this machine: %w", err)
	}
	return client, nil
}

func (s *site) awaitAccessPoint(ctx context.Context) (found ec2types.Ec2InstanceConnectEndpoint, err error) {
	l := s.layout()
	if err := l.vpc.look(ctx); err != nil {
		return found, err
	}
	err = await(ctx, patience, func() (string, error) {
		points, err := l.listAccessPoints(ctx)
		var has bool
		switch found, has = points.inVPC(l.vpcID()); {
		case err != nil:
			return "", err
		case !has:
			return "", errors.Join(errors.New("the VPC has no EC2 Instance Connect Endpoint; `drover up` creates one, and aws.bastion does without"), points.unavailable)
		case found.State == ec2types.Ec2InstanceConnectEndpointStateCreateInProgress:
			return "the EC2 Instance Connect Endpoint is being created", nil
		}
		return "", nil
	})
	return found, err
}

// emptyHash is the SHA-256 of a request without a body.
var emptyHash = digest("", 64)

func (s *site) openTunnel(ctx context.Context, to netip.Addr) (net.Conn, error) {
	endpoint, err := s.access.endpoint.get(ctx)
	if err != nil {
		return nil, err
	}
	credentials, err := s.config.Credentials.Retrieve(ctx)
	if err != nil {
		return nil, err
	}
	query := url.Values{
		"instanceConnectEndpointId": {value(endpoint.InstanceConnectEndpointId)}, "privateIpAddress": {to.String()},
		"remotePort": {strconv.Itoa(sshPort)}, "maxTunnelDuration": {"3600"}, "X-Amz-Expires": {"60"},
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "wss://"+value(endpoint.DnsName)+"/openTunnel?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, credentials, request, emptyHash, "ec2-instance-connect", s.Region, time.Now())
	if err != nil {
		return nil, err
	}
	// The SDK's transport has the user's proxy and authorities.
	client, _ := s.config.HTTPClient.(*http.Client)
	if sdkClient, is := s.config.HTTPClient.(*awshttp.BuildableClient); is {
		client = &http.Client{Transport: sdkClient.GetTransport()}
	}
	socket, response, err := websocket.Dial(ctx, signed, &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // the library does
	if failure, is := errors.AsType[*url.Error](err); is {
		// Its text has the URL, which is a credential for a minute.
		err = failure.Err
	}
	if err != nil {
		return nil, fmt.Errorf("opening a tunnel through %s: %w%s", value(endpoint.InstanceConnectEndpointId), err, bodyOf(response))
	}
	return websocket.NetConn(context.WithoutCancel(ctx), socket, websocket.MessageBinary), nil
}

func bodyOf(response *http.Response) string {
	if response == nil || response.Body == nil {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, 500)) // it only adds detail
	return " " + strconv.Quote(string(text))
}
