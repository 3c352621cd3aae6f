package card

import (
	"cmp"
	"math/big"
	"slices"
	"sync"

	"github.com/ebb/ebb/internal/device/gpu/driver"
	"github.com/ebb/ebb/internal/sys/pages"
)

// memory supplies the allocator with pages of the host's page size. The driver maps only granules of
// several megabytes, so a granule stays mapped while any of its pages is committed.
type memory struct {
	mu       sync.RWMutex
	granule  driver.Address
	reserved []span
	mapped   map[driver.Address]*big.Int // a bit for each committed page
}

// A span is the addresses [from, to).
type span struct{ from, to driver.Address }

func spanOf(data []byte) span {
	at := driver.AddressOf(data)
	return span{at, at + driver.Address(len(data))}
}

func (s span) overlaps(other span) bool { return max(s.from, other.from) < min(s.to, other.to) }

func (c *Card) allocation() *driver.Allocation {
	return &driver.Allocation{Type: driver.AllocationTypePinned, Location: driver.Location{Type: driver.LocationTypeDevice, ID: c.device}}
}

func (c *Card) queryGranularity() error {
	c.memory.mapped = map[driver.Address]*big.Int{}
	return c.cuda.Check("describe its memory", c.cuda.Granularity((*uint64)(&c.memory.granule), c.allocation(), driver.GranularityMinimum))
}

// Owns reports whether a slice lies in the GPU's memory.
func (c *Card) Owns(data []byte) bool {
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	return slices.ContainsFunc(c.memory.reserved, spanOf(data).overlaps)
}

// Reserve implements mem.Memory.
func (c *Card) Reserve(size int64) ([]byte, error) {
	m := &c.memory
	whole := (driver.Address(size) + m.granule - 1) / m.granule * m.granule
	var at driver.Address
	if err := c.call("reserve addresses", func() driver.Status { return c.cuda.ReserveAddress(&at, uint64(whole), uint64(m.granule), 0, 0) }); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reserved = append(m.reserved, span{at, at + whole})
	return driver.Bytes(driver.Pointer(at), int(size)), nil
}

// Release implements mem.Memory.
func (c *Card) Release(data []byte) error {
	if err := c.Decommit(data); err != nil {
		return err
	}
	m := &c.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.reserved, spanOf(data).overlaps)
	whole := m.reserved[i]
	m.reserved = slices.Delete(m.reserved, i, i+1)
	return c.call("free addresses", func() driver.Status { return c.cuda.FreeAddress(whole.from, uint64(whole.to-whole.from)) })
}

// eachGranule visits each granule that data overlaps. touched has a bit set for each page of data in
// that granule.
func (c *Card) eachGranule(data []byte, visit func(at driver.Address, touched *big.Int) error) error {
	m, s, page, one := &c.memory, spanOf(data), driver.Address(pages.Size), big.NewInt(1)
	m.mu.Lock()
	defer m.mu.Unlock()
	return c.withContext(func() (err error) {
		for at := s.from / m.granule * m.granule; at < s.to && err == nil; at += m.granule {
			first, end := (max(s.from, at)-at)/page, (min(s.to, at+m.granule)-at)/page
			touched := new(big.Int).Lsh(one, uint(end))
			err = visit(at, touched.Sub(touched, new(big.Int).Lsh(one, uint(first))))
		}
		return err
	})
}

// Commit implements mem.Memory.
func (c *Card) Commit(data []byte) error {
	m := &c.memory
	return c.eachGranule(data, func(at driver.Address, touched *big.Int) error {
		if committed := m.mapped[at]; committed != nil {
			committed.Or(committed, touched)
			return nil
		}
		var physical uint64
		like, size := c.allocation(), uint64(m.granule)
		if err := c.cuda.Check("give memory", c.cuda.CreateMemory(&physical, size, like, 0)); err != nil {
			return err
		}
		defer c.cuda.ReleaseMemory(physical) // the mapping keeps it
		s := c.cuda.Map(at, size, 0, physical, 0)
		if s == 0 {
			m.mapped[at] = touched
			s = c.cuda.SetAccess(at, size, &driver.Access{Location: like.Location, Flags: driver.AccessReadWrite}, 1)
		}
		return c.cuda.Check("map memory", s)
	})
}

// Decommit implements mem.Memory. Kernels may still be using what the host has freed, so it waits for them.
func (c *Card) Decommit(data []byte) error {
	m, drain := &c.memory, sync.OnceValue(c.Wait)
	return c.eachGranule(data, func(at driver.Address, touched *big.Int) error {
		committed := m.mapped[at]
		if committed == nil || committed.AndNot(committed, touched).Sign() != 0 {
			return nil
		}
		delete(m.mapped, at)
		return cmp.Or(drain(), c.cuda.Check("unmap memory", c.cuda.Unmap(at, uint64(m.granule))))
	})
}
