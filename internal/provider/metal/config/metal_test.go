package metalconfig_test

import (
	"testing"

	"github.com/drover-project/drover/internal/spec/spectest"
)

const head = "apiVersion: drover/v1\nkind: Cluster\nname: shop\n"

func TestInvalidMetalSettingsAreRefused(t *testing.T) {
	const one, three = "\ncontrolPlane: {hosts: [a]}", "\ncontrolPlane: {hosts: [a, b, c]}"
	spectest.Refused(t, head+"metal: {virtualIP: 192.0.2.1, endpoint: lb}"+three, "4:31: cannot both be set")
	spectest.Refused(t, head+"metal: {virtualIP: 192.0.2.0/24}"+three, "4:20: one IPv4 address")
	spectest.Refused(t, head+"metal: {virtualIP: 10.96.0.7}"+three, "4:20: network.services")
	spectest.Refused(t, head+"metal: {endpoint: \"lb:443\"}"+three, "4:19: with no port")
	spectest.Refused(t, head+"metal: {lost: [a]}"+one, "4:16: cannot be lost")
	spectest.Refused(t, head+"metal: {}"+one+"\npoolDefaults: {repair: true}", "6:16: no other machine")
	spectest.Refused(t, head+"metal: {}"+one+"\npools: {web: {hosts: [b], cloudInit: \"#cloud-config\\nruncmd: [ls]\"}}", "6:27: must be a script")
}
