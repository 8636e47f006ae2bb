// Package sshclient runs commands on machines over SSH.
package sshclient

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/term"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
)

// Login returns a key with a short-lived certificate from the SSH CA. Sessions may outlast the
// certificate. Its key id puts the user's name in the machine's log.
func Login(caPEM string) (ssh.Signer, error) {
	ca, err := ssh.ParsePrivateKey([]byte(caPEM))
	if err != nil {
		return nil, fmt.Errorf("reading the SSH CA: %w", err)
	}
	_, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.NewSignerFromKey(private)
	if err != nil {
		return nil, err
	}
	const skew = 10 * time.Minute
	certificate := &ssh.Certificate{
		Key: signer.PublicKey(), CertType: ssh.UserCert, KeyId: "drover", ValidPrincipals: []string{boot.User},
		ValidAfter: uint64(time.Now().Add(-skew).Unix()), ValidBefore: uint64(time.Now().Add(skew).Unix()),
		Permissions: ssh.Permissions{Extensions: map[string]string{"permit-pty": "", "permit-port-forwarding": ""}},
	}
	if me, err := user.Current(); err == nil {
		certificate.KeyId += ":" + me.Username
	}
	if err := certificate.SignCert(rand.Reader, ca); err != nil {
		return nil, err
	}
	return ssh.NewCertSigner(certificate, signer)
}

const (
	handshakeTimeout  = 30 * time.Second
	keepAliveInterval = 15 * time.Second
)

// Connect logs in over conn, which it then owns, to the one machine that has hostKey.
func Connect(ctx context.Context, conn net.Conn, login ssh.Signer, hostKey string) (*ssh.Client, error) {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(hostKey))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("reading the host key: %w", err), conn.Close())
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	session, channels, requests, err := ssh.NewClientConn(conn, "", &ssh.ClientConfig{
		User: boot.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(login)},
		HostKeyCallback: ssh.FixedHostKey(key), HostKeyAlgorithms: []string{key.Type()},
	})
	if err != nil {
		return nil, err
	}
	client := ssh.NewClient(session, channels, requests)
	go keepAlive(client)
	return client, nil
}

// keepAlive closes the connection to a machine that stops responding, such as a terminated one.
func keepAlive(client *ssh.Client) {
	closed := make(chan struct{})
	go func() {
		_ = client.Wait()
		close(closed)
	}()
	for {
		select {
		case <-closed:
			return
		case <-time.After(keepAliveInterval):
		}
		timer := time.AfterFunc(2*keepAliveInterval, func() { _ = client.Close() })
		_, _, _ = client.SendRequest("keepalive@openssh.com", true, nil) // a failure closes it
		timer.Stop()
	}
}

// Exec runs a command as root.
func Exec(ctx context.Context, client *ssh.Client, command provider.Command) error {
	session, err := client.NewSession()
	if err != nil {
		return err
	}
	defer session.Close()
	defer context.AfterFunc(ctx, func() { _ = session.Close() })()
	session.Stdin = command.Stdin
	session.Stdout, session.Stderr = command.Stdout, command.Stderr
	if terminal, ok := command.Stdin.(*os.File); ok && command.Terminal {
		restore, err := attachTerminal(session, int(terminal.Fd()))
		if err != nil {
			return err
		}
		defer restore()
	}
	line := []string{"sudo", "-n", "-H", "--", "sh", "-c", boot.ShellQuote(`cd && PATH=$PATH:` + boot.BinDir + ` exec "$@"`), "sh"}
	for _, word := range command.Args {
		line = append(line, boot.ShellQuote(word))
	}
	err = session.Run(strings.Join(line, " "))
	if exit, failed := errors.AsType[*ssh.ExitError](err); failed {
		return &provider.ExitError{Status: exit.ExitStatus()}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func attachTerminal(session *ssh.Session, fd int) (restore func(), err error) {
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		return nil, err
	}
	if err := session.RequestPty(os.Getenv("TERM"), height, width, nil); err != nil {
		return nil, err
	}
	state, err := term.MakeRaw(fd)
	return func() { _ = term.Restore(fd, state) }, err
}
