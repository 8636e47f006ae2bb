package boot

import (
	_ "embed"
	"strings"
	"text/template"
)

// User is who drover logs in as, on machines that it reaches by SSH.
const User = "drover"

//go:embed login.sh.tmpl
var loginTemplate string

// loginScript admits whoever has a certificate from an SSH authority.
func loginScript(authority string) (string, error) {
	script, err := template.New("").Funcs(template.FuncMap{"quote": ShellQuote}).Parse(loginTemplate)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	err = script.Execute(&out, struct{ User, Authority, Prefix, HostKey string }{User, authority, hostKeyPrefix, HostKeyPath})
	return out.String(), err
}

// BastionUserData starts a machine that only passes SSH on.
func BastionUserData(authority string) (string, error) {
	script, err := loginScript(authority)
	return "#!/bin/sh\nset -eu\n" + script, err
}
