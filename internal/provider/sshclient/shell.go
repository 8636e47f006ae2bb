package sshclient

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
)

// shell is a running ssh. It ends by itself when drover does, since its input closes.
type shell struct {
	ssh     *exec.Cmd
	options []string
	in      io.Writer
	out     *bufio.Reader
	// endMarker ends each script's output.
	endMarker string
	// loggedIn is set once the login is over, so that what it printed is not reported as the cause of a later error.
	loggedIn bool
	// stderr and exit can be read once done is closed.
	done   chan struct{}
	stderr bytes.Buffer
	exit   error
}

func (s *shell) start() (err error) {
	s.in, err = s.ssh.StdinPipe()
	if err != nil {
		return err
	}
	out, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer writer.Close()
	s.out = bufio.NewReader(out)
	s.ssh.Stdout, s.ssh.Stderr = writer, &s.stderr
	s.ssh.WaitDelay = time.Second
	if err := s.ssh.Start(); err != nil {
		return errors.Join(err, out.Close())
	}
	go func() {
		s.exit = s.ssh.Wait()
		_ = out.Close()
		close(s.done)
	}()
	return nil
}

func (s *shell) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func (s *shell) run(script string, timeout time.Duration) (string, error) {
	timer := time.AfterFunc(timeout, func() { _ = s.ssh.Process.Kill() })
	defer timer.Stop()
	// The output is buffered, so that a closed connection cannot kill the script midway. A write error shows as a read error below.
	_, _ = fmt.Fprintf(s.in, "out=$(exec 2>&1 </dev/null; eval %s); printf '%%s\\n%s %%d\\n' \"$out\" $?\n", boot.ShellQuote(Prelude+script), s.endMarker)
	var out strings.Builder
	for {
		line, err := s.out.ReadString('\n')
		if err != nil {
			<-s.done
			if !timer.Stop() {
				return "", fmt.Errorf("no answer within %s", timeout)
			}
			if s.loggedIn {
				return "", fmt.Errorf("the connection was lost: %s", cmp.Or(lastLines(s.stderr.String()), "it was closed"))
			}
			return "", loginError(s.stderr.String(), errors.Join(s.exit, err))
		}
		switch status, ends := strings.CutPrefix(line, s.endMarker+" "); {
		case !ends:
			out.WriteString(line)
		case status == "0\n":
			s.loggedIn = true
			return strings.TrimSuffix(out.String(), "\n"), nil
		default:
			return "", fmt.Errorf("%s (exit status %s)", lastLines(out.String()), strings.TrimSpace(status))
		}
	}
}
