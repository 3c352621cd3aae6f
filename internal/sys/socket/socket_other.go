//go:build !linux

package socket

import "net"

func limitUnsent(c *net.TCPConn) error { return c.SetWriteBuffer(bufferBytes) }

func peerState(*net.TCPConn) (closed bool, unread int) { return false, 0 }

func sendNow(*net.TCPConn, byte) bool { return false }
