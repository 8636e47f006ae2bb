package ocidouble

import (
	"strconv"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"
)

var consoleHistories = &kind{name: "ConsoleHistory", path: coreAPI + "/instanceConsoleHistories", states: states{"REQUESTED", "SUCCEEDED", "DELETING", "DELETED"}, weakReferences: true}

// consolePart is the most of a console that one answer has, whatever was asked for.
const consolePart = 10 << 10

// ConsoleEnd is the last line of every console, which is longer than one answer.
const ConsoleEnd = "cloud-init: finished"

func (c *Cloud) serveConsoles() {
	c.serve(consoleHistories, behaviour{remove: func(r *request, res *resource) { r.erase(res) }})
	c.handle("CaptureConsoleHistory", "POST "+consoleHistories.path, func(r *request) {
		r.input(conforms[core.CaptureConsoleHistoryDetails])
		r.made = r.add(r.newResource(consoleHistories, r.live(instances, r.in.text("instanceId")).only("compartmentId", "availabilityDomain").with(r.in)))
		r.provision(r.made)
		r.replyWith(r.made)
	})
	c.handle("GetConsoleHistoryContent", "GET "+consoleHistories.path+"/{id}/data", func(r *request) {
		r.parentOf(consoleHistories).mustBeReady()
		offset, _ := strconv.Atoi(r.query.Get("offset")) // none is 0
		rest := []byte(strings.Repeat("booting\n", consolePart/4) + ConsoleEnd + "\n")
		rest = rest[min(offset, len(rest)):]
		r.payload = rest[:min(len(rest), consolePart)]
		r.header.Set("Content-Type", "text/plain")
		r.header.Set("Opc-Bytes-Remaining", strconv.Itoa(len(rest)-len(r.payload)))
	})
}
