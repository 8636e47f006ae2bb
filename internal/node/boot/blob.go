package boot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/store"
)

// DescribeFile returns the checksum and size of a file, by which the store knows it as a blob.
func DescribeFile(path, name string, kind bundle.Kind) (bundle.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return bundle.File{}, err
	}
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	return bundle.File{Name: name, Kind: kind, SHA256: hex.EncodeToString(hash.Sum(nil)), Size: size}, err
}

// WriteManifest stores a bundle's manifest as a blob, and returns its checksum.
func WriteManifest(ctx context.Context, to store.ReadWriter, manifest bundle.Manifest) (string, error) {
	data, err := json.Marshal(manifest)
	if err != nil {
		return "", err
	}
	_, err = to.Put(ctx, store.BlobKey(checksum(data)), data, store.Always)
	return checksum(data), err
}

// ManifestChecksum is what WriteManifest would return.
func ManifestChecksum(manifest bundle.Manifest) (string, error) {
	data, err := json.Marshal(manifest)
	return checksum(data), err
}

// ReadManifest reads and verifies the manifest with that checksum.
func ReadManifest(ctx context.Context, from store.Reader, sum string) (manifest bundle.Manifest, err error) {
	data, _, err := from.Get(ctx, store.BlobKey(sum))
	if err != nil {
		return manifest, fmt.Errorf("reading the bundle's manifest: %w", err)
	}
	if checksum(data) != sum {
		return manifest, fmt.Errorf("the bundle's manifest %s is damaged", sum)
	}
	err = json.Unmarshal(data, &manifest)
	return manifest, err
}

func checksum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
