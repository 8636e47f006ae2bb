package awsdouble

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"net/http"
	"strconv"
	"strings"
)

const (
	checksumPrefix = "X-Amz-Checksum-"
	nvmePolynomial = 0x9a6c9329ac4bc9b5
)

var checksums = map[string]func() hash.Hash{
	"Content-Md5":                md5.New,
	checksumPrefix + "Crc32":     func() hash.Hash { return crc32.NewIEEE() },
	checksumPrefix + "Crc32c":    func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) },
	checksumPrefix + "Crc64nvme": func() hash.Hash { return crc64.New(crc64.MakeTable(nvmePolynomial)) },
	checksumPrefix + "Sha1":      sha1.New,
	checksumPrefix + "Sha256":    sha256.New,
}

// prepareS3 decodes and hashes the body, which may be large.
func prepareS3(r *request) {
	sent := r.httpRequest.Header.Clone()
	switch claim := sent.Get("X-Amz-Content-Sha256"); {
	case claim == "STREAMING-UNSIGNED-PAYLOAD-TRAILER":
		r.body = unchunk(r.body, sent)
	case strings.HasPrefix(claim, "STREAMING-"):
		unmodelled("the payload encoding %s", claim)
	case r.action == "PutObject" && r.httpRequest.ContentLength < 0:
		code{411, "MissingContentLength"}.refuse("The Content-Length header is required")
	case !oneOf(claim, "", unsignedPayload) && claim != digest(r.body):
		refuse("XAmzContentSHA256Mismatch", "The body does not match x-amz-content-sha256")
	}

	upload := &object{data: r.body, header: http.Header{"Content-Type": {"binary/octet-stream"}}, checksums: http.Header{}}
	for name, values := range sent {
		switch {
		case checksums[name] != nil:
			sum := checksums[name]()
			sum.Write(r.body)
			if base64.StdEncoding.EncodeToString(sum.Sum(nil)) != values[0] {
				refuse("BadDigest", "The body does not match %s", name)
			}
			if name != "Content-Md5" {
				upload.checksums[name] = values
			}
		case oneOf(name, "Content-Type", "Cache-Control", "Content-Disposition") || strings.HasPrefix(name, "X-Amz-Meta-"):
			upload.header[name] = values
		case oneOf(name, "X-Amz-Copy-Source", "X-Amz-Tagging") || strings.HasPrefix(name, checksumPrefix) && name != checksumPrefix+"Mode":
			unmodelled("the header %s", name)
		}
	}
	if r.action != "PutObject" {
		return
	}
	r.upload = upload
	if sent.Get(encryptionHeader) != "aws:kms" {
		sum := md5.Sum(r.body)
		upload.etag = hex.EncodeToString(sum[:])
	}
}

// unchunk decodes aws-chunked in place, and adds its trailers to the headers.
func unchunk(body []byte, header http.Header) []byte {
	data, crlf := body[:0], []byte("\r\n")
	for {
		line, rest, _ := bytes.Cut(body, crlf)
		size, err := strconv.ParseUint(string(line), 16, 31)
		if err != nil || int(size)+len(crlf) > len(rest) {
			refuse("IncompleteBody", "The aws-chunked body is cut short")
		}
		if size == 0 {
			body = rest
			break
		}
		data, body = append(data, rest[:size]...), rest[int(size)+len(crlf):]
	}
	for _, trailer := range strings.Fields(string(body)) {
		name, value, _ := strings.Cut(trailer, ":")
		header.Set(name, value)
	}
	if header.Get("X-Amz-Decoded-Content-Length") != strconv.Itoa(len(data)) {
		refuse("IncompleteBody", "The body does not have the length in x-amz-decoded-content-length")
	}
	return data
}
