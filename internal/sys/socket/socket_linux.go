package socket

import (
	"cmp"
	"net"

	"golang.org/x/sys/unix"
)

func control(c *net.TCPConn, use func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	return cmp.Or(raw.Control(func(fd uintptr) { err = use(int(fd)) }), err)
}

// limitUnsent bounds what waits for a slow reader. Unlike a small buffer, it does not slow a distant one.
func limitUnsent(c *net.TCPConn) error {
	return control(c, func(fd int) error {
		return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bufferBytes)
	})
}

// peerState reports whether the other end has closed, and how many of its bytes wait to be read.
func peerState(c *net.TCPConn) (closed bool, unread int) {
	_ = control(c, func(fd int) error { // on failure nothing is known, and the next check tries again
		events := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
		ready, err := unix.Poll(events, 0)
		closed = err == nil && ready > 0
		count, err := unix.IoctlGetUint32(fd, unix.SIOCINQ)
		unread = int(count)
		return err
	})
	return closed, unread
}

// sendNow sends a byte if that needs no waiting, and reports whether it did.
func sendNow(c *net.TCPConn, b byte) bool {
	return control(c, func(fd int) error { return unix.Send(fd, []byte{b}, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) }) == nil
}
