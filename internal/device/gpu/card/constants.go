package card

import (
	"fmt"

	"github.com/ebb/ebb/internal/device/gpu/driver"
)

// MaxConstantBytes limits the operands of one step that are in host memory.
const MaxConstantBytes = constantBytes / 4

// constants caches a GPU copy of each small host operand, keyed by its contents, so that a warm run
// uploads none. The cache is emptied when it is full.
type constants struct {
	host   []byte
	device driver.Address
	used   int
	known  map[string]driver.Address
}

// reserveConstants empties the cache if the next step's constants might not fit. The caller holds
// c.mu.
func (c *Card) reserveConstants() error {
	k := &c.constants
	if k.used+MaxConstantBytes <= constantBytes {
		return nil
	}
	k.used = 0
	clear(k.known)
	return c.cuda.Check("copy", c.cuda.AwaitStream(c.up.handle)) // which may still be reading the host's side
}

// constant returns where the GPU has a copy of some bytes. The lock is held.
func (c *Card) constant(data []byte) (driver.Address, error) {
	k := &c.constants
	if at, known := k.known[string(data)]; known {
		return at, nil
	}
	if k.used+len(data) > constantBytes {
		return 0, fmt.Errorf("its constants are over the limit of %d bytes", MaxConstantBytes)
	}
	at, host := k.device+driver.Address(k.used), k.host[k.used:]
	if err := c.claim(&c.up, []span{{at, at + driver.Address(copy(host, data))}}); err != nil {
		return 0, err
	}
	k.used, k.known[string(data)] = k.used+(len(data)+63)&^63, at
	return at, c.cuda.Check("copy", c.cuda.Upload(at, pointerTo(host), uint64(len(data)), c.up.handle))
}
