package bundle

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"time"
)

// epoch is the modification time of every entry, so that equal contents give equal bytes.
var epoch = time.Unix(0, 0).UTC()

// tarWriter writes reproducible archives: root owns every entry, and each follows its directories.
// After a failure it writes nothing more, and Close returns the error.
type tarWriter struct {
	out     *tar.Writer
	written map[string]bool
	err     error
}

func newTarWriter(w io.Writer) *tarWriter {
	return &tarWriter{out: tar.NewWriter(w), written: map[string]bool{}}
}

// fail records an error, unless there is an earlier one.
func (w *tarWriter) fail(err error) { w.err = cmp.Or(w.err, err) }

func (w *tarWriter) header(h tar.Header) {
	h.Name, h.ModTime = strings.TrimPrefix(h.Name, "/"), epoch
	if parent := path.Dir(h.Name); parent != "." && !w.written[parent] {
		w.dir(parent, 0o755)
	}
	w.written[h.Name] = true
	if h.Typeflag == tar.TypeDir {
		h.Name += "/"
	}
	if w.err == nil {
		w.err = w.out.WriteHeader(&h)
	}
}

func (w *tarWriter) dir(name string, mode int64) {
	w.header(tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode})
}

func (w *tarWriter) symlink(name, target string) {
	w.header(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777})
}

// stream adds a file, whose contents write supplies.
func (w *tarWriter) stream(name string, mode, size int64, write func(io.Writer) error) {
	w.header(tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: size})
	if w.err == nil {
		w.err = write(w.out)
	}
}

func (w *tarWriter) file(name string, mode int64, data []byte) {
	w.stream(name, mode, int64(len(data)), copyFrom(bytes.NewReader(data)))
}

func (w *tarWriter) copyFile(name string, mode int64, from string) {
	info, err := os.Stat(from)
	if err != nil {
		w.fail(err)
		return
	}
	w.stream(name, mode, info.Size(), copyOpened(func() (io.ReadCloser, error) { return os.Open(from) }))
}

func (w *tarWriter) Close() error {
	if w.err != nil {
		return w.err
	}
	return w.out.Close()
}

// copyFrom reads r to its end, which is when a verifying reader reports a bad checksum.
func copyFrom(r io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	}
}

func copyOpened(open func() (io.ReadCloser, error)) func(io.Writer) error {
	return func(w io.Writer) error {
		r, err := open()
		if err != nil {
			return err
		}
		_, err = io.Copy(w, r)
		return errors.Join(err, r.Close())
	}
}
