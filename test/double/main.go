package double

import (
	"flag"
	"runtime/debug"
	"testing"
)

// Main runs a package's tests with fewer garbage collections. The SDKs allocate much and keep little.
func Main(m *testing.M) {
	debug.SetGCPercent(400)
	m.Run()
}

// SampleFlags defines the flags that choose a Sample.
func SampleFlags() *Sample {
	sample := &Sample{}
	flag.IntVar(&sample.OneIn, "kill-one-in", 13, "kill commands at one point in this many; 1 is before and after every write")
	flag.IntVar(&sample.Seed, "kill-seed", 0, "shifts the points at which commands are killed")
	return sample
}
