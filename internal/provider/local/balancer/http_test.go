package balancer

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

const get = "GET / HTTP/1.1\r\nHost: shop\r\n\r\n"

var httpPort = Port{Number: 80, HTTP: true}

// client is one keep-alive connection. Unlike net/http's, it never retries.
type client struct {
	net.Conn
	replies *bufio.Reader
}

func newClient(t *testing.T, front net.Listener) client {
	t.Helper()
	conn := dial(t, front)
	return client{conn, bufio.NewReader(conn)}
}

// head is a response whose body has been read and closed.
type head struct{ *http.Response }

func (c client) try(request string) (head, string, error) {
	if _, err := io.WriteString(c, request); err != nil {
		return head{}, "", err
	}
	response, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return head{}, "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return head{response}, string(body), err
}

func (c client) do(t *testing.T, request string) (head, string) {
	t.Helper()
	response, body, err := c.try(request)
	must(t, err)
	return response, body
}

func TestRollDropsAndRepeatsNoRequest(t *testing.T) {
	r := newRig(t)
	var received, answered atomic.Int64
	terminate, served := map[string]func(){}, map[string]*atomic.Int64{}
	const ids = "abcdefgh"
	for _, id := range strings.Split(ids, "") {
		count := new(atomic.Int64)
		served[id] = count
		terminate[id] = r.httpMember(id, func(w http.ResponseWriter, request *http.Request) {
			count.Add(1)
			time.Sleep(time.Duration(received.Add(1)%4) * 10 * time.Millisecond) // some work to be caught in
			body, _ := io.ReadAll(request.Body)
			_, _ = w.Write(body)
		})
	}
	front := r.serve(httpPort)
	r.set("ab", "")

	var clients sync.WaitGroup
	var stop atomic.Bool
	finish := func() {
		stop.Store(true)
		clients.Wait()
	}
	defer finish()
	for range 8 {
		c := newClient(t, front)
		clients.Go(func() {
			for !stop.Load() {
				response, body, err := c.try("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 5\r\n\r\norder")
				if err != nil || response.StatusCode != http.StatusOK || body != "order" {
					t.Errorf("a request failed: %v, %q, %v", response, body, err)
					return
				}
				answered.Add(1)
			}
		})
	}
	for i := range len(ids) - 2 {
		old, fresh := ids[i:i+1], ids[i+2:i+3]
		r.set(ids[i:i+3], "")
		r.await(fresh, nodegroup.Healthy)
		eventually(t, "traffic on "+fresh, func() bool { return served[fresh].Load() > 3 })
		r.set(ids[i+1:i+3], old)
		r.await(old, nodegroup.Deregistered)
		terminate[old]()
	}
	finish()
	equal(t, received.Load(), answered.Load())
}

func TestARequestInFlightKeepsItsMemberDraining(t *testing.T) {
	r := newRig(t)
	finish := make(chan struct{})
	r.httpMember("a", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "first")
		_ = http.NewResponseController(w).Flush()
		<-finish
		_, _ = io.WriteString(w, "last")
	})
	r.httpMember("b", sayID("b"))
	r.set("a", "")
	c := newClient(t, r.serve(httpPort))
	send(t, c, get)
	response, err := http.ReadResponse(c.replies, nil)
	must(t, err)
	expect(t, response.Body, "first")

	r.set("b", "a")
	equal(t, r.State("a"), nodegroup.Draining)
	close(finish)
	expect(t, response.Body, "last")
	must(t, response.Body.Close())
	r.await("a", nodegroup.Deregistered)
	_, body := c.do(t, get)
	equal(t, body, "b")
}

func TestConnectionOpenedInAdvanceIsNotTiedToAMember(t *testing.T) {
	r := newRig(t)
	r.httpMember("a", sayID("a"))
	r.httpMember("b", sayID("b"))
	r.set("a", "")
	c := newClient(t, r.serve(httpPort))
	awaitLease := func() {
		eventually(t, "the silent client to be offered to a member", func() bool {
			r.Balancer.mu.Lock()
			defer r.Balancer.mu.Unlock()
			return len(r.members[0].leases) > 0
		})
	}
	awaitLease()
	r.set("b", "a")
	r.await("a", nodegroup.Deregistered)
	awaitLease()
	_, body := c.do(t, get)
	equal(t, body, "b")
	r.set("a", "b")
	r.await("b", nodegroup.Deregistered)
	_, body = c.do(t, get)
	equal(t, body, "a")
}

func TestRequestAndResponsePassUnchanged(t *testing.T) {
	r := newRig(t)
	r.httpMember("a", func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		request.Header.Del("Connection")
		w.Header()["Content-Type"] = nil
		w.WriteHeader(http.StatusTeapot)
		_, _ = fmt.Fprintf(w, "%s %s %s %v %s %v", request.Method, request.RequestURI, request.Host, request.Header, body, request.Trailer)
	})
	r.set("a", "")
	c := newClient(t, r.serve(httpPort))
	for _, target := range []string{"/a%2Fb/../{c}|?x=1;y=%zz", "//double", "/empty?"} {
		response, body := c.do(t, "PATCH "+target+" HTTP/1.1\r\nHost: shop:81\r\nX-Forwarded-For: 192.0.2.1\r\n"+
			"Transfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n2\r\nhi\r\n0\r\nSum: 7\r\n\r\n")
		equal(t, body, "PATCH "+target+" shop:81 map[X-Forwarded-For:[192.0.2.1]] hi map[Sum:[7]]")
		equal(t, response.StatusCode, http.StatusTeapot)
		equal(t, response.Header.Get("Content-Type"), "")
	}
}

func TestFailureIs502AndNotRetried(t *testing.T) {
	r := newRig(t)
	var received atomic.Int64
	for _, id := range []string{"a", "b"} {
		r.httpMember(id, func(http.ResponseWriter, *http.Request) {
			received.Add(1)
			panic(http.ErrAbortHandler)
		})
	}
	c := newClient(t, r.serve(httpPort))
	response, _ := c.do(t, get)
	equal(t, response.StatusCode, http.StatusBadGateway)
	r.set("ab", "")
	response, _ = c.do(t, get)
	equal(t, response.StatusCode, http.StatusBadGateway)
	equal(t, received.Load(), 1)

	r.set("", "ab")
	r.await("ab", nodegroup.Deregistered)
	response, body := c.do(t, "POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 2\r\n\r\nhi")
	equal(t, strings.Contains(body, errNoMember.Error()), true)
	equal(t, response.StatusCode, http.StatusBadGateway)
	equal(t, response.Close, true) // its body was never read
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	r := newRig(t)
	r.httpMember("a", func(w http.ResponseWriter, request *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for lines := bufio.NewScanner(request.Body); lines.Scan(); {
			_, _ = w.Write(lines.Bytes())
			_ = control.Flush()
		}
	})
	r.set("a", "")
	c := newClient(t, r.serve(httpPort))
	send(t, c, "POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n4\r\none\n\r\n")
	response, err := http.ReadResponse(c.replies, nil)
	must(t, err)
	defer response.Body.Close()
	expect(t, response.Body, "one")
	send(t, c, "4\r\ntwo\n\r\n0\r\n\r\n")
	expect(t, response.Body, "two")
}

func TestUpgrade(t *testing.T) {
	r := newRig(t)
	r.httpMember("a", func(w http.ResponseWriter, request *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", request.Header.Get("Upgrade"))
		_, _ = io.Copy(conn, conn)
	})
	r.set("a", "")
	c := newClient(t, r.serve(httpPort))
	response, _ := c.do(t, "GET / HTTP/1.1\r\nHost: shop\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
	equal(t, response.StatusCode, http.StatusSwitchingProtocols)
	r.set("", "a")
	send(t, c, "ping")
	expect(t, c.replies, "ping")
	equal(t, r.State("a"), nodegroup.Draining)
	must(t, c.Close())
	r.await("a", nodegroup.Deregistered)
}

func TestOtherProtocolsOnAnHTTPPortAreSpliced(t *testing.T) {
	t.Run("client first", func(t *testing.T) {
		r := newRig(t)
		r.tcpMember("a", 80, func(conn net.Conn) {
			_, _ = io.Copy(conn, conn)
			_, _ = io.WriteString(conn, "bye")
		})
		r.set("a", "")
		front := r.serve(httpPort)
		for _, opening := range []string{"", "hi", "PING", "PING\r\n", "GET key\r\n", "\x00\x01", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", strings.Repeat("A", maxRequestLine+9)} {
			conn := dial(t, front)
			send(t, conn, opening)
			expect(t, conn, opening)
			must(t, conn.CloseWrite())
			expect(t, conn, "bye")
			expectClosed(t, conn)
		}
	})
	t.Run("server first", func(t *testing.T) {
		r := newRig(t)
		r.greeter("a", 80)
		r.set("a", "")
		conn := dial(t, r.serve(httpPort))
		expect(t, conn, "a")
		r.set("", "a")
		send(t, conn, get)
		expect(t, conn, get)
		equal(t, r.State("a"), nodegroup.Draining)
	})
	t.Run("TLS", func(t *testing.T) {
		r := newRig(t)
		l, _ := r.open("a", 80)
		server := &httptest.Server{Listener: l, Config: &http.Server{Handler: sayID("a")}, EnableHTTP2: true}
		server.Config.ErrorLog = log.New(io.Discard, "", 0) // port checks hang up before the handshake
		server.StartTLS()
		defer server.Close()
		r.set("a", "")
		response, err := server.Client().Get("https://" + r.serve(httpPort).Addr().String())
		must(t, err)
		defer response.Body.Close()
		equal(t, response.ProtoMajor, 2)
		expect(t, response.Body, "a")
	})
}

func TestRequestLineIsRecognisedHoweverItIsSplit(t *testing.T) {
	for _, line := range []string{"GET /é?q=1 HTTP/1.1\r\n", "M-SEARCH * HTTP/1.0\n"} {
		for cut := 1; cut < len(line); cut++ {
			if start := []byte(line[:cut]); !requestLineStart.Match(start) || requestLine.Match(start) {
				t.Errorf("%q is not taken for the start of a request line", start)
			}
		}
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			_, _ = io.WriteString(far, line[:5])
			_, _ = io.WriteString(far, line[5:])
		}()
		conn := readAhead(near)
		<-conn.firstRead
		equal(t, conn.startsWithHTTP(), true)
		expect(t, conn, line)
	}
}
