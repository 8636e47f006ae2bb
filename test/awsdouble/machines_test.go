package awsdouble

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing/synctest"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/coder/websocket"
)

// machineLog notes the calls for its one instance. A machine takes a minute to stop, and echoes.
type machineLog struct{ calls []string }

func (m *machineLog) Start(i Instance)   { m.calls = append(m.calls, "start "+i.State) }
func (m *machineLog) Attach(_, _ string) { m.calls = append(m.calls, "attach") }
func (m *machineLog) Detach(_, _ string) { m.calls = append(m.calls, "detach") }

func (m *machineLog) Stop(string) {
	time.Sleep(time.Minute)
	m.calls = append(m.calls, "stop")
}

func (*machineLog) Console(string) string              { return "hi" }
func (*machineLog) DNSName(name string, _ bool) string { return name + ".test" }

func (*machineLog) Dial(context.Context, netip.AddrPort) (net.Conn, error) {
	near, far := net.Pipe()
	go relay(far, far)
	return near, nil
}

// echo sends a word through a tunnel, and returns what came back or went wrong.
func (w *fixture) echo(endpoint, port string, to netip.Addr) string {
	w.t.Helper()
	query := url.Values{"instanceConnectEndpointId": {endpoint}, "remotePort": {port}, "privateIpAddress": {to.String()}, "X-Amz-Expires": {"60"}}
	request, err := http.NewRequestWithContext(w.t.Context(), http.MethodGet, "wss://127.0.0.1:1/openTunnel?"+query.Encode(), nil)
	if err != nil {
		w.t.Fatal(err)
	}
	signed, _, err := v4.NewSigner().PresignHTTP(w.t.Context(), sdkCredentials(w.User("operator")), request, digest(nil), "ec2-instance-connect", Region, time.Now())
	if err != nil {
		w.t.Fatal(err)
	}
	options := &websocket.DialOptions{HTTPClient: w.client}
	socket, _, err := websocket.Dial(w.t.Context(), signed, options) //nolint:bodyclose // the library owns the body
	if err != nil {
		return err.Error()
	}
	conn := websocket.NetConn(w.t.Context(), socket, websocket.MessageBinary)
	defer conn.Close()
	go func() { _, _ = io.WriteString(conn, "ping") }() // a failure shows in the read
	word := make([]byte, 4)
	if _, err := io.ReadFull(conn, word); err != nil {
		return err.Error()
	}
	return string(word)
}

// metadata asks as the instance would, with a token if that is wanted. A refusal is its status.
func (w *fixture) metadata(i Instance, path string, withToken bool) string {
	ask := func(method, path, header, value string) string {
		request, answer := httptest.NewRequest(method, "/latest/"+path, nil), httptest.NewRecorder()
		request.RemoteAddr = netip.AddrPortFrom(i.Address, 1).String()
		request.Header.Set(header, value)
		w.Metadata().ServeHTTP(answer, request)
		if answer.Code != http.StatusOK {
			return http.StatusText(answer.Code)
		}
		return answer.Body.String()
	}
	var token string
	if withToken {
		token = ask(http.MethodPut, "api/token", tokenLifeHeader, "60")
	}
	return ask(http.MethodGet, path, tokenHeader, token)
}

func (w *fixture) contains(text, part string) {
	w.t.Helper()
	if !strings.Contains(text, part) {
		w.t.Errorf("%q lacks %q", text, part)
	}
}

func machines(w *fixture) {
	s := w.testNetwork()
	_, targetGroup, _ := w.balanced(s)
	call(w, w.asg.CreateAutoScalingGroup, `%s,"TargetGroupARNs":[%q]`, s.pool(1), targetGroup)
	call(w, w.asg.PutLifecycleHook, pool+`,"LifecycleHookName":"drain","LifecycleTransition":%q`, terminateTransition)
	i := w.Instances()[0]
	same(w, []string{w.Listeners()[0].DNSName, w.targetStates()[0]}, []string{"api.test", "initial"})
	same(w, *call(w, w.ec2.GetConsoleOutput, `"InstanceId":%q`, i.ID).Output, "aGk=")
	volume := *call(w, w.ec2.CreateVolume, `"AvailabilityZone":%q,"Size":1`, i.Zone).VolumeId
	call(w, w.ec2.AttachVolume, `"VolumeId":%q,"InstanceId":%q,"Device":"/dev/sdf"`, volume, i.ID)

	endpoint := *call(w, w.ec2.CreateInstanceConnectEndpoint, `"SubnetId":%q`, s.subnets[1]).InstanceConnectEndpoint.InstanceConnectEndpointId
	w.contains(w.echo(endpoint, "6443", i.Address), "400")
	w.contains(w.echo(endpoint, "22", i.Address), "do not admit")
	call(w, w.ec2.AuthorizeSecurityGroupIngress, `"GroupId":%q,"IpProtocol":"tcp","FromPort":22,"ToPort":22,"CidrIp":"10.0.1.0/24"`, s.group)
	same(w, w.echo(endpoint, "22", i.Address), "ping")

	ask := func(path string) string { return w.metadata(i, "meta-data/"+path, true) }
	same(w, w.metadata(i, "meta-data/instance-id", false), "Unauthorized")
	same(w, []string{ask("instance-id"), ask("iam/security-credentials/"), ask("spot/instance-action"), ask("autoscaling/target-lifecycle-state")},
		[]string{i.ID, "node", "Not Found", "InService"})
	same(w, ask("network/interfaces/macs/"+ask("network/interfaces/macs/")+"vpc-id"), s.vpc)
	w.contains(ask("iam/security-credentials/node"), w.InstanceCredentials(i.ID).AccessKeyID)
	w.contains(w.metadata(i, "dynamic/instance-identity/document", true), `"region":"eu-west-1"`)

	call(w, w.asg.UpdateAutoScalingGroup, pool+`,"MinSize":0,"DesiredCapacity":0`)
	time.Sleep(5 * time.Minute)
	same(w, ask("autoscaling/target-lifecycle-state"), "Terminated")
	w.Reclaim(i.ID)
	w.contains(ask("spot/instance-action"), `"action":"terminate"`)
	time.Sleep(spotNotice)
	same(w, w.Instances()[0].State, "shutting-down")
	time.Sleep(time.Minute)
	synctest.Wait()
	same(w, len(w.Instances()), 0)
	same(w, w.opts.Machines.(*machineLog).calls, []string{"start running", "attach", "stop", "detach"})
}
