package main

import (
	"fmt"
	"io"
	"regexp"
	"runtime"
	"time"
)

// private matches an account's id and IPv4 addresses, which a public bug should not have.
var private = regexp.MustCompile(`\b\d{12}\b|\b\d{1,3}(\.\d{1,3}){3}\b`)

// writeReport writes Markdown.
func (t *trial) writeReport(w io.Writer) {
	fmt.Fprintf(w, "\n`make cloud-check` with %s on %s/%s, in %s, on %s\n\n",
		t.version, runtime.GOOS, runtime.GOARCH, t.region, time.Now().UTC().Format(time.DateOnly))
	fmt.Fprint(w, "| Step | Result | Time | Notes |\n| --- | --- | --- | --- |\n")
	for _, r := range t.results {
		outcome := "passed"
		if r.err != nil {
			outcome = "**failed**"
		}
		fmt.Fprintf(w, "| %s | %s | %s | %s |\n", r.step, outcome, r.took.Round(time.Second), r.note)
	}
	for _, r := range t.results {
		if r.err != nil {
			fmt.Fprintf(w, "\n%s:\n\n```text\n%s\n```\n", r.step, private.ReplaceAllString(r.err.Error(), "[hidden]"))
		}
	}
}
