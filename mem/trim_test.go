package mem

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebb/ebb/internal/sys/pages"
)

// countingMemory counts the calls that would make the system fault pages in.
type countingMemory struct {
	own
	commits int
}

func (m *countingMemory) Commit(data []byte) error {
	m.commits++
	return m.own.Commit(data)
}

func TestIdlePagesGoBackWhileSmallRequestsGoOn(t *testing.T) {
	for _, size := range []int64{100, 40 * pages.Size} { // in each of the two heaps
		synctest.Test(t, func(t *testing.T) {
			memory := new(countingMemory)
			p := newPool(t, Config{Budget: 64 << 20, Memory: memory})
			var burst []*Block
			for range 50 {
				burst = append(burst, mustAlloc(t, p, 3*size))
			}
			for _, b := range burst {
				b.Free()
			}
			before, commits := p.Stats().Resident, memory.commits
			for second := range 60 {
				mustAlloc(t, p, size).Free()
				if resident := p.Stats().Resident; second < 10 && resident != before || second > 20 && resident != pages.Round(size) {
					t.Fatalf("after %d s of %d-byte requests, %d of %d bytes are resident", second, size, resident, before)
				}
				time.Sleep(time.Second)
			}
			if memory.commits != commits {
				t.Errorf("the small requests faulted pages in %d times", memory.commits-commits)
			}
		})
	}
}

func TestRepeatedWorkKeepsItsPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := new(countingMemory)
		p := newPool(t, Config{Budget: 64 << 20, Memory: memory})
		for second := range 200 {
			if second%9 == 0 {
				mustAlloc(t, p, 8<<20).Free()
			}
			mustAlloc(t, p, 1<<20).Free()
			time.Sleep(time.Second)
		}
		if memory.commits != 1 {
			t.Errorf("pages were committed %d times, want once", memory.commits)
		}
	})
}

func TestSweepsLeaveLiveBlocksAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(1, 2))
		p := newPool(t, Config{Budget: 64 << 20, Quiet: time.Second})
		var blocks []*Block
		free := func(i int) {
			if data := blocks[i].Bytes(); bytes.Count(data, []byte{7}) != len(data) {
				t.Fatal("a live block lost its contents")
			}
			blocks[i].Free()
			blocks = slices.Delete(blocks, i, i+1)
		}
		for range 500 {
			b := mustAlloc(t, p, 1+rng.Int64N(1<<(8+rng.IntN(12))))
			copy(b.Bytes(), bytes.Repeat([]byte{7}, len(b.Bytes())))
			blocks = append(blocks, b)
			for len(blocks) > 20+rng.IntN(20) {
				free(rng.IntN(len(blocks)))
			}
			time.Sleep(100 * time.Millisecond)
			synctest.Wait()
			checkInvariants(t, p, blocks)
		}
		for len(blocks) > 0 {
			free(0)
		}
	})
}
