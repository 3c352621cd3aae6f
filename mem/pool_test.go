package mem

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"go.uber.org/goleak"

	"github.com/ebb/ebb/internal/sys/pages"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newPool(t testing.TB, config Config) *Pool {
	t.Helper()
	p, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.Close()
		if s := p.Stats(); s.Used != 0 || s.Resident != 0 || s.Mapped != 0 {
			t.Errorf("left after Close: %+v", s)
		}
	})
	return p
}

func mustAlloc(t testing.TB, p *Pool, size int64) *Block {
	t.Helper()
	b, err := p.TryAlloc(size, Activations)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func address(b *Block) int64 {
	return int64(uintptr(unsafe.Pointer(&b.span.region.data[b.span.start])))
}

// checkInvariants recomputes the pool's figures from the blocks alone.
func checkInvariants(t *testing.T, p *Pool, blocks []*Block) {
	t.Helper()
	sorted := slices.SortedFunc(slices.Values(blocks), func(a, b *Block) int { return cmp.Compare(address(a), address(b)) })
	touched := map[int64]bool{}
	var end int64
	for _, b := range sorted {
		at := address(b)
		if at%Alignment != 0 || at < end {
			t.Fatalf("block at %#x is misaligned or overlaps the one ending at %#x", at, end)
		}
		end = at + int64(len(b.Bytes()))
		for page := at / pages.Size; page <= (end-1)/pages.Size; page++ {
			touched[page] = true
		}
	}
	s := p.Stats()
	if want := int64(len(touched)) * pages.Size; s.Used != want || s.Resident < want || s.Resident > s.Budget {
		t.Fatalf("blocks touch %d bytes of pages, but the pool reports %+v", want, s)
	}
	var resident int64
	for _, r := range append(slices.Clone(p.paged.regions), p.shared.regions...) {
		resident += r.count(0, int64(len(r.data)))
		for sp := r.first; sp.right != nil; sp = sp.right {
			if sp.free && sp.right.free {
				t.Fatal("two free spans were not coalesced")
			}
		}
	}
	if resident != s.Resident {
		t.Fatalf("%d bytes are marked resident, but the pool reports %d", resident, s.Resident)
	}
}

func TestRandomUseKeepsInvariants(t *testing.T) {
	for seed := range uint64(12) {
		rng := rand.New(rand.NewPCG(seed, 1))
		p := newPool(t, Config{Budget: 128*pages.Size + rng.Int64N(1<<20)})
		var blocks []*Block
		fill := map[*Block]byte{}
		for range 600 {
			i := rng.IntN(len(blocks) + 1)
			switch action := rng.IntN(20); {
			case action < 11 || i == len(blocks):
				size := 1 + rng.Int64N(1<<(4+rng.IntN(15)))
				limit := p.Budget() - p.Stats().Used
				b, err := p.TryAlloc(size, Purpose(rng.IntN(int(purposes))))
				if err != nil {
					if !errors.Is(err, ErrBusy) || pages.Round(size) <= limit {
						t.Fatalf("seed %d: %d bytes with %d available: %v", seed, size, limit, err)
					}
					continue
				}
				fill[b] = byte(1 + rng.IntN(255))
				for j := range b.Bytes() {
					b.Bytes()[j] = fill[b]
				}
				blocks = append(blocks, b)
			case action < 18:
				b := blocks[i]
				if slices.ContainsFunc(b.Bytes(), func(v byte) bool { return v != fill[b] }) {
					t.Fatalf("seed %d: a live block lost its contents", seed)
				}
				b.Free()
				blocks = slices.Delete(blocks, i, i+1)
			case action < 19:
				blocks[i].Shrink(1 + int64(len(blocks[i].Bytes()))/2)
			default:
				p.Trim()
				if s := p.Stats(); s.Resident != s.Used {
					t.Fatalf("seed %d: Trim left idle pages: %+v", seed, s)
				}
			}
			checkInvariants(t, p, blocks)
		}
		for _, b := range blocks {
			b.Free()
		}
	}
}

func TestTakesTheSmallestHoleThatFits(t *testing.T) {
	p := newPool(t, Config{Budget: 1 << 20})
	var holes []*Block
	for _, size := range []int64{2048, 1088, 1024, 1152} {
		holes = append(holes, mustAlloc(t, p, size))
		defer mustAlloc(t, p, 64).Free()
	}
	want := address(holes[1])
	for _, b := range holes {
		b.Free()
	}
	b := mustAlloc(t, p, 1025)
	defer b.Free()
	if address(b) != want {
		t.Errorf("placed at %#x, want the 1088-byte hole at %#x", address(b), want)
	}
}

func TestFootprintIsExact(t *testing.T) {
	sizes := []int64{8, 0, 2304, pages.Size, 1024, 5*pages.Size + 1, 3 * pages.Size / 2}
	p := newPool(t, Config{Budget: pages.Footprint(sizes...)})
	for _, size := range sizes {
		defer mustAlloc(t, p, size).Free()
	}
	if s := p.Stats(); s.Peak != s.Budget {
		t.Errorf("peak %d, want the footprint %d", s.Peak, s.Budget)
	}
}

func TestCountsByPurpose(t *testing.T) {
	p := newPool(t, Config{Budget: 1 << 20})
	w, _ := p.TryAlloc(640, Weights)
	s, _ := p.TryAlloc(100, Scratch)
	s.Free()
	s.Free()
	got := p.Stats()
	w.Free()
	if got.For(Weights) != (Usage{640, 640}) || got.For(Scratch) != (Usage{0, 128}) || got.For(Activations) != (Usage{}) {
		t.Errorf("got %+v", got)
	}
}

func TestBlockOutlivesItsPool(t *testing.T) {
	p := newPool(t, Config{Budget: 1 << 20})
	b := mustAlloc(t, p, 100_000)
	b.Bytes()[99_999] = 7
	p.Close()
	if _, err := p.TryAlloc(1, Scratch); !errors.Is(err, ErrClosed) {
		t.Errorf("allocating after Close: %v", err)
	}
	if b.Bytes()[99_999] != 7 || p.Stats().Mapped == 0 {
		t.Error("Close took a live block's memory")
	}
	b.Free()
	if s := p.Stats(); s.Mapped != 0 {
		t.Errorf("the last free left %d bytes mapped", s.Mapped)
	}
}

func TestIdlePagesGoBackAfterAQuietSpell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, Config{Budget: 1 << 20, Quiet: time.Second})
		for range 10 {
			mustAlloc(t, p, 1<<19).Free()
			time.Sleep(700 * time.Millisecond)
			if p.Stats().Resident == 0 {
				t.Fatal("a pool in use dropped its cache")
			}
		}
		time.Sleep(3 * time.Second)
		if s := p.Stats(); s.Resident != 0 {
			t.Errorf("%d bytes still resident", s.Resident)
		}
	})
}

func BenchmarkAllocFree(b *testing.B) {
	for name, size := range map[string]int64{"256B": 256, "64KiB": 64 << 10, "1MiB": 1 << 20} {
		b.Run(name, func(b *testing.B) {
			p := newPool(b, Config{Budget: 64 << 20})
			ctx := b.Context()
			for b.Loop() {
				block, err := p.Alloc(ctx, size, Activations)
				if err != nil {
					b.Fatal(err)
				}
				block.Free()
			}
		})
	}
}
