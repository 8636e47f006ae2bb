// Package usercert gives a person a certificate for a cluster, for a private key that never leaves
// them. They send a request, someone with the cluster's store signs it, and they install the grant
// that comes back. Requests and grants hold no secret, and neither is trusted.
package usercert

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// maxLength is what X.509 allows for a common name or an organisation.
	maxLength = 64
	// maxGroups keeps a request short enough for its signer to read all of it.
	maxGroups = 20
)

// Identity is who a certificate says that its holder is.
type Identity struct {
	Name   string
	Groups []string
}

// AdminGroups returns those of the groups that make the person an administrator.
func (id Identity) AdminGroups() []string {
	return slices.DeleteFunc(slices.Clone(id.Groups), func(group string) bool {
		return !isAdminGroup(group) && group != "kubeadm:cluster-admins"
	})
}

// FileName returns the name in a form that is one plain element of a path on any system.
func (id Identity) FileName() string {
	name := strings.Map(func(char rune) rune {
		if unicode.IsLetter(char) || unicode.IsDigit(char) || strings.ContainsRune("@.-+", char) {
			return char
		}
		return '_'
	}, id.Name)
	// These would be a hidden file, a flag and a device on Windows.
	if strings.HasPrefix(name, ".") || strings.HasPrefix(name, "-") || !filepath.IsLocal(name) {
		return "_" + name
	}
	return name
}

// check refuses an identity that is not a person's.
func (id Identity) check() error {
	if err := checkText("name", id.Name); err != nil {
		return err
	}
	// kubeadm gives the last name the API server's permission to run commands through any kubelet.
	if strings.HasPrefix(id.Name, "drover:") || id.Name == "kube-apiserver-kubelet-client" {
		return fmt.Errorf("the name %q is reserved for the cluster's own use", id.Name)
	}
	if len(id.Groups) > maxGroups {
		return fmt.Errorf("there are %d groups, and the most is %d", len(id.Groups), maxGroups)
	}
	for _, group := range id.Groups {
		if err := checkText("group", group); err != nil {
			return err
		}
	}
	return nil
}

func checkText(what, text string) error {
	switch length := utf8.RuneCountInString(text); {
	case length == 0 || length > maxLength:
		return fmt.Errorf("a %s has 1 to %d characters, not %d", what, maxLength, length)
	case !utf8.ValidString(text) || strings.ContainsFunc(text, func(char rune) bool { return !unicode.IsPrint(char) }):
		return fmt.Errorf("the %s %q has a control character or an invisible one", what, text)
	case text != strings.TrimSpace(text):
		// The API server passes names on in HTTP headers, where " system:masters" loses its space.
		return fmt.Errorf("the %s %q starts or ends with a space", what, text)
	case strings.HasPrefix(text, "system:"):
		return fmt.Errorf("the %s %q is reserved: those that start with system: belong to Kubernetes", what, text)
	}
	return nil
}
