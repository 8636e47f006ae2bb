package aws_test

import (
	"testing"

	"github.com/drover-project/drover/test/double"
)

var killSample = double.SampleFlags()

func TestMain(m *testing.M) { double.Main(m) }
