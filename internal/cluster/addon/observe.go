package addon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage"
	"helm.sh/helm/v4/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Observe lists this cluster's add-ons, and any other release with the name of an add-on in the file.
func (c *Client) Observe(ctx context.Context, inFile func(name string) bool) ([]Release, error) {
	// Only the labels are listed, since each revision holds a whole chart.
	stored, err := c.metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).List(ctx, metav1.ListOptions{LabelSelector: "owner=helm"})
	if err != nil {
		return nil, fmt.Errorf("listing Helm's releases: %w", err)
	}
	type releaseKey struct{ name, namespace string }
	latest := map[releaseKey]int{}
	for _, secret := range stored.Items {
		if name := secret.Labels["name"]; secret.Labels[ownerLabel] != "" || inFile(name) {
			revision, _ := strconv.Atoi(secret.Labels["version"])
			found := releaseKey{name, secret.Namespace}
			latest[found] = max(latest[found], revision)
		}
	}
	releases := make([]Release, 0, len(latest))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallel)
	for found, revision := range latest {
		releases = append(releases, Release{Name: found.name, Namespace: found.namespace})
		r := &releases[len(releases)-1]
		reads.Go(func() error {
			err := c.describe(ctx, r, revision)
			if errors.Is(err, driver.ErrReleaseNotFound) {
				// Reading takes no lock, and it was removed since it was listed.
				*r = Release{}
			} else if err != nil {
				return fmt.Errorf("reading release %s in namespace %s: %w", r.Name, r.Namespace, err)
			}
			return nil
		})
	}
	err = reads.Wait()
	releases = slices.DeleteFunc(releases, func(r Release) bool { return r.Name == "" })
	slices.SortFunc(releases, func(a, b Release) int { return strings.Compare(a.Name, b.Name) })
	return releases, err
}

func (c *Client) storageIn(namespace string) *storage.Storage {
	return storage.Init(driver.NewSecrets(c.typed.CoreV1().Secrets(namespace)))
}

func originOf(r *release.Release) (origin Origin) {
	if r.Chart != nil && r.Chart.Metadata != nil {
		_ = json.Unmarshal([]byte(r.Chart.Metadata.Annotations[originAnnotation]), &origin) // without the annotation it stays empty
	}
	return origin
}

// owns also accepts the releases of the cluster whose backup this one was restored from.
func (c *Client) owns(r *release.Release) bool {
	id := r.Labels[ownerLabel]
	return id == c.owner.ID || id != "" && c.owner.Key != "" && originOf(r).Secrets.Key == c.owner.keyID()
}

func (c *Client) describe(ctx context.Context, r *Release, revision int) error {
	stored, err := c.storageIn(r.Namespace).Get(r.Name, revision)
	if err != nil {
		return err
	}
	last := stored.(*release.Release)
	if !c.owns(last) {
		r.Unmanaged = true
		return nil
	}
	r.Origin = originOf(last)
	switch {
	case r.Origin.Source == "":
		r.ReinstallReason = "it was changed with helm"
	case last.Info.Status == common.StatusFailed:
		r.ReinstallReason = "its last change failed"
	case last.Info.Status != common.StatusDeployed:
		r.ReinstallReason = "its last change did not finish"
	}
	if r.Origin.Preset && last.Info.Status != common.StatusDeployed {
		// A preset stays pinned to the version that last worked.
		revisions, err := readHistory(c.storageIn(r.Namespace), r.Name)
		if err != nil {
			return err
		}
		if good := revisions.lastGood(); good >= 0 && originOf(revisions[good]).Preset {
			worked := originOf(revisions[good])
			r.Origin.Version, r.Origin.Archive = worked.Version, worked.Archive
		}
	}
	refs, err := c.refsIn(last)
	if err != nil {
		return err
	}
	states := make([]readiness, len(refs))
	var checks errgroup.Group
	checks.SetLimit(parallel)
	for i, object := range refs {
		checks.Go(func() (err error) {
			// A broken webhook must not stop the plan that would fix it.
			states[i], err = c.checkReady(ctx, object, false)
			if err != nil {
				states[i].state = "cannot be read"
			}
			return ctx.Err()
		})
	}
	if err := checks.Wait(); err != nil {
		return err
	}
	for _, found := range slices.Backward(states) {
		if found.missing && r.ReinstallReason == "" {
			r.ReinstallReason = found.String()
		} else if found.state != "" {
			// The detail may quote a secret, and the values needed to redact it are not loaded.
			found.detail = ""
			r.UnreadyReason = found.String()
		}
	}
	return nil
}

// refsIn lists the objects of some revisions, once each, in the order of their installation.
func (c *Client) refsIn(revisions ...*release.Release) (refs []ref, _ error) {
	for _, revision := range revisions {
		objects, err := parseRendered("its manifest", revision.Manifest)
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			r, _, err := c.locate(refOf(o), revision.Namespace)
			if err != nil && !meta.IsNoMatchError(err) {
				return nil, err
			}
			if !slices.Contains(refs, r) {
				refs = append(refs, r)
			}
		}
	}
	return refs, nil
}

// history is a release's revisions, oldest first.
type history []*release.Release

func readHistory(from *storage.Storage, name string) (revisions history, _ error) {
	stored, err := from.History(name)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, err
	}
	for _, revision := range stored {
		revisions = append(revisions, revision.(*release.Release))
	}
	slices.SortFunc(revisions, func(a, b *release.Release) int { return a.Version - b.Version })
	return revisions, nil
}

func (h history) last() *release.Release { return h[len(h)-1] }

// lastGood returns the index of the last revision that succeeded, or -1. A run that was killed between two of
// Helm's writes leaves that revision superseded, with none deployed.
func (h history) lastGood() int {
	for _, status := range []common.Status{common.StatusDeployed, common.StatusSuperseded} {
		for i, revision := range slices.Backward(h) {
			if revision.Info.Status == status {
				return i
			}
		}
	}
	return -1
}

// sinceLastGood returns the revisions whose objects may still exist.
func (h history) sinceLastGood() history { return h[max(0, h.lastGood()):] }
