package addon

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"helm.sh/helm/v4/pkg/chart/v2/loader"

	"github.com/drover-project/drover/internal/spec"
)

// maxFileSize bounds a manifest, a file of values and a chart's archive.
const maxFileSize = 16 << 20

func readAtMost(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("it is too large: the limit is %d MiB", limit>>20)
	}
	return data, err
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := readAtMost(file, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

var lineEnd = regexp.MustCompile(`\r\n?`)

// normalizeText converts to UTF-8 with LF line ends, which splitting YAML documents requires.
func normalizeText(name string, data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, fmt.Errorf("%s is not UTF-8 text; save it as that", name)
	}
	return lineEnd.ReplaceAll(text, []byte("\n")), nil
}

var lineNumber = regexp.MustCompile(`yaml: (?:unmarshal errors:\s+)?(line \d+)`)

// syntaxError keeps only the line number of a parser's error, since its message may quote a secret.
func syntaxError(name string, err error, want string) error {
	if match := lineNumber.FindStringSubmatch(err.Error()); match != nil {
		name += ", " + match[1] + ","
	}
	return fmt.Errorf("%s is not %s", name, want)
}

func readValues(path string) (spec.Values, error) {
	data, err := readFile(path)
	if err == nil {
		data, err = normalizeText(path, data)
	}
	if err != nil {
		return "", err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return "", fmt.Errorf("%s is empty, as a failed export leaves it; write {} for no values", path)
	}
	values, err := loader.LoadValues(bytes.NewReader(data))
	if err != nil {
		return "", syntaxError(path, err, "a YAML map of keys and values")
	}
	text, err := json.Marshal(values)
	return spec.Values(text), err
}

func (a *Addon) readPrivate(env func(string) (string, bool)) spec.Problems {
	for i, path := range a.ValuesFiles {
		values, err := readValues(a.file.Beside(path))
		if err != nil {
			return a.problem(fmt.Sprint("valuesFiles.", i), err)
		}
		a.private = values.Over(a.private)
	}
	for _, key := range slices.Sorted(maps.Keys(a.ValuesFromEnv)) {
		variable := a.ValuesFromEnv[key]
		text, set := env(variable)
		if !set {
			return a.problem("valuesFromEnv."+key, fmt.Errorf("the environment variable %s is empty or not set; set it, or use --skip-addons", variable))
		}
		if !utf8.ValidString(text) {
			return a.problem("valuesFromEnv."+key, fmt.Errorf("the environment variable %s is not UTF-8 text", variable))
		}
		value, _ := json.Marshal(text) // text always encodes
		for _, parent := range slices.Backward(spec.KeyPath(key)) {
			value, _ = json.Marshal(map[string]json.RawMessage{parent: value})
		}
		a.private = spec.Values(value).Over(a.private)
	}
	return nil
}

// lookupEnv treats an empty variable as missing, since CI systems pass an absent secret that way.
func lookupEnv(name string) (string, bool) { return os.Getenv(name), os.Getenv(name) != "" }

func (a *Addon) publicValues(cloud Cloud) spec.Values {
	if a.preset == nil {
		return a.Values
	}
	return a.Values.Over(a.presetValues(cloud))
}

// helmValues returns the preset's, the file's and the private values, merged for Helm.
func (a *Addon) helmValues(cloud Cloud) (values map[string]any, err error) {
	text, _ := a.private.Over(a.publicValues(cloud)).MarshalJSON()
	err = json.Unmarshal(text, &values)
	return values, err
}
