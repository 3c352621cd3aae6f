package generate

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/mem"
)

// A history is the tokens of a sequence, and the pages that have their keys and values.
type history struct {
	adapter int
	tokens  []int32
	// computed is how many of the tokens are in the pages.
	computed int
	tables   []table // one for each group of layers
	prefixes []digest
}

// A table lists a sequence's pages for one group of layers, both as the cache and as the kernels know them.
type table struct {
	op.PageTable
	window int
	pages  []*page
}

func newHistory(groups []arch.PageGroup, adapter int, prompt []int32) history {
	h := history{adapter: adapter, tokens: slices.Clone(prompt), tables: make([]table, len(groups))}
	for i, g := range groups {
		h.tables[i].window = g.Window
	}
	return h
}

// end returns the index of the page after the table's last.
func (t *table) end() int { return t.First + len(t.pages) }

func (t *table) add(p *page) {
	t.pages, t.Pages = append(t.pages, p), append(t.Pages, p.block.Bytes())
}

// firstSeen returns the first page that the queries in the page at an index can see.
func (t *table) firstSeen(index int) int {
	if t.window == 0 {
		return 0
	}
	return max(index*pageTokens-t.window+1, 0) / pageTokens
}

func (h *history) pending() int { return len(h.tokens) - h.computed }

// prefix returns the digest of all that comes before the page at an index.
func (h *history) prefix(index int) digest {
	if h.prefixes == nil {
		h.prefixes = make([]digest, 1)
		binary.PutVarint(h.prefixes[0][:], int64(h.adapter))
	}
	for i := len(h.prefixes) - 1; i < index; i++ {
		var buffer [sha256.Size + 4*pageTokens]byte
		h.prefixes = append(h.prefixes, sha256.Sum256(append(append(buffer[:0], h.prefixes[i][:]...), tensor.Raw(h.tokensOf(i, len(h.tokens)))...)))
	}
	return h.prefixes[index]
}

// tokensOf returns the tokens of the page at an index that come before a position.
func (h *history) tokensOf(index, before int) []int32 {
	return h.tokens[index*pageTokens : min((index+1)*pageTokens, before)]
}

// bytes returns the size of its pages, and of those that it shares with another sequence.
func (h *history) bytes() (all, shared int64) {
	for i := range h.tables {
		for _, p := range h.tables[i].pages {
			all += p.bytes
			if p.users > 1 {
				shared += p.bytes
			}
		}
	}
	return all, shared
}

// closest returns the page that has the most of the tokens which h has at an index and before a position, and how many.
func (c *pageCache) closest(h *history, group, index, before int) (best *page, count int) {
	for _, p := range c.pages[pageKey{group, h.prefix(index)}] {
		if n := commonPrefix(p.tokens, h.tokensOf(index, before)); n > count {
			best, count = p, n
		}
	}
	return best, count
}

// fullPages returns how many whole pages at the start of h need not be computed, of those before a position.
// A group with a window needs only the last few of them.
func (c *pageCache) fullPages(h *history, before int) (count int) {
	unbrokenFrom := make([]int, len(h.tables))
	for index := range before / pageTokens {
		usable := true
		for group := range h.tables {
			t := &h.tables[group]
			if _, n := c.closest(h, group, index, before); n < pageTokens {
				if t.window == 0 {
					return count
				}
				unbrokenFrom[group] = index + 1
			}
			usable = usable && unbrokenFrom[group] <= min(t.firstSeen(index+1), index)
		}
		if usable {
			count = index + 1
		}
	}
	return count
}

// bytesToShare returns the size of the pages that attach would give h, and that are in use already.
func (c *pageCache) bytesToShare(h *history, before int) (bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := c.fullPages(h, before)
	for group := range h.tables {
		for index := h.tables[group].firstSeen(count); index < count; index++ {
			if p, _ := c.closest(h, group, index, before); p.users > 0 {
				bytes += p.bytes
			}
		}
	}
	return bytes
}

// attach gives h, which has no pages, those that have the longest part of its tokens before a position.
// It returns the size of the ones that were idle.
func (c *pageCache) attach(h *history, before int) (revived int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	used, count := c.usedBytes, c.fullPages(h, before)
	for group := range h.tables {
		t := &h.tables[group]
		t.First = t.firstSeen(count)
		for index := t.First; index < count; index++ {
			p, _ := c.closest(h, group, index, before)
			c.use(p)
			t.add(p)
		}
	}
	h.computed = count * pageTokens

	// The next page can be written on if nobody loses anything by that. Otherwise copyPart takes a copy.
	partial, length := c.partial(h, before)
	if !slices.ContainsFunc(partial, func(p *page) bool { return p.users > 0 || len(p.tokens) != length }) {
		for group, p := range partial {
			c.use(p)
			h.tables[group].add(p)
		}
		h.computed += length
	}
	return c.usedBytes - used
}

// partial returns a page of each group that has the next tokens of h, and how many they all have.
// It returns none if that is 0 or a whole page.
func (c *pageCache) partial(h *history, before int) (pages []*page, length int) {
	length = pageTokens - 1
	for group := range h.tables {
		p, n := c.closest(h, group, h.computed/pageTokens, before)
		if n == 0 {
			return nil, 0
		}
		pages, length = append(pages, p), min(length, n)
	}
	return pages, length
}

// copyPart fills the empty last pages of h from any that start with the same tokens.
func (c *pageCache) copyPart(h *history, before int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h.computed%pageTokens != 0 {
		return
	}
	sources, length := c.partial(h, before)
	for group, source := range sources {
		t := &h.tables[group]
		p := t.pages[len(t.pages)-1]
		copy(p.block.Bytes(), source.block.Bytes())
		p.tokens = append(p.tokens, source.tokens[:length]...)
	}
	h.computed += length
}

// extend adds an empty page to a table of h.
func (c *pageCache) extend(h *history, group int, block *mem.Block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &h.tables[group]
	p := &page{pageKey: pageKey{group, h.prefix(t.end())}, block: block, bytes: int64(len(block.Bytes())), tokens: make([]int32, 0, pageTokens)}
	c.pages[p.pageKey] = append(c.pages[p.pageKey], p)
	c.use(p)
	t.add(p)
}

// advance records that more tokens of h have been computed, and frees the pages that a window has passed.
// It returns the size of those.
func (c *pageCache) advance(h *history, count int) (freed int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	used, first := c.usedBytes, h.computed/pageTokens
	h.computed += count
	last := (h.computed - 1) / pageTokens
	for group := range h.tables {
		t := &h.tables[group]
		for index := first; index <= last; index++ {
			p := t.pages[index-t.First]
			p.tokens = append(p.tokens[:0], h.tokensOf(index, h.computed)...)
		}
		// What the whole of the last page sees is kept, so that a prompt which differs only there can start from it.
		passed := max(t.firstSeen(last)-t.First, 0)
		for _, p := range t.pages[:passed] {
			if c.leave(p) {
				c.free(p)
			}
		}
		t.First, t.pages, t.Pages = t.First+passed, slices.Delete(t.pages, 0, passed), slices.Delete(t.Pages, 0, passed)
	}
	return used - c.usedBytes
}

// detach takes all pages from h, and returns the size of those that are no longer in use. They stay as cache even if
// they alone exceed its size limit, since a long conversation has the most to gain.
func (c *pageCache) detach(h *history) (released int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	used, end := c.usedBytes, 0
	for group := range h.tables {
		end = max(end, h.tables[group].end())
	}
	// A page is of use only with those before it, so the last must be the first to be evicted.
	for index := end - 1; index >= 0; index-- {
		for group := range h.tables {
			if t := &h.tables[group]; index >= t.First && index < t.end() && c.leave(t.pages[index-t.First]) {
				c.keep(t.pages[index-t.First])
			}
		}
	}
	for group := range h.tables {
		h.tables[group] = table{window: h.tables[group].window}
	}
	h.computed, released = 0, used-c.usedBytes
	if c.limits.Bytes == 0 {
		c.trim(0)
	} else if released > 0 {
		c.trim(max(c.limits.Bytes, released))
	}
	return released
}
