package importer

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

// kubernetesVersion also matches that of a package, such as 1.34.3-1.1.
var kubernetesVersion = regexp.MustCompile(`^v?(1\.(\d+)(\.\d+)?)(-.*)?$`)

// Version carries over a version of Kubernetes, unless drover would have to run it and cannot.
func (s Section) Version(v *source.Value) {
	parts := kubernetesVersion.FindStringSubmatch(v.String())
	if parts == nil {
		s.Set("kubernetes", v)
		return
	}
	if minor, _ := strconv.Atoi(parts[2]); s.Target.Hosted() || minor >= component.OldestMinor && minor <= component.NewestMinor {
		s.Put("kubernetes", parts[1], v)
		return
	}
	supported := fmt.Sprintf("1.%d to 1.%d", component.OldestMinor, component.NewestMinor)
	s.Drop(fmt.Sprintf("is %s, and drover runs %s", parts[1], supported), v)
	s.place(s.at("kubernetes"), Scalar(spec.Placeholder("a version from "+supported)), v.At)
}
