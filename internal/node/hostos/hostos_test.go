package hostos

import "testing"

func TestAStackTraceIsRemovedAndThePanicMessageKept(t *testing.T) {
	const trace = `goroutine 1 [running]:
k8s.io/kubernetes/cmd/kubelet/app.run({0x1, 0x2})
	k8s.io/kubernetes/cmd/kubelet/app/server.go:120 +0x1d
runtime.goexit({})
	runtime/asm_amd64.s:1700 +0x1
created by main.main in goroutine 1
	kubelet.go:40 +0x2f
`
	const before, after = "panic: unknown feature gate\n", "kubelet.service: Failed with result 'exit-code'."
	if got := stackTrace.ReplaceAllString(before+trace+trace+after, ""); got != before+after {
		t.Errorf("got:\n%s", got)
	}
}
