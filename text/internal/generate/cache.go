package generate

import (
	"container/list"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/mem"
)

const (
	pageTokens = op.PageTokens
	// maxIdlePages bounds the records on Go's heap, for a model whose pages are tiny.
	maxIdlePages = 4096
)

// A digest stands for an adapter and all the tokens before a page.
type digest = [sha256.Size]byte

// A pageKey is shared by the pages that continue one prefix in one group of layers.
type pageKey struct {
	group  int
	prefix digest
}

// A page has the keys and values of up to pageTokens positions. A full page is read-only, and any number of
// sequences may use it. Any other has at most one user, which writes it.
type page struct {
	pageKey
	block  *mem.Block
	bytes  int64
	tokens []int32 // those that have been written
	users  int

	idle      *list.Element // set while it has no user
	idleSince time.Time
}

// CacheLimits bound the pages that no sequence is using.
type CacheLimits struct {
	Bytes int64
	Age   time.Duration
}

// A pageCache knows every page by the tokens that it follows from. Pages without a user stay until they are too many
// or too old, or until any request of the runtime needs their memory.
//
// The admission controller calls Evict under its own lock, so nothing here may call the controller.
type pageCache struct {
	limits CacheLimits

	mu    sync.Mutex
	pages map[pageKey][]*page
	// idle has the pages without a user, the first to be evicted at the front.
	idle                 list.List
	usedPages            int
	usedBytes, idleBytes int64
	expiry               *time.Timer // set while any page may be idle
}

// IdleBytes implements exec.Cache.
func (c *pageCache) IdleBytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.idleBytes
}

// Evict implements exec.Cache.
func (c *pageCache) Evict(bytes int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.idleBytes
	c.trim(before - bytes)
	return c.idleBytes < before
}

func (c *pageCache) bytesInUse() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usedBytes
}

// trim frees idle pages until at most that many bytes of them are left.
func (c *pageCache) trim(bytes int64) {
	for c.idleBytes > max(bytes, 0) || c.idle.Len() > maxIdlePages {
		c.free(c.idle.Front().Value.(*page))
	}
}

// makeRoom frees idle pages in exchange for new ones of that many bytes, if all pages together would exceed the size
// limit or room. So the cache never raises the peak beyond both that limit and what running sequences have needed.
func (c *pageCache) makeRoom(bytes, room int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trim(max(c.idleBytes-bytes, min(c.limits.Bytes, room)-c.usedBytes-bytes))
}

// free frees a page that has no user.
func (c *pageCache) free(p *page) {
	c.unlinkIdle(p)
	c.pages[p.pageKey] = slices.DeleteFunc(c.pages[p.pageKey], func(other *page) bool { return other == p })
	if len(c.pages[p.pageKey]) == 0 {
		delete(c.pages, p.pageKey)
	}
	p.block.Free()
}

func (c *pageCache) unlinkIdle(p *page) {
	if p.idle != nil {
		c.idle.Remove(p.idle)
		c.idleBytes, p.idle = c.idleBytes-p.bytes, nil
	}
}

// use adds a user to a page.
func (c *pageCache) use(p *page) {
	c.unlinkIdle(p)
	if p.users == 0 {
		c.usedPages, c.usedBytes = c.usedPages+1, c.usedBytes+p.bytes
	}
	p.users++
}

// leave takes a user from a page, and reports whether that was the last.
func (c *pageCache) leave(p *page) bool {
	p.users--
	if p.users == 0 {
		c.usedPages, c.usedBytes = c.usedPages-1, c.usedBytes-p.bytes
	}
	return p.users == 0
}

// keep makes a page that has lost its last user the last to be evicted. Of two pages whose tokens start alike,
// the shorter is of no use.
func (c *pageCache) keep(p *page) {
	covers := func(a, b *page) bool { return a != b && commonPrefix(a.tokens, b.tokens) == len(b.tokens) }
	for _, other := range slices.Clone(c.pages[p.pageKey]) {
		if other.users == 0 && covers(p, other) {
			c.free(other)
		}
	}
	if len(p.tokens) == 0 || slices.ContainsFunc(c.pages[p.pageKey], func(other *page) bool { return covers(other, p) }) {
		c.free(p)
		return
	}
	p.idle, p.idleSince = c.idle.PushBack(p), time.Now()
	c.idleBytes += p.bytes
	if c.expiry == nil {
		c.expiry = time.AfterFunc(c.limits.Age, c.expire)
	}
}

// expire frees the pages that have been idle for too long.
func (c *pageCache) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expiry = nil
	for c.idle.Len() > 0 {
		oldest := c.idle.Front().Value.(*page)
		if left := c.limits.Age - time.Since(oldest.idleSince); left > 0 {
			c.expiry = time.AfterFunc(left, c.expire)
			return
		}
		c.free(oldest)
	}
}

// close frees all pages. None may be in use.
func (c *pageCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trim(0)
	if c.expiry != nil {
		c.expiry.Stop()
	}
}

func commonPrefix(a, b []int32) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}
