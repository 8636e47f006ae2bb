package sshclient_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/sshclient"
	"github.com/drover-project/drover/internal/provider/sshclient/sshtest"
)

// command is one run of drover, which keeps host keys beside the user's.
func command(t *testing.T, lab *sshtest.Lab) *sshclient.OpenSSH {
	o := &sshclient.OpenSSH{Config: lab.Config, KnownHosts: filepath.Join(filepath.Dir(lab.Config), "100% drover's", "known_hosts")}
	t.Cleanup(func() { _ = o.Close() })
	return o
}

func wantLogin(t *testing.T, host *sshclient.Host, want error) {
	t.Helper()
	if _, err := host.Run(t.Context(), ":"); !errors.Is(err, want) {
		t.Fatalf("%s: got %v, want %v", host.Name, err, want)
	}
}

func TestScriptsAndStreamsShareOneLogin(t *testing.T) {
	lab := sshtest.New(t)
	server := lab.Start("a")
	server.Program("id", "echo Welcome >&2; echo 1000")
	host := command(t, lab).Host(fmt.Sprint("someone@127.0.0.1:", server.Port))
	const awkward = "it's $(touch oops) \"quoted\" \\n %s\nand two lines"
	if out, err := host.Run(t.Context(), "printf %s "+boot.ShellQuote(awkward)); err != nil || out != awkward {
		t.Errorf("got %q, %v", out, err)
	}
	if _, err := host.Run(t.Context(), "cat; echo the cause >&2; false; touch oops"); err == nil || !strings.Contains(err.Error(), "the cause") {
		t.Errorf("a failing script returned %v", err)
	}
	var out strings.Builder
	err := host.Exec(t.Context(), provider.Command{
		Args: []string{"sh", "-c", `cat; printf %s "$0"; exit 7`, awkward}, Stdin: strings.NewReader("in "), Stdout: &out,
	})
	if exit, is := errors.AsType[*provider.ExitError](err); !is || exit.Status != 7 || out.String() != "in "+awkward {
		t.Errorf("got %q, %v", out.String(), err)
	}
	if _, err := os.Stat(filepath.Join(server.Root, "oops")); err == nil || server.Logins.Load() != 1 {
		t.Errorf("text was run, or there were %d logins", server.Logins.Load())
	}
}

func TestHostKeys(t *testing.T) {
	for _, route := range []string{"direct", "through a jump host"} {
		t.Run(route, func(t *testing.T) {
			lab := sshtest.New(t)
			ed, ecdsa := lab.Start("ed"), lab.Start("ecdsa")
			fresh := lab.Start("fresh")
			if route != "direct" {
				lab.Start("jump").Trust(ssh.KeyAlgoED25519)
				lab.Configure("Host !jump *\n  ProxyJump jump")
			}
			ed.Trust(ssh.KeyAlgoED25519)
			ecdsa.Trust(ssh.KeyAlgoECDSA256)
			own, _ := os.ReadFile(lab.KnownHosts)

			first := command(t, lab)
			for name, isNew := range map[string]bool{"ed": false, "ecdsa": false, "fresh": true} {
				wantLogin(t, first.Host(name), nil)
				if (first.Host(name).NewKey() != nil) != isNew {
					t.Errorf("%s: the new key is %v", name, first.Host(name).NewKey())
				}
			}
			if _, err := os.Stat(first.KnownHosts); err == nil {
				t.Error("a key was recorded by logging in")
			}
			if err := first.Host("fresh").Record(); err != nil {
				t.Fatal(err)
			}
			second := command(t, lab)
			wantLogin(t, second.Host("fresh"), nil)
			if second.Host("fresh").NewKey() != nil {
				t.Error("a recorded key is still new")
			}

			ed.ChangeKeys()
			fresh.ChangeKeys()
			third := command(t, lab)
			wantLogin(t, third.Host("ed"), sshclient.ErrHostKey)
			wantLogin(t, third.Host("fresh"), sshclient.ErrHostKey)
			wantLogin(t, third.Host("ecdsa"), nil)
			if now, _ := os.ReadFile(lab.KnownHosts); string(now) != string(own) {
				t.Error("the user's own known_hosts was written")
			}
			fresh.Trust(ssh.KeyAlgoED25519)
			wantLogin(t, command(t, lab).Host("fresh"), nil)
		})
	}
}

func TestStrictCheckingIsNeverLoosened(t *testing.T) {
	lab := sshtest.New(t)
	lab.Start("a")
	lab.Configure("  StrictHostKeyChecking yes")
	wantLogin(t, command(t, lab).Host("a"), sshclient.ErrLogin)
}

func TestManyHostsShareOneLoginToAChainOfJumpHosts(t *testing.T) {
	lab := sshtest.New(t)
	outer, inner := lab.Start("outer"), lab.Start("inner")
	outer.Trust(ssh.KeyAlgoED25519)
	inner.Trust(ssh.KeyAlgoED25519)
	for i := range 12 {
		lab.Start(fmt.Sprint("host", i))
	}
	lab.Configure("Host host*\n  ProxyJump outer,me@inner")
	o := command(t, lab)
	var logins sync.WaitGroup
	for i := range 12 {
		logins.Go(func() {
			if _, err := o.Host(fmt.Sprint("host", i)).Run(t.Context(), ":"); err != nil {
				t.Error(err)
			}
		})
	}
	logins.Wait()
	if outer.Logins.Load() != 1 || inner.Logins.Load() != 1 {
		t.Errorf("the jump hosts had %d and %d logins", outer.Logins.Load(), inner.Logins.Load())
	}
}

func TestAnEncryptedKeyIsAskedForOnlyIfSomeoneCanAnswer(t *testing.T) {
	lab := sshtest.New(t)
	server := lab.Start("a")
	lab.Encrypt("open sesame")
	server.Program("askpass", "echo open sesame")
	t.Setenv("SSH_ASKPASS", filepath.Join(server.Root, "bin", "askpass"))
	t.Setenv("SSH_ASKPASS_REQUIRE", "force")
	wantLogin(t, command(t, lab).Host("a"), sshclient.ErrLogin)
	interactive := command(t, lab)
	interactive.Ask = true
	wantLogin(t, interactive.Host("a"), nil)
}

func TestRootNeedsNoSudo(t *testing.T) {
	lab := sshtest.New(t)
	server := lab.Start("a")
	server.Program("sudo", "echo sudo: a password is required >&2; exit 1")
	wantLogin(t, command(t, lab).Host("a"), sshclient.ErrSudo)
	server.Program("id", "echo 0")
	wantLogin(t, command(t, lab).Host("a"), nil)
}
