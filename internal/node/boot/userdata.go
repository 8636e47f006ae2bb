package boot

import (
	"bytes"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"
	"text/template"

	"github.com/drover-project/drover/internal/bundle"
)

//go:embed bootstrap.sh.tmpl
var bootstrapScript string

//go:embed login.sh.tmpl
var loginScript string

//go:embed announce.sh
var announceScript string

//go:embed bastion.sh
var bastionScript string

// ConntrackScript is shell commands that set, from now on, what the agent sets on a machine that it makes a node.
//
//go:embed conntrack.sh
var ConntrackScript string

// User is who drover logs in as, on machines that it reaches by SSH.
const User = "drover"

// No part can hold this line: the pool's is base64, and the others are drover's own.
const boundary = "==drover=="

// Part is one of the parts of user data.
type Part struct {
	Name, Kind string
	Body       []byte
	encoded    bool
}

// ScriptKind is the MIME type of a part that cloud-init runs.
const ScriptKind = "text/x-shellscript"

const scriptHeader = "#!/bin/sh\nset -eu\n"

const configKind = "text/cloud-config"

// UserData renders the cloud-init document that turns a stock machine into a node. fetch is
// provider.BootAccess.Fetch, and cloudInit is the pool's own, which may be empty. With no fetch, the
// provider puts the agent there itself, and the result is just the Config.
func UserData(config Config, agent bundle.File, fetch []string, cloudInit string, more ...Part) (string, error) {
	if len(fetch) == 0 {
		config.Start.Script = cloudInit
		encoded, err := json.Marshal(config)
		return string(encoded), err
	}
	config.HasCloudInit = cloudInit != ""
	script, err := renderBootstrap(config, agent, fetch)
	if err != nil {
		return "", fmt.Errorf("rendering user data: %w", err)
	}
	return CheckedDocument(cloudInit, append(more, Part{Name: "zz-drover", Kind: ScriptKind, Body: []byte(script)})...)
}

// CheckedDocument is a Document in which any runcmd entry that fails is an error of cloud-init.
func CheckedDocument(cloudInit string, own ...Part) (string, error) {
	parts := slices.Clone(own)
	if cloudInit != "" {
		parts = slices.Insert(parts, 0, UsersPart("cloudInit", cloudInit))
	}
	// cloud-init appends the entries of each part to those of the parts before it.
	followed := false
	for i, part := range slices.Backward(parts) {
		if part.Kind != configKind {
			continue
		}
		text, err := checkRuncmd(string(part.Body), followed)
		if err != nil {
			return "", fmt.Errorf("rendering %s: %w", part.Name, err)
		}
		parts[i].Body = []byte(text)
		followed = followed || strings.Contains(text, "runcmd")
	}
	return Document("", parts...)
}

// Document joins a pool's cloudInit, as it is, with other parts. It is for a group that its cloud
// would roll if a newer drover changed the user data.
func Document(cloudInit string, own ...Part) (string, error) {
	var document bytes.Buffer
	fmt.Fprintf(&document, "MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=%q\r\n\r\n", boundary)
	parts := multipart.NewWriter(&document)
	if err := parts.SetBoundary(boundary); err != nil {
		return "", err
	}
	// cloud-init runs scripts in the order of their file names, and calls a cloud-config's "runcmd".
	if cloudInit != "" {
		own = append([]Part{UsersPart("cloudInit", cloudInit)}, own...)
	}
	for _, part := range own {
		if err := addPart(parts, part); err != nil {
			return "", err
		}
	}
	err := parts.Close()
	return document.String(), err
}

// UsersPart is a script or a #cloud-config from the cluster file.
func UsersPart(name, text string) Part {
	part := Part{Name: name, Kind: ScriptKind, Body: []byte(text), encoded: true}
	if strings.HasPrefix(text, configHeader) {
		part.Kind = configKind
	}
	return part
}

func base64Lines(data []byte) (lines []byte) {
	for line := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, data), 76) {
		lines = fmt.Appendf(lines, "%s\r\n", line)
	}
	return lines
}

func addPart(parts *multipart.Writer, part Part) error {
	header := textproto.MIMEHeader{
		"Content-Type":              {part.Kind + `; charset="utf-8"`},
		"Content-Transfer-Encoding": {"7bit"},
		"Content-Disposition":       {fmt.Sprintf("attachment; filename=%q", part.Name)},
	}
	if part.Kind == configKind {
		// Otherwise a later part's runcmd would replace an earlier one's.
		header.Set("Merge-Type", "list(append)+dict(recurse_array)+str()")
	}
	if part.encoded {
		header.Set("Content-Transfer-Encoding", "base64")
		part.Body = base64Lines(part.Body)
	}
	body, err := parts.CreatePart(header)
	if err == nil {
		_, err = body.Write(part.Body)
	}
	return err
}

func renderBootstrap(config Config, agent bundle.File, fetch []string) (string, error) {
	encoded, err := json.Marshal(config)
	if err != nil {
		return "", err
	}
	var login string
	if config.SSHCA != "" {
		login, err = renderLogin(config.SSHCA)
		if err != nil {
			return "", err
		}
	}
	return render(bootstrapScript, struct {
		Config, Checksum, Login               string
		Fetch                                 []string
		Agent, ConfigPath, FirstBoot, Failure string
	}{
		Config: base64.StdEncoding.EncodeToString(encoded), Checksum: agent.SHA256, Fetch: FetchCommand(fetch, agent.SHA256), Login: login,
		Agent: AgentPath, ConfigPath: ConfigPath, FirstBoot: FirstBootPath, Failure: failurePrefix,
	})
}

// BastionUserData starts a machine that only forwards SSH. login is its start, and the only part whose change
// needs a new machine.
func BastionUserData(sshCA string) (userData, login string, err error) {
	script, err := renderLogin(sshCA)
	login = scriptHeader + script
	return login + announceScript + bastionScript, login, err
}

// LoginScript lets drover log in to a machine that runs no agent.
func LoginScript(sshCA string) (string, error) {
	script, err := renderLogin(sshCA)
	return scriptHeader + script + announceScript, err
}

// renderLogin lets anyone with a certificate from the SSH CA log in as User.
func renderLogin(sshCA string) (string, error) {
	return render(loginScript, struct{ User, CA, Prefix, HostKey string }{User, sshCA, hostKeyPrefix, HostKeyPath})
}

func render[T any](text string, values T) (string, error) {
	var out strings.Builder
	err := template.Must(template.New("").Funcs(template.FuncMap{"quote": ShellQuote}).Parse(text)).Execute(&out, values)
	return out.String(), err
}

// ShellQuote makes any text one word of a shell command.
func ShellQuote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
