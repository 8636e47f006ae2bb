package ocidouble

import (
	"crypto"
	"crypto/md5"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
)

const (
	userID  = "ocid1.user.oc1..aaaaaaaauser"
	maxSkew = 5 * time.Minute
)

type user struct {
	common.ConfigurationProvider
	key         *rsa.PrivateKey
	fingerprint string
}

// PrivateRSAKey avoids parsing the key for each request.
func (u user) PrivateRSAKey() (*rsa.PrivateKey, error) { return u.key, nil }

var onlyUser = sync.OnceValue(func() user {
	// Signing is most of a test's time, so the key is the shortest that Go's settings allow. OCI's least is 2048 bits.
	key, err := rsa.GenerateKey(rand.Reader, 512)
	if err != nil {
		key = must(rsa.GenerateKey(rand.Reader, 1024))
	}
	fingerprint := strings.ReplaceAll(fmt.Sprintf("% x", md5.Sum(must(x509.MarshalPKIXPublicKey(&key.PublicKey)))), " ", ":")
	return user{common.NewRawConfigurationProvider(Tenancy, userID, Region, fingerprint, "", nil), key, fingerprint}
})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// User returns the credentials of the one user, who may do anything.
func (c *Cloud) User() common.ConfigurationProvider { return onlyUser() }

// WriteConfig writes the user's key and a configuration file whose default profile names it.
func (c *Cloud) WriteConfig(dir string) (path string, err error) {
	u := onlyUser()
	path = filepath.Join(dir, "config")
	keyPath := filepath.Join(dir, "key.pem")
	key := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(u.key)})
	config := fmt.Appendf(nil, "[DEFAULT]\nuser=%s\nfingerprint=%s\ntenancy=%s\nregion=%s\nkey_file=%s\n", userID, u.fingerprint, Tenancy, Region, keyPath)
	return path, errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(keyPath, key, 0o600), os.WriteFile(path, config, 0o600))
}

func unauthenticated(format string, args ...any) {
	refuse(http.StatusUnauthorized, "NotAuthenticated", format, args...)
}

func (r *request) authenticate() {
	method := r.httpRequest.Method
	if r.action == "PutObject" || method != http.MethodPost && method != http.MethodPut {
		verify(r.httpRequest, 0)
		return
	}
	verify(r.httpRequest, 0, "content-length", "content-type", "x-content-sha256")
	if sum := sha256.Sum256(r.body); r.httpRequest.Header.Get("X-Content-Sha256") != base64.StdEncoding.EncodeToString(sum[:]) {
		unauthenticated("The body does not match x-content-sha256")
	}
}

var signatureField = regexp.MustCompile(`(\w+)="([^"]*)"`)

// verify checks a signature, which lasts for life and must cover the usual headers and those given.
func verify(httpRequest *http.Request, life time.Duration, covered ...string) {
	text, signed := strings.CutPrefix(httpRequest.Header.Get("Authorization"), "Signature ")
	fields := map[string]string{}
	for _, match := range signatureField.FindAllStringSubmatch(text, -1) {
		fields[match[1]] = match[2]
	}
	if !signed || fields["algorithm"] != "rsa-sha256" {
		unauthenticated("The request is not signed with rsa-sha256")
	}
	if fields["keyId"] != Tenancy+"/"+userID+"/"+onlyUser().fingerprint {
		unauthenticated("The key %s is unknown", fields["keyId"])
	}
	headers, dateHeader := strings.Fields(strings.ToLower(fields["headers"])), "date"
	if httpRequest.Header.Get("X-Date") != "" {
		dateHeader = "x-date"
	}
	for _, name := range append(covered, dateHeader, "(request-target)", "host") {
		if !slices.Contains(headers, name) {
			unauthenticated("The signature does not cover %s", name)
		}
	}
	date, err := http.ParseTime(httpRequest.Header.Get(dateHeader))
	if err != nil || time.Until(date) > maxSkew || time.Since(date) > life+maxSkew {
		unauthenticated("The date %q is outside the allowed clock skew", httpRequest.Header.Get(dateHeader))
	}
	var lines []string
	for _, name := range headers {
		content := httpRequest.Header.Get(name)
		switch name {
		case "(request-target)":
			content = strings.ToLower(httpRequest.Method) + " " + httpRequest.URL.RequestURI()
		case "host":
			content = httpRequest.Host
		case "content-length":
			content = strconv.FormatInt(httpRequest.ContentLength, 10)
		}
		lines = append(lines, name+": "+content)
	}
	sum := sha256.Sum256([]byte(strings.Join(lines, "\n")))
	signature, err := base64.StdEncoding.DecodeString(fields["signature"])
	if err != nil || rsa.VerifyPKCS1v15(&onlyUser().key.PublicKey, crypto.SHA256, sum[:], signature) != nil {
		unauthenticated("The signature does not match the request")
	}
}
