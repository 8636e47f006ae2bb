package boot

import (
	"encoding/base64"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
)

type part struct{ name, kind, body string }

// partsOf renders user data, and reads it back as a mail reader would.
func partsOf(t *testing.T, config Config, agent bundle.File, fetch []string, cloudInit string) (parts []part) {
	t.Helper()
	document, err := UserData(config, agent, fetch, cloudInit)
	must(t, err)
	message, err := mail.ReadMessage(strings.NewReader(document))
	must(t, err)
	kind, parameters, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	if err != nil || kind != "multipart/mixed" {
		t.Fatalf("the document is %q: %v", kind, err)
	}
	for reader := multipart.NewReader(message.Body, parameters["boundary"]); ; {
		next, err := reader.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped one means a document that is cut short
			return parts
		}
		must(t, err)
		var content io.Reader = next
		if next.Header.Get("Content-Transfer-Encoding") == "base64" {
			content = base64.NewDecoder(base64.StdEncoding, next)
		}
		body, err := io.ReadAll(content)
		must(t, err)
		kind, _, err := mime.ParseMediaType(next.Header.Get("Content-Type"))
		must(t, err)
		parts = append(parts, part{next.FileName(), kind, string(body)})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCloudInitSurvivesByteForByteAndRunsFirst(t *testing.T) {
	const script, config = "text/x-shellscript", "text/cloud-config"
	for _, want := range []part{
		{"no last newline", script, "#!/bin/sh\necho hello"},
		{"the boundary", script, "#!/bin/sh\n--" + boundary + "\r\nContent-Type: text/x-shellscript\r\n\r\nid\n--" + boundary + "--\n"},
		{"shell and template syntax", script, "#!/bin/sh\n'\"`id` $(id) {{.Agent}} %s \\\nEOF\n"},
		{"Unicode and stray space", script, "#!/bin/sh\n# grüße 世界\u2028 \t\r\n\n\n"},
		{"a long line", script, "#!/bin/sh\n#" + strings.Repeat("x", 60_000)},
		{"a cloud-config", config, "#cloud-config\r\nruncmd: [[echo, \"=3D\"]]\r\n"},
	} {
		t.Run(want.name, func(t *testing.T) {
			parts := partsOf(t, Config{}, bundle.File{}, []string{"fetch"}, want.body)
			if len(parts) != 2 || parts[0].kind != want.kind || parts[0].body != want.body {
				t.Fatalf("got parts %.300q", parts)
			}
			// cloud-init orders scripts by name, and names a cloud-config's "runcmd".
			if last := parts[1].name; last <= parts[0].name || last <= "runcmd" {
				t.Errorf("%s would not run after the pool's own commands", last)
			}
		})
	}
}

func TestUserDataIsTheSameEachTime(t *testing.T) {
	fetch := []string{"fetch", "store/"}
	render := func() string {
		document, err := UserData(Config{Pool: "web"}, bundle.File{SHA256: "abc"}, fetch, "#!/bin/sh\n")
		must(t, err)
		return document
	}
	if first, second := render(), render(); first != second {
		t.Errorf("first:\n%s\nsecond:\n%s", first, second)
	}
}
