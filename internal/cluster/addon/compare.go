package addon

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/provider/resource"
)

type objectSet map[ref]object

// maxListed is how many new objects of one kind a short plan names.
const maxListed = 3

// compareObjects lists the access that is granted or revoked, the objects that come or go, and the keys that change.
func compareObjects(before, after objectSet, showValues bool) []resource.Value {
	both := maps.Clone(before)
	maps.Copy(both, after)
	refs := slices.SortedFunc(maps.Keys(both), func(a, b ref) int { return strings.Compare(a.String(), b.String()) })
	type movement struct {
		kind  string
		added bool
	}
	counts := map[movement]int{}
	for _, r := range refs {
		if before[r] == nil || after[r] == nil {
			counts[movement{r.kind.Kind, before[r] == nil}]++
		}
	}
	var values []resource.Value
	for _, r := range refs {
		grants := compareGrants(r, before[r], after[r])
		values = append(values, grants...)
		if before[r] != nil && after[r] != nil {
			values = append(values, changedKeys(r, before[r], after[r], showValues)...)
			continue
		}
		if len(grants) > 0 && r.kind.Group == rbacGroup {
			continue
		}
		value := resource.Value{Name: r.kind.Kind, Old: r.path()}
		if before[r] == nil {
			value.Old, value.New = "", value.Old
		}
		if count := counts[movement{r.kind.Kind, before[r] == nil}]; count > maxListed {
			value.Summary = fmt.Sprint(count, " objects")
		}
		values = append(values, value)
	}
	return values
}

func (r ref) path() string { return strings.TrimPrefix(r.namespace+"/"+r.name, "/") }

// shownKeys end the paths whose values a plan may have. A chart can put a secret in almost any other string or number.
var shownKeys = []string{
	".image", ".replicas", ".minAvailable", ".maxUnavailable", ".port", ".targetPort", ".containerPort", ".nodePort", ".hostPort",
	".requests.cpu", ".requests.memory", ".requests.storage", ".limits.cpu", ".limits.memory", "spec.type", ".serviceAccountName",
	".labels.helm.sh/chart", ".labels.app.kubernetes.io/version",
}

// changedKeys gives a key whose values are not shown as both Old and New.
func changedKeys(r ref, before, after object, showValues bool) (values []resource.Value) {
	depth := 0
	if r.kind == crdKind {
		// A schema has thousands of keys.
		depth = 4
	}
	compareKeys("", before.Object, after.Object, depth, func(path string, from, to any) {
		key, _, _ := strings.Cut(strings.ReplaceAll(path, "[", "."), ".")
		if key == "status" || r.kind.Group == rbacGroup && slices.Contains(grantKeys, key) {
			return
		}
		mayShow := showValues && !isSecret(after) && key != "data" && key != "binaryData"
		describe := func(value any) string {
			switch value.(type) {
			case nil:
				return ""
			case map[string]any, []any:
				return path
			}
			_, isSwitch := value.(bool)
			if mayShow && (isSwitch || slices.ContainsFunc(shownKeys, func(end string) bool { return strings.HasSuffix(path, end) })) {
				return fmt.Sprint(path, ": ", value)
			}
			return path
		}
		values = append(values, resource.Value{Name: r.String(), Old: describe(from), New: describe(to)})
	})
	return values
}

// compareKeys reports each key that differs, at most depth levels down unless that is 0. A value is nil where its key is absent.
func compareKeys(path string, before, after any, depth int, report func(path string, before, after any)) {
	if reflect.DeepEqual(before, after) {
		return
	}
	from, fromHasKeys := childrenOf(before)
	to, toHasKeys := childrenOf(after)
	if !fromHasKeys || !toHasKeys || depth == 1 {
		report(path, before, after)
		return
	}
	keys := slices.Concat(slices.Collect(maps.Keys(from)), slices.Collect(maps.Keys(to)))
	slices.Sort(keys)
	differs := false
	for _, key := range slices.Compact(keys) {
		differs = differs || !reflect.DeepEqual(from[key], to[key])
		compareKeys(strings.TrimPrefix(path+key, "."), from[key], to[key], depth-1, report)
	}
	if !differs && len(keys) > 0 && reflect.TypeOf(before).Kind() == reflect.Slice {
		// Only the order of its items has changed.
		report(path, before, after)
	}
}

// childrenOf has a map's values by ".KEY", and the maps of a list by "[NAME]" or "[INDEX]".
func childrenOf(value any) (children map[string]any, hasKeys bool) {
	children = map[string]any{}
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			children["."+key] = inner
		}
		return children, true
	case []any:
		for i, item := range value {
			fields, isMap := item.(map[string]any)
			if !isMap {
				return nil, false
			}
			name, _ := fields["name"].(string)
			if children["["+name+"]"] != nil {
				name = ""
			}
			children["["+cmp.Or(name, fmt.Sprint(i))+"]"] = item
		}
		return children, true
	}
	return nil, false
}
