package component

import "runtime/debug"

// stamped is the version that the linker sets. The Makefile and .goreleaser.yaml name this variable.
var stamped string

// DevelopmentVersion is the version of a build without version information.
const DevelopmentVersion = "devel"

// DroverVersion returns a semantic version with its "v", or DevelopmentVersion.
func DroverVersion() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return DevelopmentVersion
}
