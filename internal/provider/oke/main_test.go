// The double's user then has a short key, since signing requests is otherwise the largest cost here.
//go:debug rsa1024min=0

package oke_test

import (
	"testing"

	"github.com/drover-project/drover/test/double"
)

var killSample = double.SampleFlags()

func TestMain(m *testing.M) { double.Main(m) }
