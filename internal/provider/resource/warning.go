package resource

import (
	"net/netip"
	"regexp"
	"strings"
	"sync"
)

// The warnings of a Value.
const (
	OpenToAll     = "open to the whole internet"
	OpenToMany    = "open to much of the internet"
	Administrator = "administrator"
)

// Anyone stands for every principal or address, where a setting has no range that says so.
const Anyone = "anyone"

// administrator matches the names and statements that allow everything, or allow granting oneself everything.
var administrator = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\b(?:AdministratorAccess|PowerUserAccess|IAMFullAccess|AmazonEKSClusterAdminPolicy|system:masters)\b` +
		`|(?:^|[\s,])cluster-admin(?:$|[\s,])|(?i:manage all-resources)|(?:^|: )allow (?:all but |(?:\S+, )*(?:iam:|\*:)?\*[ ,])|(?:^|[:;] )\* on (?:\S+, )*\*(?:$|[,;])`)
})

// warningOf says why a reviewer should look twice at a setting that gives access.
func warningOf(setting Setting) string {
	if !setting.Access {
		return ""
	}
	if administrator().MatchString(setting.Text) {
		return Administrator
	}
	words := strings.FieldsFunc(setting.Text, func(r rune) bool { return strings.ContainsRune(" \n,;={}\"'", r) })
	for _, word := range words {
		// Two halves of the internet are as open as the whole, and no private range is larger than a /7.
		switch prefix, err := netip.ParsePrefix(word); {
		case word == Anyone, err == nil && prefix.Bits() == 0:
			return OpenToAll
		case err == nil && prefix.Bits() < 8 && !prefix.Addr().IsPrivate():
			return OpenToMany
		}
	}
	return ""
}
