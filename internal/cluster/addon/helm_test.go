package addon

import (
	"io"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/kube"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	"k8s.io/client-go/kubernetes/scheme"
)

// recordingBuilder keeps the manifest that it was last given.
type recordingBuilder struct {
	kube.Interface
	manifest string
}

func (b *recordingBuilder) Build(manifest io.Reader, _ bool) (kube.ResourceList, error) {
	text, err := io.ReadAll(manifest)
	b.manifest = string(text)
	return nil, err
}

type staticMapper struct{ meta.RESTMapper }

func (staticMapper) Reset() {}

func TestUnservedKindsAreOmittedOnlyFromTheOldRevisionOfAnUpgrade(t *testing.T) {
	const manifest = configMap + "---\n{apiVersion: moved.example/v1alpha1, kind: Thing, metadata: {name: a}}\n"
	client := &Client{mapper: staticMapper{testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme)}}
	for _, c := range []struct{ upgrading, validate, kept bool }{
		{upgrading: true},
		{upgrading: true, validate: true, kept: true},
		{kept: true},
	} {
		builder := &recordingBuilder{}
		helm := helmClient{builder, &operation{Client: client, ctx: t.Context(), upgrading: c.upgrading}}
		_, err := helm.Build(strings.NewReader(manifest), c.validate)
		if err != nil || !strings.Contains(builder.manifest, "ConfigMap") || strings.Contains(builder.manifest, "Thing") != c.kept {
			t.Errorf("%+v: got %v and\n%s", c, err, builder.manifest)
		}
	}
}
