package report

import (
	"errors"
	"fmt"
	"slices"

	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// CheckConfirmed guards what destroys a protected cluster's data, and what needs --confirm in any cluster.
func (p *Plan) CheckConfirmed(file *spec.Cluster, confirm string) (err error) {
	if confirm != "" && confirm != file.Name {
		return fmt.Errorf("--confirm says %q, but the file is for cluster %s", confirm, file.Name)
	}
	if confirm != "" {
		return nil
	}
	for _, refusal := range p.Unconfirmed {
		err = errors.Join(err, errors.New(refusal))
	}
	if !file.Protect {
		return err
	}
	protected := slices.Clone(p.Protected)
	for _, change := range p.Changes {
		deletes := change.Action == resource.Delete && (change.Kind == PoolKind || change.Kind == ClusterKind)
		if deletes || change.Action == resource.Replace && change.Kind == DataKind {
			protected = append(protected, change.String())
		}
	}
	for _, change := range protected {
		err = errors.Join(err, fmt.Errorf("to %s needs --confirm %s, or `protect: false` in the file", change, file.Name))
	}
	return err
}
