package redact

import "testing"

func TestSecretsInAScriptAreHiddenOutsideTheirLines(t *testing.T) {
	var secrets Secrets
	secrets.AddScript("#!/bin/sh\nset -ex\nPHRASE='open sesame'\nenrol --with k3y-0f-ours\ncurl https://me:letmein@mirror\nsystemctl restart containerd\n")
	for text, want := range map[string]string{
		"+ echo open sesame":                     "+ echo [hidden]",
		"enrol: k3y-0f-ours is refused":          "enrol: [hidden] is refused",
		"as me:letmein":                          "as [hidden]",
		"+ systemctl restart containerd":         "+ [hidden]",
		"/bin/sh: containerd failed; set -ex is": "/bin/sh: containerd failed; set -ex is",
	} {
		if got := secrets.Hide(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestCredentialPatternsAreHidden(t *testing.T) {
	for text, want := range map[string]string{
		"a -----BEGIN EC PRIVATE KEY-----\nMHcC+/\nAQ==\n-----END EC PRIVATE KEY----- b": "a [hidden] b",
		`{"k": "-----BEGIN PRIVATE KEY-----\nMHcC\ncut"}`:                                `{"k": "[hidden]"}`,
		"client-key-data: LS0tLS1CRUdJTiBQUklW==":                                        "client-key-data: [hidden]",
		"with eyJhbGciOiJS.eyJhdWQiOlsi.c2ln failed":                                     "with [hidden] failed",
		"GET https://me:pw@host/a?X-Amz-Signature=0a1b&b=c":                              "GET https://[hidden]@host/a?X-Amz-Signature=[hidden]&b=c",
		`{"token": "abc", "m": "DB_PASSWORD=\"x y\""}`:                                   `{"token": "[hidden]", "m": "DB_PASSWORD=\"[hidden] y\""}`,
		"Authorization: Bearer 0123456789abcdef":                                         "Authorization: Bearer [hidden]",
		"failed to fetch token: https://10.0.0.1:6443/a@b is down":                       "failed to fetch token: https://10.0.0.1:6443/a@b is down",
	} {
		if got := Credentials(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestKnownSecretsThatOverlapAPatternAreFullyHidden(t *testing.T) {
	var secrets Secrets
	secrets.Add("Xy7&kQ9zLm")
	secrets.Add("password")
	if got, want := secrets.Scrub("token=Xy7&kQ9zLm password=unlisted"), "token=[hidden] [hidden]=[hidden]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
