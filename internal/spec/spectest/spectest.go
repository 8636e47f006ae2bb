// Package spectest reads cluster files in tests, most of which cannot import package cli for its
// list of providers.
package spectest

import (
	"errors"
	"io"
	"strings"
	"testing"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	localconfig "github.com/drover-project/drover/internal/provider/local/config"
	metalconfig "github.com/drover-project/drover/internal/provider/metal/config"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/spec"
)

// Providers are the built-in providers' parts of the file.
var Providers = spec.Providers{localconfig.Provider, awsconfig.AWSProvider, awsconfig.EKSProvider, okeconfig.Provider, metalconfig.Provider}

// Read reads a file for any of them.
func Read(name string, r io.Reader) (*spec.Cluster, error) { return Providers.Read(name, r) }

// MustRead reads a file that must be valid.
func MustRead(t testing.TB, file string) *spec.Cluster {
	t.Helper()
	c, err := Read("c.yaml", strings.NewReader(file))
	if err != nil {
		t.Fatalf("refused:\n%v\nthe file:\n%s", err, file)
	}
	return c
}

// Refused checks that a file has exactly these problems, each as "line:column: part of the message".
func Refused(t *testing.T, file string, want ...string) {
	t.Helper()
	_, err := Read("c.yaml", strings.NewReader(file))
	var problems spec.Problems
	ok := errors.As(err, &problems) && len(problems) == len(want)
	for i := 0; ok && i < len(want); i++ {
		at, part, _ := strings.Cut(want[i], " ")
		ok = strings.HasPrefix(problems[i].Error(), "c.yaml:"+at+" ") && strings.Contains(problems[i].Message, part)
	}
	if !ok {
		t.Errorf("the file:\n%.400s\ngot:  %.2000v\nwant: %s", file, err, strings.Join(want, "\n"))
	}
}
