// Package tunnel reaches private machines, and through them a private API, for the aws and eks providers.
package tunnel

import (
	"cmp"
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
	"github.com/coder/websocket"
	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/sshclient"
)

// SSHPort is the port of sshd on every machine.
const SSHPort = 22

// Options say how a cluster is reached.
type Options struct {
	Cluster *infra.Cluster
	Fleet   *asg.Fleet
	// InstanceConnect returns that of the last plan.
	InstanceConnect func() *InstanceConnect
	// BastionHost returns the name of the bastion's load balancer. It is called only if the file has a bastion.
	BastionHost func(context.Context) (string, error)
	// Relays is the role of the machines that forward connections to the API.
	Relays nodegroup.Role
	// CA returns the private key that signs logins.
	CA func(context.Context) (string, error)
	// HasSSH is optional, and is false of a machine whose operating system has no server.
	HasSSH func(awsapi.Instance) bool
}

var (
	// ErrNoSSH is for a machine that Options.HasSSH leaves out.
	ErrNoSSH = errors.New("the machine has no SSH server")
	// ErrNoHostKey is for a machine that is booting, or that drover has no login on.
	ErrNoHostKey = errors.New("its console does not show its host key yet")
)

// SSH reaches private machines through the bastion, or through an EC2 Instance Connect Endpoint, which
// forwards no other protocol.
type SSH struct {
	Options
	ca             *cloudkit.Lazy[string]
	endpoint       *cloudkit.Lazy[connectEndpoint]
	bastion, relay jumpHost
}

// NewSSH connects to nothing yet.
func NewSSH(o Options) *SSH {
	s := &SSH{Options: o}
	if s.HasSSH == nil {
		s.HasSSH = func(awsapi.Instance) bool { return true }
	}
	s.ca = cloudkit.NewLazy(o.CA)
	s.endpoint = cloudkit.NewLazy(func(ctx context.Context) (connectEndpoint, error) { return o.InstanceConnect().wait(ctx) })
	s.bastion.connect = s.connectToBastion
	s.relay.connect = func(ctx context.Context) (*ssh.Client, error) {
		return s.connectToNewest(ctx, o.Relays, s.connect)
	}
	return s
}

// jumpHost is a connection that is kept open, and is opened again once it fails.
type jumpHost struct {
	connect func(context.Context) (*ssh.Client, error)
	mu      cloudkit.Mutex
	client  *ssh.Client
}

func (j *jumpHost) dial(ctx context.Context, address string) (conn net.Conn, err error) {
	var client *ssh.Client
	for range 2 {
		client, err = j.clientOtherThan(ctx, client)
		if err != nil {
			return nil, err
		}
		conn, err = client.DialContext(ctx, "tcp", address)
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); err == nil || refused || ctx.Err() != nil {
			break
		}
	}
	return conn, err
}

func (j *jumpHost) clientOtherThan(ctx context.Context, failed *ssh.Client) (*ssh.Client, error) {
	unlock, err := j.mu.Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if failed != nil {
		_ = failed.Close()
	}
	if j.client == nil || j.client == failed {
		j.client, err = j.connect(ctx)
	}
	return j.client, err
}

// Exec implements provider.Cluster.
func (s *SSH) Exec(ctx context.Context, id string, command provider.Command) error {
	instance, err := s.Cluster.OwnInstance(ctx, id)
	if err != nil {
		return err
	}
	if !s.HasSSH(instance) {
		return ErrNoSSH
	}
	client, err := s.connect(ctx, instance.Machine())
	if err != nil {
		return err
	}
	defer client.Close()
	return sshclient.Exec(ctx, client, command)
}

// Dial connects to an address from one of the relays.
func (s *SSH) Dial(ctx context.Context, address string) (net.Conn, error) {
	return s.relay.dial(ctx, address)
}

func (s *SSH) connect(ctx context.Context, m nodegroup.Machine) (*ssh.Client, error) {
	client, err := s.login(ctx, m, func() (net.Conn, error) {
		if s.Cluster.Settings.Bastion != nil {
			return s.bastion.dial(ctx, netip.AddrPortFrom(m.Address, SSHPort).String())
		}
		return s.openTunnel(ctx, m.Address)
	})
	if err != nil {
		return nil, fmt.Errorf("reaching %s by SSH: %w", m.ID, err)
	}
	return client, nil
}

// login trusts only the host key on the machine's console, which comes from AWS.
func (s *SSH) login(ctx context.Context, m nodegroup.Machine, dial func() (net.Conn, error)) (*ssh.Client, error) {
	if m.State != nodegroup.Running {
		return nil, fmt.Errorf("it is %s", m.State)
	}
	console, err := s.Fleet.Console(ctx, m.ID)
	if err != nil {
		return nil, err
	}
	hostKey := boot.ReadHostKey(console)
	if hostKey == "" {
		return nil, ErrNoHostKey
	}
	ca, err := s.ca.Get(ctx)
	if err != nil {
		return nil, err
	}
	login, err := sshclient.Login(ca)
	if err != nil {
		return nil, err
	}
	conn, err := dial()
	if err != nil {
		return nil, err
	}
	return sshclient.Connect(ctx, conn, login, hostKey)
}

// connectToNewest tries a role's machines from the newest, because a roll terminates that one last.
func (s *SSH) connectToNewest(ctx context.Context, role nodegroup.Role,
	connect func(context.Context, nodegroup.Machine) (*ssh.Client, error),
) (*ssh.Client, error) {
	found, err := s.Cluster.Instances(ctx, s.Cluster.Owned(), awsapi.Filter("tag:"+awsapi.RoleTag, string(role)), awsapi.Filter("instance-state-name", "running"))
	found = cloudkit.Filter(found, s.HasSSH)
	if len(found) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("no %s machine with SSH is running", role))
	}
	machines := cloudkit.Map(found, awsapi.Instance.Machine)
	slices.SortFunc(machines, func(a, b nodegroup.Machine) int { return b.Started.Compare(a.Started) })
	for _, m := range machines {
		client, failure := connect(ctx, m)
		if failure == nil {
			return client, nil
		}
		// A machine that could not even be tried says least about what is wrong.
		if err == nil || errors.Is(err, ErrNoHostKey) {
			err = failure
		}
	}
	return nil, err
}

func (s *SSH) connectToBastion(ctx context.Context) (*ssh.Client, error) {
	host, err := s.BastionHost(ctx)
	if err != nil {
		return nil, err
	}
	dial := func() (net.Conn, error) {
		return (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(SSHPort)))
	}
	client, err := s.connectToNewest(ctx, nodegroup.Bastion, func(ctx context.Context, m nodegroup.Machine) (*ssh.Client, error) {
		return s.login(ctx, m, dial)
	})
	if err != nil {
		return nil, fmt.Errorf("reaching the bastion, whose allow must include this machine: %w", err)
	}
	return client, nil
}

func (s *SSH) openTunnel(ctx context.Context, to netip.Addr) (net.Conn, error) {
	endpoint, err := s.endpoint.Get(ctx)
	if err != nil {
		return nil, err
	}
	config := s.Cluster.Config
	credentials, err := config.Credentials.Retrieve(ctx)
	if err != nil {
		return nil, err
	}
	query := url.Values{
		"instanceConnectEndpointId": {cloudkit.Deref(endpoint.InstanceConnectEndpointId)}, "privateIpAddress": {to.String()},
		"remotePort": {strconv.Itoa(SSHPort)}, "maxTunnelDuration": {"3600"}, "X-Amz-Expires": {"60"},
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "wss://"+cloudkit.Deref(endpoint.DnsName)+"/openTunnel?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	emptyBodyHash := cloudkit.Hash("", 64)
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, credentials, request, emptyBodyHash, "ec2-instance-connect", s.Cluster.Region, time.Now())
	if err != nil {
		return nil, err
	}
	// The SDK's transport has the user's proxy and CAs.
	client, _ := config.HTTPClient.(*http.Client)
	if sdkClient, ok := config.HTTPClient.(*awshttp.BuildableClient); ok {
		client = &http.Client{Transport: sdkClient.GetTransport()}
	}
	socket, response, err := websocket.Dial(ctx, signed, &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // the library does
	if failure, ok := errors.AsType[*url.Error](err); ok {
		// Its text has the URL, which is a credential for a minute.
		err = failure.Err
	}
	if err != nil {
		return nil, fmt.Errorf("opening a tunnel through %s: %w%s", cloudkit.Deref(endpoint.InstanceConnectEndpointId), err, quoteBody(response))
	}
	return websocket.NetConn(context.WithoutCancel(ctx), socket, websocket.MessageBinary), nil
}

func quoteBody(response *http.Response) string {
	if response == nil || response.Body == nil {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, 500)) // it only adds detail
	return " " + strconv.Quote(string(text))
}
