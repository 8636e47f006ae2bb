package spec

import (
	"fmt"
	"io"
	"reflect"
	"regexp"
	"sync"
)

// The limits of a file. Below them, reading takes time and memory in proportion to its size.
const (
	// MaxFileSize is the most bytes in a cluster file.
	MaxFileSize = 1 << 20
	maxDepth    = 32
	// maxExpanded bounds the file with its aliases and poolDefaults written out, where each key and
	// value counts as its text plus nodeWeight.
	maxExpanded = 16 << 20
	nodeWeight  = 32
)

// Read parses, defaults and validates a cluster file, which messages call name. The error is
// Problems, unless r itself fails.
func Read(name string, r io.Reader) (*Cluster, error) {
	source, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	k := &checker{report: report{file: name}, refused: map[*node]bool{}, cloudConfigs: map[string]cloudConfig{}}
	doc := load(source, &k.report)
	if doc == nil {
		return nil, k.err()
	}
	// Other checks would only repeat that a placeholder is no number, id or name.
	before := len(k.problems)
	if refusePlaceholders(doc.root, &k.report); len(k.problems) > before {
		return nil, k.err()
	}
	root := inheritPoolDefaults(doc.root, &k.report)
	if root == nil {
		return nil, k.err()
	}
	k.target = k.findTarget(root)
	c := &Cluster{origin: origin{file: name, root: root}}
	k.decode(entry{key: "the file", at: root.at, value: root}, reflect.ValueOf(c).Elem(), rules{})
	k.checkCluster(c, root)
	if err := k.err(); err != nil {
		return nil, err
	}
	c.applySwitches()
	return c, nil
}

// checker decodes and validates one file.
type checker struct {
	report
	target TargetName // "" if the file selects none, or several
	// refused holds the values that already have a problem, so that one fault gives one message.
	refused map[*node]bool
	// cloudConfigs holds the verdict on each #cloud-config, which many pools may share.
	cloudConfigs map[string]cloudConfig
}

// refuse reports a problem with an entry's value.
func (k *checker) refuse(e entry, format string, args ...any) {
	k.refuseAt(e.valueAt(), e, format, args...)
}

// refuseKey reports a problem with an entry's key.
func (k *checker) refuseKey(e entry, format string, args ...any) {
	k.refuseAt(e.at, e, format, args...)
}

func (k *checker) refuseAt(at position, e entry, format string, args ...any) {
	k.refused[e.value] = true
	k.add(at, format, args...)
}

// given reports whether the file has the entry, and no fault has been found in it so far.
func (k *checker) given(e entry) bool { return e.value != nil && !k.refused[e.value] }

// sound reports whether the entries' decoded values, or else their defaults, can be relied on.
func (k *checker) sound(entries ...entry) bool {
	for _, e := range entries {
		if k.refused[e.value] {
			return false
		}
	}
	return true
}

// pattern returns a matcher for the whole of a text. It compiles on first use, to keep start-up fast.
func pattern(expr string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + expr + `)$`) })
	return func(text string) bool { return compiled().MatchString(text) }
}
