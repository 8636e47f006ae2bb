package prices

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// maxAge is how long a price is used without asking again.
const maxAge = 7 * 24 * time.Hour

// cache is one file of prices. If that cannot be read or written, prices are only asked for more often.
type cache struct {
	path string

	mu      sync.Mutex
	entries map[string]entry
	changed bool
}

type entry struct {
	Price float64   `json:"price"`
	Read  time.Time `json:"read"`
}

func (l List) openCache() *cache {
	c := &cache{entries: map[string]entry{}}
	if l.Cache == "" {
		return c
	}
	name := "aws-" + l.Config.Region
	if endpoint := l.Config.BaseEndpoint; endpoint != nil {
		name += "-" + cloudkit.Hash(*endpoint, 12)
	}
	c.path = filepath.Join(l.Cache, name+".json")
	var stored map[string]entry
	if data, err := os.ReadFile(c.path); err == nil && json.Unmarshal(data, &stored) == nil && stored != nil {
		c.entries = stored
	}
	return c
}

func (p Product) key() string { return p.service + " " + p.usage }

func (c *cache) entry(p Product) entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries[p.key()]
}

func (c *cache) get(p Product) float64 { return c.entry(p).Price }

func (c *cache) isStale(p Product) bool { return time.Since(c.entry(p).Read).Abs() > maxAge }

func (c *cache) set(p Product, price float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[p.key()] = entry{price, time.Now()}
	c.changed = true
}

// save replaces the file in one step, since another drover may be reading it.
func (c *cache) save() {
	if c.path == "" || !c.changed || os.MkdirAll(filepath.Dir(c.path), 0o755) != nil {
		return
	}
	file, err := os.CreateTemp(filepath.Dir(c.path), "new-*")
	if err != nil {
		return
	}
	defer os.Remove(file.Name())
	err = json.NewEncoder(file).Encode(c.entries)
	if errors.Join(err, file.Close()) == nil {
		_ = os.Rename(file.Name(), c.path)
	}
}
