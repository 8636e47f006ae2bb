package yamlpos

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Unmarshaler is a type that decodes itself.
type Unmarshaler interface {
	DecodeYAML(k *Checker, e Entry)
}

// Defaulter is a struct with defaults. They are set before its keys are decoded, so that an
// explicit 0 or false replaces them like any other value.
type Defaulter interface {
	SetDefaults()
}

// Describer is a scalar type that can say what it expects, such as "a count or a percentage".
type Describer interface {
	Expected() string
}

// Decode fills v from an entry's value, within the limits of f. After a problem it leaves that part
// of v unchanged, and continues. The YAML library's decoder is not used, since it has no columns and
// guesses types from the text, where here the Go type decides.
func (k *Checker) Decode(e Entry, v reflect.Value, f Field) {
	if !k.Given(e) {
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if custom, ok := v.Addr().Interface().(Unmarshaler); ok {
		custom.DecodeYAML(k, e)
		return
	}
	_, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
	switch {
	case v.Kind() == reflect.Struct && !isText:
		k.decodeStruct(e, v)
	case v.Kind() == reflect.Map:
		k.decodeMap(e, v)
	case v.Kind() == reflect.Slice:
		k.decodeList(e, v)
	case e.Kind == Null:
		k.Refuse(e, "%s has no value; %s", Label(e.Key), adviseOnNull(e, v, f))
	case e.Kind != Scalar:
		k.Refuse(e, "%s must be %s, not %s", Label(e.Key), expected(v), e.Describe())
	default:
		if err := setScalar(v, e.Node, f); err != nil {
			k.Refuse(e, "%s cannot be %s: %v", Label(e.Key), Quote(e.Text), err)
		}
	}
}

// HasKind reports whether the value is of a kind, or is null, which reads as an empty map or list.
func (k *Checker) HasKind(e Entry, kind Kind, want string) bool {
	if e.Kind != kind && e.Kind != Null {
		k.Refuse(e, "%s must be %s, not %s", Label(e.Key), want, e.Describe())
		return false
	}
	return true
}

func (k *Checker) decodeStruct(e Entry, v reflect.Value) {
	if d, ok := v.Addr().Interface().(Defaulter); ok {
		d.SetDefaults()
	}
	if k.DecodeStruct != nil {
		k.DecodeStruct(e, v)
		return
	}
	k.EachField(e, v.Type(), func(child Entry, f Field) { k.Decode(child, v.FieldByIndex(f.Index), f) })
}

// EachField calls decode for each key of a map that the struct type has, and reports the keys that
// are unknown or missing.
func (k *Checker) EachField(e Entry, t reflect.Type, decode func(Entry, Field)) {
	if !k.HasKind(e, Map, "a map of keys and values") {
		return
	}
	fields := k.Fields(t)
	misspelt := map[string]bool{}
	for _, child := range e.Entries {
		switch f, known := FindField(fields, child.Key); {
		case !k.Given(child):
		case !known:
			meant, advice := k.suggestKey(child.Key, fields)
			misspelt[meant] = true
			k.RefuseKey(child, "unknown key %s%s", Quote(child.Key), advice)
		default:
			decode(child, f)
		}
	}
	for _, f := range fields {
		if f.Required && !e.Has(f.Key) && !misspelt[f.Key] {
			needed := f.Key
			if len(f.Enum) == 1 {
				needed = Quote(f.Key + ": " + f.Enum[0])
			}
			k.Report(e.At, "%s needs %s", e.Key, needed)
		}
	}
}

func (k *Checker) decodeMap(e Entry, v reflect.Value) {
	if !k.HasKind(e, Map, "a map of keys and values") || len(e.Entries) == 0 {
		return
	}
	v.Set(reflect.MakeMapWithSize(v.Type(), len(e.Entries)))
	for _, child := range e.Entries {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		// JSON quotes every key, numbers too.
		if err := setScalar(key, &Node{Text: child.Key}, Field{}); err != nil {
			k.RefuseKey(child, "a key of %s cannot be %s: %v", Label(e.Key), Quote(child.Key), err)
			continue
		}
		k.Decode(child, value, Field{})
		v.SetMapIndex(key, value)
	}
}

func (k *Checker) decodeList(e Entry, v reflect.Value) {
	if !k.HasKind(e, List, "a list, such as [a, b]") || len(e.Items) == 0 {
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(e.Items), len(e.Items)))
	for i := range e.Items {
		k.Decode(e.Item(i), v.Index(i), Field{})
	}
}

// setScalar parses a scalar as v's type. Its error says what to write instead.
func setScalar(v reflect.Value, n *Node, f Field) error {
	if v.Kind() == reflect.String {
		if len(f.Enum) > 0 && !slices.Contains(f.Enum, n.Text) {
			return fmt.Errorf("write %s", OneOf(f.Enum))
		}
		v.SetString(n.Text)
		return nil
	}
	var err error
	switch target := v.Addr().Interface().(type) {
	case *bool:
		*target, err = parseBool(n)
	case *int:
		lowest, highest := f.bounds()
		*target, err = parseNumber(n, lowest, highest)
	case *uint16:
		var port int
		port, err = parseNumber(n, 1, math.MaxUint16)
		*target = uint16(port)
	case *netip.Prefix:
		*target, err = ParseRange(n.Text)
	case *time.Duration:
		*target, err = ParseDuration(n.Text)
	case encoding.TextUnmarshaler:
		err = target.UnmarshalText([]byte(n.Text))
	default:
		panic("yamlpos: no decoder for " + v.Type().String())
	}
	return err
}

func parseBool(n *Node) (bool, error) {
	text := strings.ToLower(n.Text)
	switch {
	case text != "true" && text != "false":
		return false, errors.New("write true or false")
	case n.Quoted:
		return false, errors.New("write true or false, without quotes")
	}
	return text == "true", nil
}

func parseNumber(n *Node, lowest, highest int) (int, error) {
	number, err := strconv.Atoi(n.Text)
	switch {
	case err != nil && !errors.Is(err, strconv.ErrRange):
		return 0, errors.New("write a whole number")
	case number < lowest:
		return 0, fmt.Errorf("the least is %d", lowest)
	case number > highest || err != nil:
		return 0, fmt.Errorf("the most is %d", highest)
	case n.Text != strconv.Itoa(number): // To some YAML readers 010 is eight.
		return 0, errors.New("write a whole number with no leading zero or plus sign")
	case n.Quoted:
		return 0, errors.New("write the number without quotes")
	}
	return number, nil
}

// ParseDuration parses a duration that is not negative. Its error says what to write instead.
func ParseDuration(text string) (time.Duration, error) {
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return 0, fmt.Errorf("write days as hours: %dh", days*24)
	}
	parsed, err := time.ParseDuration(text)
	if err != nil {
		return 0, errors.New("write a duration with its unit, such as 90s, 10m or 1h30m")
	}
	if parsed < 0 {
		return 0, errors.New("a duration cannot be negative")
	}
	return parsed, nil
}

// RangePlaceholder stands in a starter file for a range that only its user knows.
const RangePlaceholder = "YOUR-ADDRESS/32"

// ParseRange parses an IPv4 range in CIDR form. Its error says what to write instead.
func ParseRange(text string) (netip.Prefix, error) {
	if text == RangePlaceholder {
		return netip.Prefix{}, errors.New("replace this placeholder with the public address that you connect from, such as 203.0.113.7/32")
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		if addr, err := netip.ParseAddr(text); err == nil && addr.Is4() {
			return netip.Prefix{}, fmt.Errorf("a range needs a prefix length; this one address is %s/32", addr)
		}
		return netip.Prefix{}, errors.New("write an IPv4 range in CIDR form, such as 10.0.0.0/16")
	}
	if !prefix.Addr().Is4() {
		return netip.Prefix{}, errors.New("only IPv4 is supported")
	}
	if prefix != prefix.Masked() {
		return netip.Prefix{}, fmt.Errorf("a range starts at its first address; did you mean %s?", prefix.Masked())
	}
	return prefix, nil
}

// expected names v's type in a message.
func expected(v reflect.Value) string {
	switch value := v.Interface().(type) {
	case Describer:
		return value.Expected()
	case bool:
		return "true or false"
	case int, uint16:
		return "a whole number"
	case netip.Prefix:
		return "a range such as 10.0.0.0/16"
	case time.Duration:
		return "a duration such as 90s"
	}
	return "text"
}

func adviseOnNull(e Entry, v reflect.Value, f Field) string {
	switch {
	case v.Kind() != reflect.String:
		return "write " + expected(v) + ", or leave it out"
	case e.Text != "":
		return "YAML reads " + Quote(e.Text) + " as nothing unless it is quoted"
	case f.Tag.Get("ifnull") != "":
		return f.Tag.Get("ifnull")
	}
	return `write one ("" is empty text), or leave it out`
}

// AsJSON converts a value that no Go type describes. Scalars get the types that YAML gives them.
func (k *Checker) AsJSON(n *Node) (text json.RawMessage) {
	switch n.Kind {
	case Null:
		return json.RawMessage("null")
	case List:
		items := make([]json.RawMessage, len(n.Items))
		for i, item := range n.Items {
			items[i] = k.AsJSON(item)
		}
		text, _ = json.Marshal(items)
	case Map:
		fields := make(map[string]json.RawMessage, len(n.Entries))
		for _, e := range n.Entries {
			fields[e.Key] = k.AsJSON(e.Node)
		}
		text, _ = json.Marshal(fields)
	case Scalar:
		return k.scalarAsJSON(n)
	}
	return text
}

var isYAML11Boolean = Pattern(`[yYnN]|[yY]es|YES|[nN]o|NO|[oO]n|ON|[oO]ff|OFF`)

func (k *Checker) scalarAsJSON(n *Node) (text json.RawMessage) {
	plain := &yaml.Node{Kind: yaml.ScalarNode, Value: n.Text}
	var whole int64
	var fraction float64
	switch tag := plain.ShortTag(); {
	case n.Quoted:
	case isYAML11Boolean(n.Text):
		k.Report(n.At, "%s is text to some YAML readers and a boolean to others; write true or false, or quote it", n.Text)
	case tag == "!!bool":
		text, _ = json.Marshal(n.Text[0] == 't' || n.Text[0] == 'T')
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(n.Text)):
		text = json.RawMessage(n.Text)
	case tag == "!!int" && plain.Decode(&whole) == nil: // such as the mode 0644
		text, _ = json.Marshal(whole)
	case tag == "!!float" && strings.Contains(n.Text, ".") && plain.Decode(&fraction) == nil:
		text, _ = json.Marshal(fraction) // JSON has no infinity, which stays text
	}
	if text == nil {
		text, _ = json.Marshal(n.Text)
	}
	return text
}
