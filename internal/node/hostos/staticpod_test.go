package hostos

import "testing"

func TestRestartsAreCountedByNumber(t *testing.T) {
	for _, c := range []struct {
		logs     []string
		oldest   string
		restarts int
	}{
		{nil, "", 0},
		{[]string{"etcd/0.log", "etcd/1.log"}, "etcd/0.log", 1},
		{[]string{"etcd/10.log", "etcd/11.log"}, "etcd/10.log", 11},
		{[]string{"etcd/10.log", "etcd/9.log", "etcd/other.log"}, "etcd/9.log", 10},
	} {
		oldest, restarts := countRestarts(c.logs)
		if oldest != c.oldest || restarts != c.restarts {
			t.Errorf("%q: got %q and %d", c.logs, oldest, restarts)
		}
	}
}
