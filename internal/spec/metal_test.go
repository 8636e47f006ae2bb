package spec_test

import "testing"

func TestMetalRefusesWhatItCannotHonour(t *testing.T) {
	const one, three = "\ncontrolPlane: {hosts: [a]}", "\ncontrolPlane: {hosts: [a, b, c]}"
	refused(t, head+"metal: {virtualIP: 192.0.2.1, endpoint: lb}"+three, "4:31: cannot both be set")
	refused(t, head+"metal: {virtualIP: 192.0.2.0/24}"+three, "4:20: one IPv4 address")
	refused(t, head+"metal: {virtualIP: 10.96.0.7}"+three, "4:20: network.services")
	refused(t, head+"metal: {endpoint: \"lb:443\"}"+three, "4:19: with no port")
	refused(t, head+"metal: {lost: [a]}"+one, "4:16: cannot be lost")
	refused(t, head+"metal: {}"+one+"\npoolDefaults: {repair: true}", "6:16: no other machine")
	refused(t, head+"metal: {}"+one+"\npools: {web: {hosts: [b], cloudInit: \"#cloud-config\\nruncmd: [ls]\"}}", "6:27: must be a script")
}
