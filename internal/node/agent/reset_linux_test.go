package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestVolumesAreUnmountedAndTheHostsOwnDisksAreNot(t *testing.T) {
	disk, err := filepath.EvalSymlinks(t.TempDir())
	link := filepath.Join(disk, "link")
	if err != nil || os.Symlink(disk, link) != nil {
		t.Fatal(err)
	}
	var table strings.Builder
	for _, point := range []string{"/", disk, disk + "2/other", disk + `/pods/1/my\040volume`, disk + "/pods/1/sub", "/run/netns/theirs", "/run/netns/cni-1"} {
		table.WriteString("36 35 98:0 / " + point + " rw - ext4 /dev/sdb rw\n")
	}
	want := []string{"/run/netns/cni-1", disk + "/pods/1/sub", disk + "/pods/1/my volume"}
	if got := mountsIn(table.String(), []string{link}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
