package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/drover-project/drover/test/awsdouble"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"drover": func() { os.Exit(Main()) }})
}

// The mirror knows versions and has no software, so that no script can get as far as a machine.
func mirror(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/dl.k8s.io/release/stable-1.34.txt":
		fmt.Fprint(w, "v1.34.9")
	case "/dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet.sha256":
		fmt.Fprintf(w, "%064d", 0)
	default:
		http.NotFound(w, r)
	}
}

// exits is "exec" with an exact status: exits STATUS PROGRAM [ARG...].
func exits(ts *testscript.TestScript, _ bool, args []string) {
	var status int
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d", status)
	}
}

func TestCommandLine(t *testing.T) {
	working := httptest.NewServer(http.HandlerFunc(mirror))
	t.Cleanup(working.Close)
	broken := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	t.Cleanup(broken.Close)
	double := awsdouble.New(t, awsdouble.Options{})
	cloud, operator := httptest.NewServer(double), double.User("operator")
	t.Cleanup(cloud.Close)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script", RequireExplicitExec: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
		Condition: func(name string) (bool, error) {
			if name != "root" {
				return false, fmt.Errorf("unknown condition %q", name)
			}
			return os.Geteuid() == 0, nil
		},
		Setup: func(env *testscript.Env) error {
			env.Setenv("DROVER_HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("DROVER_CACHE", filepath.Join(env.WorkDir, "cache"))
			env.Setenv("DROVER_MIRROR", working.URL)
			env.Setenv("BROKEN_MIRROR", broken.URL)
			env.Setenv("AWS_ENDPOINT_URL", cloud.URL)
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			env.Setenv("OPERATOR_KEY", operator.AccessKeyID)
			env.Setenv("OPERATOR_SECRET", operator.SecretAccessKey)
			return nil
		},
	})
}
