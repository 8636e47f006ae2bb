package cluster

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"io"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/internal/store/storetest"
)

func TestEveryObjectOfAFormat1StoreIsRead(t *testing.T) {
	for _, name := range []string{"local", "aws", "eks", "oke"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// Every certificate has expired by now, so the real date cannot matter.
				time.Sleep(100 * pki.Year)
				r := rig{T: t, ctx: t.Context()}
				dir := storetest.Fixture(t, "format1/"+name)
				record, _, err := state.ReadRecord(r.ctx, dir)
				r.must(err)
				keys, err := dir.List(r.ctx, "")
				r.must(err)
				for _, key := range keys {
					r.checkReadable(dir, key, record)
				}
				r.checkRevisions(dir, record)
			})
		})
	}
}

// checkReadable reads one object as drover does, and checks that all of it is understood.
func (r rig) checkReadable(dir store.Dir, key string, record state.Record) {
	switch directory := path.Dir(key); {
	case key == store.RecordKey:
		storetest.ReadLossless[state.Record](r, dir, key)
	case key == store.SettingsKey:
		storetest.ReadLossless[boot.Settings](r, dir, key)
	case key == store.EtcdBootstrapKey:
		storetest.ReadLossless[etcd.Bootstrap](r, dir, key)
	case key == boot.ImagesKey:
		storetest.ReadLossless[[]boot.LoadedImage](r, dir, key)
	case key == "keys/cluster.json":
		r.checkKeys(dir, storetest.ReadLossless[pki.Keys](r, dir, key), record.Keys)
	case key == store.EtcdKeysKey:
		storetest.ReadLossless[pki.EtcdKeys](r, dir, key)
	case key == "locks/pause.json":
		holder := storetest.ReadLossless[store.Holder](r, dir, key)
		if found, err := store.PausedBy(r.ctx, dir); found == nil || found.User != holder.User {
			r.Errorf("the pause reads as %v: %v", found, err)
		}
	case directory == "control/snapshots":
		name := strings.TrimSuffix(strings.TrimSuffix(path.Base(key), ".json"), ".db.age")
		storetest.ReadLossless[backup.Snapshot](r, dir, directory+"/"+name+".json")
		snapshot, err := backup.Find(r.ctx, dir, name)
		r.must(err)
		keys, err := pki.LoadEtcd(r.ctx, dir)
		r.must(err)
		r.must(snapshot.Read(r.ctx, dir, keys.Snapshots, io.Discard))
	case directory+"/" == store.BlobPrefix:
		storetest.ReadLossless[bundle.Manifest](r, dir, key)
	case directory == "aws", directory == "oke":
		// The provider's own tests read these.
	default:
		r.Errorf("nothing reads %s", key)
	}
}

func (r rig) checkKeys(dir store.Dir, keys pki.Keys, want pki.Public) {
	loaded, err := pki.Load(r.ctx, dir)
	r.must(err)
	if public, err := loaded.Public(); public != want {
		r.Errorf("the keys are not the record's: %v", err)
	}
	for _, ca := range []pki.CA{keys.Kubernetes, keys.Etcd, keys.FrontProxy, keys.Join} {
		signer, err := ca.TLS()
		r.must(err)
		signed, err := ca.Sign(pki.Node("web"), make(ed25519.PublicKey, ed25519.PublicKeySize))
		r.must(err)
		block, _ := pem.Decode([]byte(signed))
		leaf, err := x509.ParseCertificate(block.Bytes)
		r.must(err)
		r.must(leaf.CheckSignatureFrom(signer.Leaf))
	}
	if !keys.Encryption.Has(pki.Active) {
		r.Error("no key encrypts Secrets")
	}
}

// checkRevisions checks that each revision still has its name and its software, and that the file
// which the store was made from would roll nothing.
func (r rig) checkRevisions(dir store.Dir, record state.Record) {
	for _, pool := range record.Pools {
		for name, revision := range pool.Revisions {
			if got := revision.Template.Revision(); got != name {
				r.Errorf("revision %s is now called %s", name, got)
			}
			if !spectest.Providers.Find(record.Target).Has(spec.ManagedControlPlane) {
				_, err := boot.ReadManifest(r.ctx, dir, revision.Bundle)
				r.must(err)
			}
		}
	}
	if spectest.Providers.Find(record.Target).Has(spec.ManagedControlPlane) {
		return // their pools also follow from what the cloud says
	}
	file, _, err := storetest.Fixture(r, "format1/files").Get(r.ctx, string(record.Target)+".yaml")
	r.must(err)
	for name, revision := range r.revisions(bytes.NewReader(file), record) {
		if good := record.Pools[name].Good; revision != good {
			r.Errorf("pool %s would roll from %s to %s", name, good, revision)
		}
	}
}

func TestABackupOfFormat1Opens(t *testing.T) {
	r := rig{T: t, ctx: t.Context()}
	to := store.Dir(t.TempDir())
	archive, err := backup.OpenArchive(filepath.Join(storetest.Fixture(t, "format1/archive").Location(), "backup.tar"))
	r.must(err)
	r.must(archive.Import(r.ctx, to, filepath.Join(t.TempDir(), "scratch")))
	var database strings.Builder
	r.must(archive.Snapshot.Read(r.ctx, to, archive.Keys.Snapshots, &database))
	if database.String() != "This stands in for etcd's database.\n" {
		t.Errorf("the snapshot is %q", database.String())
	}
}
