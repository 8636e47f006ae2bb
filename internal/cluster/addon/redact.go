package addon

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/spec"
)

// Shorter numbers are not hidden, since that would make messages unreadable.
const minSecretDigits = 4

// AddSecrets adds the private values of the file's add-ons. The error names those that cannot be read here.
func AddSecrets(to *redact.Secrets, file *spec.Cluster) (err error) {
	for _, name := range slices.Sorted(maps.Keys(file.Addons)) {
		a := resolve(file, name, LoadOptions{})
		// One variable that is missing must not keep the others from being hidden.
		unread := slices.Concat(a.readSource(), a.readPrivate(func(variable string) (string, bool) {
			text, set := lookupEnv(variable)
			if !set {
				err = errors.Join(err, fmt.Errorf("add-on %s: %s is not set", name, variable))
			}
			return text, true
		}))
		a.addSecrets(to)
		if len(unread) > 0 {
			err = errors.Join(err, unread)
		}
	}
	return err
}

// addSecrets adds the private values, which messages from Helm, the API or a container may quote.
func (a *Addon) addSecrets(to *redact.Secrets) {
	var values any
	decoder := json.NewDecoder(strings.NewReader(string(a.private)))
	decoder.UseNumber()
	if decoder.Decode(&values) == nil {
		addValues(to, values)
	}
	for _, o := range a.objects {
		if isSecret(o) {
			addValues(to, o.Object["stringData"])
			encoded, _ := o.Object["data"].(map[string]any)
			for _, value := range encoded {
				text, _ := value.(string)
				plain, _ := base64.StdEncoding.DecodeString(text)
				addValues(to, []any{text, string(plain)})
			}
		}
	}
}

func addValues(to *redact.Secrets, value any) {
	switch value := value.(type) {
	case map[string]any:
		for _, inner := range value {
			addValues(to, inner)
		}
	case []any:
		for _, inner := range value {
			addValues(to, inner)
		}
	case json.Number:
		if number, _ := value.Float64(); len(value) >= minSecretDigits {
			to.Add(string(value))
			to.Add(strconv.FormatFloat(number, 'g', -1, 64))
		}
	case string:
		to.Add(value)
	}
}
