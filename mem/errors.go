package mem

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

var (
	// ErrOutOfMemory matches both ErrTooLarge and ErrBusy.
	ErrOutOfMemory = errors.New("out of memory")
	// ErrTooLarge means that the budget could never hold the request.
	ErrTooLarge = fmt.Errorf("%w: the budget is too small", ErrOutOfMemory)
	// ErrBusy means that the request fits the budget, but too little memory came free in time.
	ErrBusy = fmt.Errorf("%w: the budget is busy", ErrOutOfMemory)
	// ErrRefused means that the budget had the memory, but the operating system or the device did not give it.
	ErrRefused = errors.New("the system refused")
	// ErrClosed means that the pool, or what owns it, was closed.
	ErrClosed = errors.New("use after close")
)

// Error describes a request that found too little memory.
type Error struct {
	Kind  error // ErrTooLarge or ErrBusy
	Need  int64 // bytes asked for
	Stats Stats // the pool at that moment
}

func (p *Pool) exhausted(kind error, need int64) error {
	return &Error{Kind: kind, Need: need, Stats: p.stats()}
}

func (e *Error) Unwrap() error { return e.Kind }

func (e *Error) Error() string {
	text := fmt.Sprintf("%v: need %s (%d bytes), and the budget is %s (%d bytes)",
		e.Kind, bytesText(e.Need), e.Need, bytesText(e.Stats.Budget), e.Stats.Budget)
	type holder struct {
		name  string
		bytes int64
	}
	holders := []holder{{"reservations", e.Stats.Reserved}}
	for p := range purposes {
		holders = append(holders, holder{p.String(), e.Stats.uses[p].Bytes})
	}
	slices.SortStableFunc(holders, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	var held []string
	for _, h := range holders {
		if h.bytes > 0 {
			held = append(held, h.name+" "+bytesText(h.bytes))
		}
	}
	if len(held) == 0 {
		return text
	}
	return text + "; held by " + strings.Join(held, ", ")
}

func bytesText(n int64) string { return humanize.IBytes(uint64(n)) }
