//go:build linux

// Package sshtest is SSH servers on loopback, for the real ssh to log in to. Each runs commands
// with the real sh, in a directory that acts as its root.
package sshtest

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

// Lab is one user's servers, key and ssh_config.
type Lab struct {
	t testing.TB
	// Config and KnownHosts are the user's own files, and Key the private key that servers accept.
	Config, KnownHosts, Key string
	private                 ed25519.PrivateKey
	// Latency is added to each round trip of the servers that are started from now on.
	Latency time.Duration
}

// New makes a user.
func New(t testing.TB) *Lab {
	dir := t.TempDir()
	l := &Lab{t: t, Config: filepath.Join(dir, "config"), KnownHosts: filepath.Join(dir, "known hosts"), Key: filepath.Join(dir, "key")}
	_, l.private, _ = ed25519.GenerateKey(nil)
	l.Encrypt("")
	l.Configure("IdentityFile %s\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile %q\nGlobalKnownHostsFile /dev/null", l.Key, l.KnownHosts)
	return l
}

func (l *Lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

// Encrypt gives the user's key a passphrase.
func (l *Lab) Encrypt(passphrase string) {
	block, err := ssh.MarshalPrivateKey(l.private, "")
	if passphrase != "" {
		block, err = ssh.MarshalPrivateKeyWithPassphrase(l.private, "", []byte(passphrase))
	}
	l.must(err)
	l.must(os.WriteFile(l.Key, pem.EncodeToMemory(block), 0o600))
}

func (l *Lab) add(path, text string) {
	had, _ := os.ReadFile(path)
	l.must(os.WriteFile(path, fmt.Appendln(had, text), 0o600))
}

// Configure adds to ssh_config.
func (l *Lab) Configure(format string, args ...any) { l.add(l.Config, fmt.Sprintf(format, args...)) }

// Server is one host. Programs in its Root's bin come before the real ones.
type Server struct {
	lab  *Lab
	Root string
	Port int
	// Logins counts successful logins.
	Logins atomic.Int32

	mu    sync.Mutex
	keys  []ssh.Signer
	down  bool
	conns []net.Conn
}

// Start starts a server whose user has sudo, and names it in ssh_config.
func (l *Lab) Start(name string) *Server {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	l.must(err)
	s := &Server{lab: l, Root: l.t.TempDir(), Port: listener.Addr().(*net.TCPAddr).Port}
	s.ChangeKeys()
	s.Program("id", "echo 1000")
	s.Program("sudo", `shift 3; exec "$@"`)
	l.Configure("Host %s\n  HostName 127.0.0.1\n  Port %d", name, s.Port)
	var serving sync.WaitGroup
	l.t.Cleanup(func() {
		_ = listener.Close()
		s.SetDown(true)
		serving.Wait()
	})
	latency := l.Latency
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { s.serve(delay(conn, latency)) })
		}
	})
	return s
}

// Write puts a file on the server.
func (s *Server) Write(path, text string) {
	path = filepath.Join(s.Root, path)
	s.lab.must(os.MkdirAll(filepath.Dir(path), 0o755))
	s.lab.must(os.WriteFile(path, []byte(text), 0o755))
}

// Program gives the server a program that is a shell script.
func (s *Server) Program(name, script string) { s.Write("bin/"+name, "#!/bin/sh\n"+script+"\n") }

// ChangeKeys gives the server new host keys: ECDSA, and Ed25519.
func (s *Server) ChangeKeys() {
	first, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	s.lab.must(err)
	_, second, _ := ed25519.GenerateKey(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys = nil
	for i, key := range []any{first, second} {
		signer, err := ssh.NewSignerFromKey(key)
		s.lab.must(err)
		s.keys = append(s.keys, signer)
		s.Write(fmt.Sprintf("etc/ssh/ssh_host_%d_key.pub", i), string(ssh.MarshalAuthorizedKey(signer.PublicKey())))
	}
}

// Trust puts the server's key of one type in the user's own known_hosts.
func (s *Server) Trust(kind string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range s.keys {
		if key.PublicKey().Type() == kind {
			s.lab.add(s.lab.KnownHosts, fmt.Sprintf("[127.0.0.1]:%d %s", s.Port, ssh.MarshalAuthorizedKey(key.PublicKey())))
		}
	}
}

// SetDown ends the server's connections, and while down is set any new ones.
func (s *Server) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.conns {
		_ = conn.Close()
	}
	s.down = down
	s.conns = nil
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.HasSuffix(key.Marshal(), s.lab.private.Public().(ed25519.PublicKey)) {
			return nil, errors.New("not the user's key")
		}
		return nil, nil
	}}
	s.mu.Lock()
	for _, key := range s.keys {
		config.AddHostKey(key)
	}
	down := s.down
	s.conns = append(s.conns, conn)
	s.mu.Unlock()
	if down {
		return
	}
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	s.Logins.Add(1)
	go ssh.DiscardRequests(requests)
	var sessions sync.WaitGroup
	defer sessions.Wait()
	for asked := range channels {
		if channel, requests, err := asked.Accept(); err == nil && asked.ChannelType() == "session" {
			sessions.Go(func() { s.session(channel, requests) })
		} else if err == nil {
			go ssh.DiscardRequests(requests)
			go forward(channel, asked.ExtraData())
		}
	}
}

func copyAndClose(to io.WriteCloser, from io.Reader) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}

func forward(channel ssh.Channel, request []byte) {
	defer channel.Close()
	var to struct {
		Host string
		Port uint32
		Rest []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(request, &to) != nil {
		return
	}
	target, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(int(to.Port)))
	if err != nil {
		return
	}
	go copyAndClose(target, channel)
	_, _ = io.Copy(channel, target)
}

func (s *Server) session(channel ssh.Channel, requests <-chan *ssh.Request) {
	defer channel.Close()
	for request := range requests {
		var asked struct{ Command string }
		if request.Type != "exec" || ssh.Unmarshal(request.Payload, &asked) != nil {
			_ = request.Reply(false, nil)
			continue
		}
		_ = request.Reply(true, nil)
		go ssh.DiscardRequests(requests)
		// Anything that did not start there would work on the real root.
		before, after, rooted := strings.Cut(asked.Command, "cd / && ")
		if !rooted {
			s.lab.t.Errorf("a command does not start in the root directory: %s", asked.Command)
			return
		}
		run := exec.Command("sh", "-c", before+after)
		run.Dir = s.Root
		run.Env = []string{"HOME=" + s.Root, "PATH=" + s.Root + "/bin:" + os.Getenv("PATH")}
		run.Stdout, run.Stderr = channel, channel.Stderr()
		if in, err := run.StdinPipe(); err == nil {
			go copyAndClose(in, channel)
		}
		_ = run.Run() // the exit status is sent below
		_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(run.ProcessState.ExitCode())}))
		return
	}
}

// delayed delays what a connection receives.
type delayed struct {
	net.Conn
	late io.Reader
}

func (d delayed) Read(p []byte) (int, error) { return d.late.Read(p) }

func delay(conn net.Conn, latency time.Duration) net.Conn {
	if latency == 0 {
		return conn
	}
	type packet struct {
		due  time.Time
		data []byte
	}
	packets := make(chan packet, 1024)
	late, feed := io.Pipe()
	go func() {
		defer close(packets)
		for buffer := make([]byte, 32<<10); ; {
			n, err := conn.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{time.Now().Add(latency), bytes.Clone(buffer[:n])}
		}
	}()
	go func() {
		defer feed.Close()
		for p := range packets {
			time.Sleep(time.Until(p.due))
			_, _ = feed.Write(p.data)
		}
	}()
	return delayed{conn, late}
}
