package card

import (
	"fmt"

	"github.com/ebb/ebb/internal/device/gpu/driver"
)

// MostConstantBytes limits the operands of one step that lie in the host's memory.
const MostConstantBytes = constantBytes / 4

// constants keeps a copy of each small operand from the host's memory, by its contents, so
// that a warm run copies none. When it is full it starts again.
type constants struct {
	host   []byte
	device driver.Address
	used   int
	known  map[string]driver.Address
}

// makeRoom makes sure that the next step's constants do not overwrite each other. The lock is held.
func (c *Card) makeRoom() error {
	k := &c.constants
	if k.used+MostConstantBytes <= constantBytes {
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
		return 0, fmt.Errorf("its constants are over the limit of %d bytes", MostConstantBytes)
	}
	at, host := k.device+driver.Address(k.used), k.host[k.used:]
	if err := c.claim(&c.up, []span{{at, at + driver.Address(copy(host, data))}}); err != nil {
		return 0, err
	}
	k.used, k.known[string(data)] = k.used+(len(data)+63)&^63, at
	return at, c.cuda.Check("copy", c.cuda.Upload(at, pointerTo(host), uint64(len(data)), c.up.handle))
}
